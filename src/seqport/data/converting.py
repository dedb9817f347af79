"""From a row's cells to an example, with a warning where its table could also be read in another way."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport.data import limits
from seqport.data.cells import as_lines, as_list_of_texts, as_references, as_text
from seqport.data.columns import ColumnRequest, Columns, listed, named, questions_among
from seqport.data.examples import Example
from seqport.data.sources import DAMAGE
from seqport.data.tables import Row
from seqport.errors import UsageError

logger = logging.getLogger(__name__)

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

    @classmethod
    def of(cls, text: str | None) -> "Template | None":
        return cls(text) if text else None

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


@dataclass(frozen=True)
class RowRequest(ColumnRequest):
    source_template: str | None = None
    image_column: str | None = None

    @functools.cached_property
    def template(self) -> Template | None:
        return Template.of(self.source_template)

    @property
    def fields(self) -> list[str]:
        return self.template.fields if self.template else []

    def _candidates(self, names: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
        """Where images are all there is to summarize, their column stands in for the text's."""
        of_images = named(names, self.image_column)
        texts, summaries, ids = super()._candidates([name for name in names if name not in of_images])
        return texts if texts or self.text else of_images, summaries, ids


class Converter:
    def __init__(self, request: RowRequest, columns: Columns, names: Sequence[str], source: str) -> None:
        self.columns = columns
        self._request = request
        self._source = source
        is_chosen = request.text or request.template
        self._unread = [] if is_chosen else questions_among([name for name in names if name != columns.text])
        self._has_lists = False
        self._has_marks = False
        self._image_column = next(iter(named(names, request.image_column)), None)
        if request.image_column and self._image_column is None:
            raise UsageError(
                f"{source} has no column {request.image_column!r} of images. Its columns are {listed(names)}. "
                "Name one with `image_column`, or pass `image_column=''` for none."
            )

    def convert(self, row: Row, place: int, where: str) -> tuple[Example, str | None]:
        """What can be made of a row, and what is wrong with it."""
        columns = self.columns
        identifier = row.cells.get(columns.id) if columns.id else None
        if type(identifier) is not int:
            identifier = _mended(as_text(identifier)) or (f"(row {place})" if columns.id else place)
        if row.fault:
            return Example(identifier, ""), row.fault
        limits.check_row_size(where, sum(len(str(cell)) for cell in row.cells.values()))
        document, start, tail = self._document(row)
        fields = [document]
        fields += [text for name in columns.summaries for text in self._references(row.cells.get(name))]
        limits.check_field_size(where, max(map(len, fields)))
        text, *references = map(_mended, fields)
        is_whole = not columns.fields and columns.text != self._image_column
        itself = columns.text if is_whole else None  # The same object, so that it is stored once.
        cells = {name: text if name == itself else _as_column(cell) for name, cell in row.cells.items()}
        images, fault = self._images(row)
        example = Example(identifier, text, tuple(references), cells, start, tail, images)
        if [text, *references] != fields:
            return example, "characters that do not decode (is `encoding` needed?)"
        return example, fault or (None if text or images else "no text")

    def warn(self) -> None:
        if self._has_marks:
            logger.warning("%s has marks between its sentences, such as <s> or <q>. They end lines.", self._source)
        if self._has_lists and self._request.summary_lists is None:
            logger.warning(
                "%s has lists as summaries. Each item is taken for a reference, and only the first is trained on. "
                "If they are the sentences of one summary, pass `summary_lists='sentences'`; "
                "`summary_lists='references'` silences this.",
                self._source,
            )
        for name in self._unread:
            both = f"{{{name}}} {{{self.columns.text}}}"
            logger.warning(
                "%s: the model will not see the column %r. To read it too, pass `source_template=%r`; "
                "naming `text_column` silences this.",
                *(self._source, name, both),
            )

    def _images(self, row: Row) -> tuple[tuple[str, ...], str | None]:
        if self._image_column is None:
            return (), None
        from seqport.data import images

        return images.found(as_list_of_texts(row.cells.get(self._image_column)), Path(self._source).parent)

    def _document(self, row: Row) -> tuple[str, int, int]:
        names = self.columns.fields or [self.columns.text]
        parts = ["" if name == self._image_column else self._unmarked(as_text(row.cells.get(name))) for name in names]
        if (template := self._request.template) and (any(parts) or as_text(row.cells.get(self._image_column))):
            return template.fill_and_locate(dict(zip(template.fields, parts, strict=True)))
        return parts[0], 0, 0

    def _references(self, cell: object) -> list[str]:
        items = as_list_of_texts(cell)
        self._has_lists |= len(items) > 1
        return as_references(list(map(self._unmarked, items)), self._request.summary_lists)

    def _unmarked(self, text: str) -> str:
        lines = as_lines(text)
        self._has_marks |= lines != text
        return lines


def _as_column(cell: object) -> object:
    return cell if isinstance(cell, list) else _mended(as_text(cell))


def _mended(text: str) -> str:
    try:
        text.encode()  # Many times faster than a search for surrogates.
    except UnicodeEncodeError:
        return DAMAGE.sub("\ufffd", text)
    return text
