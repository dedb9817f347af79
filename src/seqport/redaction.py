"""Keeping access tokens out of what is printed or saved. A message often quotes the words that it could not use."""

import os
import re

SECRETS = ("token", "hub_token", "push_to_hub_token", "use_auth_token", "api_key")

_NAMES = "|".join(name.replace("_", "[_-]") for name in SECRETS)
_AS_GIVEN = re.compile(rf"(?:--|^[ \t-]*|[{{,]\s*)[\"']?(?:{_NAMES})(?![\w./-])[^\w\n]*([^\s,]+)", re.MULTILINE)
_BY_ITS_LOOKS = re.compile(r"\bhf_[A-Za-z0-9]{20,}|(?<=Bearer )[^\s'\"]+")
_WORD = re.compile(r"[\w-]{6,}")
_known: set[str] = set()


def learn(token: object) -> None:
    _known.update(_WORD.findall(str(token)))


def learn_from(text: str) -> None:
    """Whatever follows a token's name in a command line or a recipe, even in one that cannot be parsed."""
    for value in _AS_GIVEN.findall(text):
        learn(value)


def hidden(text: str) -> str:
    for token in sorted({*_known, *_WORD.findall(os.environ.get("HF_TOKEN", ""))}, key=len, reverse=True):
        text = text.replace(token, "***")
    return _BY_ITS_LOOKS.sub("***", without_keys(text))


def without_keys(text: str) -> str:
    """A local server takes any word as its key, and such a word must not vanish from every text."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    return text.replace(key, "***") if len(key) >= 8 and not (key.isalpha() and len(key) < 16) else text
