"""The formats whose rows name their own fields: JSON in the shapes that programs write, Parquet and <doc> records."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from seqport.data import limits
from seqport.data.cells import chat_of, turns_of
from seqport.data.columns import ColumnRequest
from seqport.data.sources import Source
from seqport.data.tables import Row, Table, name_cells
from seqport.errors import UsageError

# Decimals stay as they were typed, and a raw tab inside a string does no harm.
_DECODER = json.JSONDecoder(parse_float=str, strict=False)
_BETWEEN_ROWS = re.compile(r"(?:[\s\ufeff\x1a,]+|[/#].*)*")  # Spaces, commas and comments.
_OF_TURNS = re.compile("transcript|dialog|conversation|turns|utterances|对话|對話", re.IGNORECASE)
_INVALID = object()

Values = Iterator[tuple[int, Any]]


def read_json(source: Source, encoding: str, request: ColumnRequest) -> Table:
    is_lines = _has_a_value_a_line(source, encoding)
    values = _line_values(source, encoding) if is_lines else _document_values(source, encoding)
    head = list(itertools.islice(values, 2))
    values = itertools.chain(head, values)
    unit = "line"
    if len(head) == 1 and (records := _unwrap(head[0][1], request, source.suffix)) is not None:
        unit = "row"
        values = enumerate(records, 1)
    description = f"{'JSON Lines' if is_lines else 'JSON'}, {encoding}"
    return Table(source.name, description, unit, _rows(values, request, source.name, unit))


def read_json_lines(source: Source, encoding: str, request: ColumnRequest) -> Table:
    rows = _rows(_line_values(source, encoding), request, source.name, "line")
    return Table(source.name, f"JSON Lines, {encoding}", "line", rows)


def values_in(source: Source, encoding: str) -> Iterator[Any]:
    """The items of a file's array, or the values that follow one another in it."""
    return (value for _, value in _document_values(source, encoding))


def record_row(number: int, record: Mapping[str, Any], place: str) -> Row:
    limits.check_nesting(place, record)
    return Row(number, _flatten(record), is_record=bool(record))


def _flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested field becomes a column with a dotted name. A chat's answer is also a column as a whole."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if not isinstance(value, dict):
            cells[f"{prefix}{key}"] = value
            continue
        if chat_of(value):
            cells[f"{prefix}{key}"] = [value]
        cells |= _flatten(value, f"{prefix}{key}.")
    return cells


def _rows(values: Values, request: ColumnRequest, name: str, unit: str) -> Iterator[Row]:
    head = list(itertools.islice(values, 1))
    first = head[0][1] if head else None
    values = itertools.chain(head, values)
    if isinstance(first, list):
        yield from name_cells(_grid(values, name, unit), request, name)
        return
    for number, value in values:
        if isinstance(value, dict):
            yield record_row(number, value, f"{name}, {unit} {number}")
        elif isinstance(value, str) and isinstance(first, str):
            yield Row(number, {"text": value}, is_record=True)
        elif value is not None:
            yield Row(number, {}, "not valid JSON" if value is _INVALID else "not a JSON object")


def _grid(values: Values, name: str, unit: str) -> Iterator[Row]:
    for number, value in values:
        limits.check_nesting(f"{name}, {unit} {number}", value)
        yield Row(number, value) if isinstance(value, list) else Row(number, [], "not a JSON array")


def _unwrap(document: Any, request: ColumnRequest, suffix: str) -> Iterable[Any] | None:
    """The rows inside a file's only object, or None if that object is itself a row."""
    if not isinstance(document, dict) or not document:
        return None
    names = list(document)
    parts = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    if any(_is_one_conversation(name, part, request) for name, part in document.items()):
        return None
    lists = [part for part in parts if isinstance(part, list) and any(isinstance(item, dict) for item in part)]
    if request.header_score(names) and suffix != ".jsonl":
        if all(isinstance(part, dict) for part in parts):  # Columns, each by row label.
            row_labels = dict.fromkeys(itertools.chain.from_iterable(parts))
            return ({name: document[name].get(label) for name in names} for label in row_labels)
        if lists != parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return (dict(zip(names, cells, strict=True)) for cells in zip(*parts, strict=True))
    has_own_text = request.header_score([name for name in names if isinstance(document[name], str)])
    if len(lists) == 1 and not has_own_text:
        return lists[0]
    if all(isinstance(part, dict) and request.header_score(list(part)) for part in parts):  # Rows by id.
        return ({"id": name} | part for name, part in document.items())
    return None


