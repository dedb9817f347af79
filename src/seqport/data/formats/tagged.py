"""<doc> records with a tag around each field, as LCSTS and Gigaword are distributed. They are not valid XML."""

import re
from collections.abc import Iterator

from seqport.data import limits
from seqport.data.sources import Source
from seqport.data.tables import Row, Table

RECORD_START = re.compile(r"""\s*<doc\b(?:[^>]*?\bid\s*=\s*["']?([^\s"'>]+))?[^>]*>""", re.IGNORECASE)
_FIELD_START = re.compile(r"<(\w+)>")
_PARAGRAPH = re.compile(r"\s*(?:</?P>\s*)+")


def read_tagged(source: Source, encoding: str) -> Table:
    return Table(source.name, f"<doc> records, {encoding}", "line", _rows(source, encoding))


def _rows(source: Source, encoding: str) -> Iterator[Row]:
    first = 0
    record: list[str] = []
    size = 0
    for number, line in source.lines(encoding):
        if RECORD_START.match(line):
            if record:
                yield _row(first, "".join(record))
            first = number
            record = []
            size = 0
        if first:
            record.append(line)
            limits.check_row_size(f"{source.name}, line {first}", size := size + len(line))
    if record:
        yield _row(first, "".join(record))


def _row(number: int, record: str) -> Row:
    opening = RECORD_START.match(record)
    assert opening is not None
    cells = {"id": opening[1]} if opening[1] else {}
    position = opening.end()
    while field := _FIELD_START.search(record, position):
        if (position := record.find(f"</{field[1]}>", field.end())) < 0:
            return Row(number, cells, f"<{field[1]}> is never closed")
        cells[field[1]] = _PARAGRAPH.sub("\n", record[field.end() : position])
    return Row(number, cells)
