"""From a row's cells to an example."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport.data import limits
from seqport.data.cells import as_document, as_list_of_texts, as_references, as_text, chat_of, with_turns
from seqport.data.columns import ColumnRequest, Columns, listed, named
from seqport.data.examples import Example
from seqport.data.sources import DAMAGE
from seqport.data.tables import Row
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
    is_to_be_labelled: bool = False  # The rows need no summaries, but bad ones are left out as if they did.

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
        self._names = list(names)
        # A transcript may also be two lists, as in MediaSum, or wherever `datasets` has turned a list of turns over.
        beside = "".join(columns.text.rpartition(".")[:2])
        self._speaker_column = next((name for name in names if name in (f"{beside}speaker", f"{beside}speakers")), None)
        self._image_column = next(iter(named(names, request.image_column)), None)
        if request.image_column and self._image_column is None:
            raise UsageError(
                f"{source} has no column {request.image_column!r} of images. Its columns are {listed(names)}. "
                "Name one with `image_column`, or pass `image_column=''` for none."
            )

    def convert(self, row: Row, place: int, where: str) -> tuple[Example, str | None]:
        """What can be made of a row, and what is wrong with it."""
        columns = self.columns
        identifier = self._id_cell(row)
        if type(identifier) is not int:
            identifier = _mended(as_text(identifier)) or (f"(row {place})" if columns.id else place)
        if row.fault:
            return Example(identifier, "", (), _columns_of(row)), row.fault
        limits.check_row_size(where, sum(len(str(cell)) for cell in row.cells.values()))
        document, start, tail = self._document(row)
        fields = [document]
        for name in columns.summaries:
            fields += as_references(row.cells.get(name), self._request.summary_lists, name, self._source)
        limits.check_field_size(where, max(map(len, fields)))
        text, *references = map(_mended, fields)
        cells = _columns_of(row)
        if cells.get(columns.text) == text:
            cells[columns.text] = text  # The same object is stored once.
        images, fault = self._images(row)
        if fault:  # A summary that was written without the image would be invented.
            return Example(identifier, "", tuple(references), cells), fault
        example = Example(identifier, text, tuple(references), cells, start, tail, images, file=row.file)
        if [text, *references] != fields:
            return example, "characters that do not decode (is `encoding` needed?)"
        return example, None if text or images else "no text"

    def _id_cell(self, row: Row) -> Any:
        if self.columns.id is None:
            return None
        place = self._names.index(self.columns.id)
        if row.fault and len(row.cells) > len(self._names) and self.columns.text in self._names[:place]:
            return list(row.cells.values())[place - len(self._names)]  # The text's surplus cells have pushed it along.
        return row.cells.get(self.columns.id)

    def _images(self, row: Row) -> tuple[tuple[str, ...], str | None]:
        if self._image_column is None:
            return (), None
        from seqport.data import images

        return images.found(as_list_of_texts(row.cells.get(self._image_column)), Path(self._source).parent)

    def _document(self, row: Row) -> tuple[str, int, int]:
        *instructions, document = self._parts(row)
        text = "\n\n".join([*instructions, document]).strip()
        fields = [text if name == self.columns.text else self._field(row, name) for name in self.columns.fields]
        if not (any(fields or [text]) or as_text(row.cells.get(self._image_column))):
            return "", 0, 0
        if template := self._request.template:
            return template.fill_and_locate(dict(zip(template.fields, fields, strict=True)))
        return text, len(text) - len(document), 0

    def _parts(self, row: Row) -> list[str]:
        """The row's instructions, and then its document. Without a document or an image they ask for nothing."""
        instructions = [self._field(row, name) for name in self.columns.instructions]
        chat = chat_of(with_turns(row.cells.get(self.columns.text)))
        if chat and (self.columns.holds_answer or not chat.answer):
            if self._image_column is None and any(turn.has_image for turn in chat.prompt):
                raise UsageError(f"{self._source} has chats about images. Name a column of paths with `image_column`.")
            instructions.append(as_text(chat.system))
            document = as_document(chat.document)
        else:
            document = self._field(row, self.columns.text)
        if instructions and named([self.columns.text], "input"):
            # Alpaca's column "text" repeats the instruction. Any other may well be the document.
            if (rival := as_text(row.cells.get("text"))) and instructions[-1] not in rival:
                raise UsageError(f"{self._source} has both 'input' and 'text'. Name the document with `text_column`.")
            document = document or instructions.pop()  # Alpaca's input is empty where the instruction holds it.
        has_content = document or as_text(row.cells.get(self._image_column))
        return [*filter(None, instructions), document] if has_content else [""]

    def _field(self, row: Row, name: str) -> str:
        cell = "" if name == self._image_column else with_turns(row.cells.get(name))
        speakers = row.cells.get(self._speaker_column) if name == self.columns.text else None
        if isinstance(cell, list) and isinstance(speakers, list) and len(cell) == len(speakers):
            cell = [{"speaker": speaker, "text": words} for speaker, words in zip(speakers, cell, strict=True)]
        return as_document(cell)


def _columns_of(row: Row) -> dict[str, object]:
    return {name: cell if isinstance(cell, list) else _mended(as_text(cell)) for name, cell in row.cells.items()}


def _mended(text: str) -> str:
    try:
        text.encode()  # Many times faster than a search for surrogates.
    except UnicodeEncodeError:
        return DAMAGE.sub("\ufffd", text)
    return text