def _is_one_conversation(name: str, value: Any, request: ColumnRequest) -> bool:
    """Whether a list of objects is the turns of a document, and not the rows of a table."""
    is_spoken = any(turn.speaker for turn in turns_of(value))
    is_named = name == request.text or _OF_TURNS.search(name)
    return bool(chat_of(value) or (is_spoken and is_named and not request.summaries_among(list(value[0]))))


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
    return line[_next_value(line, 0) :].rstrip().removesuffix(",")


def _next_value(text: str, position: int) -> int:
    return _BETWEEN_ROWS.match(text, position).end()  # type: ignore[union-attr]


def _parse_line(line: str, place: str) -> Any:
    try:
        return _DECODER.decode(line)
    except RecursionError:
        raise limits.nested_too_deeply(place) from None
    except ValueError:
        return _INVALID


def _line_values(source: Source, encoding: str) -> Values:
    for number, line in source.lines(encoding):
        if content := _content(line):
            yield number, _parse_line(content, f"{source.name}, line {number}")


def _document_values(source: Source, encoding: str) -> Values:
    """The items of an array, or values that follow one another, each with its line."""
    with source.open_text(encoding) as stream:
        text = stream.read()
    line = 1
    start = end = 0
    in_array = False
    while (position := _next_value(text, end)) < len(text) or in_array:
        line += text.count("\n", start, position)
        start = position
        if text.startswith("]" if in_array else "[", start):
            in_array = not in_array
            end = start + 1
            continue
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise limits.nested_too_deeply(f"{source.name}, line {line}") from None
        except ValueError as error:
            line = getattr(error, "lineno", line)
            raise UsageError(f"{source.name}, line {line}: not valid JSON ({error}). Correct it there.") from None
        if in_array:  # A value on its own may wrap every row.
            limits.check_row_size(f"{source.name}, line {line}", end - start)
        yield line, value


# Parquet, through pyarrow


def read_parquet(source: Source) -> Table:
    return Table(source.name, "Parquet", "row", _parquet_rows(source))


def _parquet_rows(source: Source) -> Iterator[Row]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f'Reading {source.name} needs pyarrow. Install it with: pip install ".[datasets]"') from None

    number = unpacked = 0
    try:
        with source.open() as stream:
            # Without a buffer size, a whole row group is read at once, and that may be the whole file.
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check_unpacked_size(source.name, sum(group.total_byte_size for group in groups), source.size)
            for batch in file.iter_batches(batch_size=64, use_threads=False):
                unpacked += batch.nbytes  # A repeated value is stored, and declared, only once.
                limits.check_unpacked_size(source.name, unpacked, source.size)
                for record in batch.to_pylist():
                    number += 1
                    yield record_row(number, record, f"{source.name}, row {number}")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{source.name} is no sound Parquet file ({error}). Copy or save it again.") from None


# <doc> records with a tag around each field, as LCSTS and Gigaword are distributed. They are not valid XML.

RECORD_START = re.compile(r"""\s*<doc\b(?:[^>]*?\bid\s*=\s*["']?([^\s"'>]+))?[^>]*>""", re.IGNORECASE)
_FIELD_START = re.compile(r"<(\w+)>")
_PARAGRAPH = re.compile(r"\s*(?:</?P>\s*)+")


def read_tagged(source: Source, encoding: str) -> Table:
    return Table(source.name, f"<doc> records, {encoding}", "line", _tagged_rows(source, encoding))


def _tagged_rows(source: Source, encoding: str) -> Iterator[Row]:
    first = 0
    record: list[str] = []
    size = 0
    for number, line in source.lines(encoding):
        if RECORD_START.match(line):
            if record:
                yield _tagged_row(first, "".join(record))
            first = number
            record = []
            size = 0
        if first:
            record.append(line)
            limits.check_row_size(f"{source.name}, line {first}", size := size + len(line))
    if record:
        yield _tagged_row(first, "".join(record))


def _tagged_row(number: int, record: str) -> Row:
    opening = RECORD_START.match(record)
    assert opening is not None
    cells = {"id": opening[1]} if opening[1] else {}
    position = opening.end()
    while field := _FIELD_START.search(record, position):
        if (position := record.find(f"</{field[1]}>", field.end())) < 0:
            return Row(number, cells, f"<{field[1]}> is never closed")
        cells[field[1]] = _PARAGRAPH.sub("\n", record[field.end() : position])
    return Row(number, cells)
