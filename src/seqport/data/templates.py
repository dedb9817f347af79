"""A source made of several columns, as in "{query} {text}"."""

import re
from collections.abc import Mapping
from typing import Any

from seqport.data.cells import as_text
from seqport.errors import UsageError

# Not str.format, in which a dot or a bracket in a column's name would reach into the value.
_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        self.fields = list(dict.fromkeys(filter(None, _PART.findall(text))))
        if not self.fields or re.search("[{}]", _PART.sub("", text)):
            raise UsageError(
                f"`source_template` must name columns in braces, as in '{{query}} {{text}}', and double any other "
                f"brace. It is {text!r}."
            )

    @property
    def opening(self) -> str:
        """The words that come before any field."""
        return _PART.sub(lambda part: "\0" if part[1] else part[0][0], self.text).partition("\0")[0]

    def fill(self, row: str | Mapping[str, Any]) -> str:
        """A plain text fills a template that has only one field."""
        return self.fill_and_locate(row)[0]

    def fill_and_locate(self, row: str | Mapping[str, Any]) -> tuple[str, int, int]:
        """Also how many characters come before the document and after it. It is taken to be the longest field."""
        cells = dict.fromkeys(self.fields, row) if isinstance(row, str) and len(self.fields) == 1 else row
        if isinstance(cells, str) or not cells.keys() >= set(self.fields):
            raise UsageError(
                f"The source is made as {self.text!r}, so each document needs the fields {', '.join(self.fields)}. "
                "Give a table or a dict with those, or pass `source_template=''` to use texts as they are."
            )
        texts = {name: as_text(cells[name]) for name in self.fields}
        filled = _PART.sub(lambda part: texts[part[1]] if part[1] else part[0][0], self.text).strip()
        document = max(texts.values(), key=len)
        start = filled.find(document)
        return filled, start, len(filled) - start - len(document) if document else 0
