"""HTML built so that text stays text: whatever is not already markup gets escaped."""

from html import escape


class Html(str):
    """Markup that is safe as it stands."""


def join(*children: str) -> Html:
    return Html("".join(child if isinstance(child, Html) else escape(child) for child in children))


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """`class_` gives `class`, and `aria_label` gives `aria-label`. None leaves an attribute out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{join(*children)}</{name}>")
