"""JSON Lines, JSON arrays, and the other shapes in which programs write a table as JSON."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from seqport.data import limits
from seqport.data.columns import ColumnRequest
from seqport.data.sources import Source
from seqport.data.tables import GridRow, Row, Table, name_cells
from seqport.errors import UsageError

# Decimals stay as they were typed, and a raw tab inside a string does no harm.
_DECODER = json.JSONDecoder(parse_float=str, strict=False)
_CHUNK_CHARACTERS = 1 << 20
_SPACE = re.compile(r"[\s\ufeff\x1a\x1e]*")
_COMMENT_STARTS = ("/", "#", "`")  # The last is a Markdown code fence.

Values = Iterator[tuple[int, Any]]


@dataclass(frozen=True)
class _Invalid:
    reason: str


def read_json(source: Source, encoding: str, request: ColumnRequest) -> Table:
    if _has_a_value_a_line(source, encoding):
        kind, unit, values = "JSON Lines", "line", _line_values(source, encoding)
    else:
        kind, unit, values = "JSON", "line", _document_values(source, encoding)
        head = list(itertools.islice(values, 2))
        values = itertools.chain(head, values)
        if len(head) == 1 and (records := _unwrap(head[0][1], request, source.suffix)) is not None:
            unit, values = "row", enumerate(records, 1)
    return Table(source.name, f"{kind}, {encoding}", unit, _rows(values, request, source.name, unit))


def flatten(record: dict[str, Any], place: str) -> dict[str, Any]:
    """A nested field becomes a column with a dotted name."""
    _check_nesting(record, place)
    return dict(_leaves(record, ""))


def _leaves(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _check_nesting(value: Any, place: str) -> None:
    level = [value]
    for _ in range(limits.MAX_NESTING):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return
    raise limits.nested_too_deeply(place)


def _rows(values: Values, request: ColumnRequest, name: str, unit: str) -> Iterator[Row]:
    head = list(itertools.islice(values, 1))
    values = itertools.chain(head, values)
    first = head[0][1] if head else None
    if isinstance(first, list):
        yield from name_cells(_grid(values, name, unit), request, name)
        return
    for number, value in values:
        if isinstance(value, dict):
            yield Row(number, flatten(value, f"{name}, {unit} {number}"))
        elif isinstance(value, str) and isinstance(first, str):
            yield Row(number, {"text": value})
        elif value is not None:
            yield Row(number, {}, value.reason if isinstance(value, _Invalid) else "not a JSON object")


def _grid(values: Values, name: str, unit: str) -> Iterator[GridRow]:
    for number, value in values:
        if isinstance(value, list):
            _check_nesting(value, f"{name}, {unit} {number}")
            yield GridRow(number, value)
        else:
            yield GridRow(number, [], "not a JSON array like the first row")


def _unwrap(document: Any, request: ColumnRequest, suffix: str) -> Iterable[Any] | None:
    """The rows inside a file's only object, or None if that object is itself a row."""
    if not isinstance(document, dict) or not document:
        return None
    names, parts = list(document), list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    if request.header_score(names) and suffix != ".jsonl":
        if all(isinstance(part, dict) for part in parts):  # Columns, each by row label.
            row_labels = dict.fromkeys(itertools.chain.from_iterable(parts))
            return ({name: document[name].get(label) for name in names} for label in row_labels)
        if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return (dict(zip(names, cells, strict=True)) for cells in zip(*parts, strict=True))
    lists = [part for part in parts if _is_list_of_records(part)]
    has_own_text = request.header_score([name for name in names if isinstance(document[name], str)])
    if len(lists) == 1 and not has_own_text:
        return lists[0]
    if all(isinstance(part, dict) and request.header_score(list(part)) for part in parts):  # Rows by id.
        return ({"id": name} | part for name, part in document.items())
    return None


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _has_a_value_a_line(source: Source, encoding: str) -> bool:
    with source.open_text(encoding) as stream:
        lines = iter(lambda: stream.readline(limits.MAX_ROW_CHARACTERS), "")
        head = list(itertools.islice(filter(None, map(_content, lines)), 4))
    if len(head) < 2:
        return False
    whole = [isinstance(_parse_line(line, source.name), dict | list) for line in head]
    opens_a_document = head[0].startswith("[") or head[0].endswith(("[", "{"))
    return whole[0] or (not opens_a_document and any(whole))


def _content(line: str) -> str:
    line = line.strip().lstrip("\ufeff")
    if line.startswith(_COMMENT_STARTS):
        return ""
    line = line.removesuffix(",")
    before_brace = line[:-1].rstrip()
    return before_brace[:-1] + "}" if line.endswith("}") and before_brace.endswith(",") else line


def _parse_line(line: str, place: str) -> Any:
    try:
        return _DECODER.decode(line)
    except RecursionError:
        raise limits.nested_too_deeply(place) from None
    except ValueError:
        return _Invalid("not valid JSON")


def _line_values(source: Source, encoding: str) -> Values:
    for number, line in source.lines(encoding):
        if content := _content(line):
            yield number, _parse_line(content, f"{source.name}, line {number}")


def _document_values(source: Source, encoding: str) -> Values:
    """The items of an array, or values that follow one another, without holding the whole file."""
    with source.open_text(encoding) as stream:
        scanner = _Scanner(stream, source.name)
        while scanner.peek():
            if not scanner.take("["):
                yield scanner.line, scanner.value(limit=None)  # It may wrap every row.
                scanner.take(",")
                continue
            while not scanner.take("]"):
                yield scanner.line, scanner.value(limit=limits.MAX_ROW_CHARACTERS)
                if not scanner.take(",") and scanner.peek() != "]":
                    raise scanner.invalid("Expecting ',' or ']'")


class _Scanner:
    """Takes one JSON value at a time from a stream."""

    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream, self._name = stream, name
        self._buffer, self._position = "", 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is neither space nor comment; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._position).end())  # type: ignore[union-attr]
            character = self._buffer[self._position : self._position + 1]
            if character in _COMMENT_STARTS and (line_end := self._buffer.find("\n", self._position)) >= 0:
                self._advance(line_end)
            elif character and character not in _COMMENT_STARTS:
                return character
            elif not self._read_more():
                return ""

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def value(self, limit: int | None) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except RecursionError:
                raise limits.nested_too_deeply(f"{self._name}, line {self.line}") from None
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 20
                if limit and may_be_cut and len(self._buffer) - self._position > limit:
                    raise limits.row_too_long(f"{self._name}, line {self.line}") from None
                if not (may_be_cut and self._read_more()):
                    self._advance(error.pos)
                    raise self.invalid(error.msg.removesuffix(" starting at")) from None
            except ValueError:
                raise self.invalid("a number with thousands of digits") from None
            else:
                if end < len(self._buffer) or not self._read_more():  # A number may go on.
                    self._advance(end)
                    return value

    def invalid(self, reason: str) -> UsageError:
        return UsageError(f"{self._name}, line {self.line}: not valid JSON ({reason}). Correct it there.")

    def _advance(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        # Doubling keeps the time linear when one value spans many chunks.
        more = self._stream.read(max(_CHUNK_CHARACTERS, len(self._buffer) - self._position))
        if more:
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)
