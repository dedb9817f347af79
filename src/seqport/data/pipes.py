"""Standard input, whose lines are answered as they come."""

import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from seqport.data import limits
from seqport.data.converting import RowRequest
from seqport.data.examples import Example
from seqport.data.formats import read_known_table, read_lines
from seqport.data.formats.documents import MAIL_HEADER, reader_of
from seqport.data.formats.records import read_json_lines
from seqport.data.reading import TableReader, collect_examples, filled_rows, read_tables
from seqport.data.sources import STANDARD_INPUT, Source
from seqport.data.tables import Table
from seqport.errors import UsageError

PIPE = "-"


def read_named(
    names: Sequence[str],
    request: RowRequest,
    encoding: str | None,
    delimiter: str | None,
    unit: str | None = None,
    start: bytes = b"",
) -> Sequence[Example]:
    """`start` is what has been taken from standard input already."""
    given = [Source.of_pipe(STANDARD_INPUT, standard_input(), start) if name == PIPE else name for name in names]
    return collect_examples(read_tables(given, request, encoding, delimiter, unit), request)


def standard_input() -> Any:
    if sys.stdin.isatty():
        raise UsageError("There is nothing to summarize. Name some files or a folder, or pipe them in.")
    return sys.stdin.buffer


_MOST_AT_ONCE = 1 << 20
_LONGEST_WAIT = 4 * limits.MAX_ROW_CHARACTERS  # bytes with no line's end, which a reader then refuses
_OBJECT = re.compile(rb"\s*\{.*\}\s*\n")
# The start of what a line alone cannot settle: JSON, a comment, markup, a header's bare names, or bytes of no text.
_UNSETTLED = re.compile(rb'\s*([\[{#<]|//|[^\n]*\0|[^\n]*\t|"?[\w\x80-\xff]+"?(\s*[,;|]"?[\w\x80-\xff]+"?)+\r?\n)')
_OF_A_DOCUMENT = re.compile(rb"\s*(%PDF-|PK\x03|WEBVTT|\d+\s*\n|" + MAIL_HEADER + rb")")
_MARK = b"\xef\xbb\xbf"


def read_as_it_comes(
    request: RowRequest, encoding: str | None, delimiter: str | None, unit: str | None
) -> Iterator[Sequence[Example]]:
    """Lines of text and JSON Lines, as many at a time as have come. Anything else is read to its end first."""
    pipe = _Lines(standard_input())
    first = b""
    while not first.strip() and (more := pipe.next_lines()):
        first += more
    table = None if unit == "file" else _table_of_lines(first, request, encoding, delimiter, unit)
    if table is None or not (head := list(filled_rows(table.rows))):
        yield read_named([PIPE], request, encoding, delimiter, unit, first + pipe.rest)
        return
    reader = TableReader(table, head, request, itertools.count())
    yield list(reader.examples(head))
    lines, is_settled = first.count(b"\n"), not first.isascii()
    chosen = Source(STANDARD_INPUT, first).encoding(encoding)
    while more := pipe.next_lines():
        source = Source(STANDARD_INPUT, more)
        if not (is_settled or more.isascii()):  # The first text beyond ASCII settles the encoding.
            chosen, is_settled = source.encoding(encoding), True
        later = read_lines(source, chosen) if table.columns else read_json_lines(source, chosen, request)
        yield list(reader.examples(row._replace(number=row.number + lines) for row in filled_rows(later.rows)))
        lines += more.count(b"\n")
    reader.give_account()


class _Lines:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.rest = b""  # of a line that has not ended yet

    def next_lines(self) -> bytes:
        """It waits for one whole line, and no longer. Empty at the end."""
        parts, size = [self.rest], len(self.rest)
        while (part := self._stream.read1(_MOST_AT_ONCE)) and b"\n" not in part and size < _LONGEST_WAIT:
            parts.append(part)
            size += len(part)
        end = part.rfind(b"\n") + 1 or len(part)
        self.rest = part[end:]
        return b"".join([*parts, part[:end]])


def _table_of_lines(
    first: bytes, request: RowRequest, encoding: str | None, delimiter: str | None, unit: str | None
) -> Table | None:
    """None unless each line is plainly a row of its own."""
    text = first.removeprefix(_MARK)
    if not text.endswith(b"\n") or b"\0" in text[:4096]:  # it has all come, or is no text, or its lines end otherwise
        return None
    try:
        source = Source(STANDARD_INPUT, first)
        if unit == "line":
            return read_lines(source, source.encoding(encoding))
        if reader_of(source, request, encoding):
            return None
        if _OBJECT.match(text) or not (_UNSETTLED.match(text) or _OF_A_DOCUMENT.match(text)):
            table = read_known_table(source, request, encoding, delimiter)
            is_json = _OBJECT.match(text) and table.description.startswith("JSON") and table.unit == "line"
            return table if is_json or table.columns else None
    except UsageError:  # the whole may yet be sound
        pass
    return None
