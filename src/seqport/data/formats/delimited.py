"""CSV, TSV and their relatives."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from seqport.data import limits
from seqport.data.columns import ColumnRequest
from seqport.data.sources import Source
from seqport.data.tables import (
    HEADER_SEARCH_ROWS,
    GridRow,
    Table,
    find_header,
    name_cells,
    without_blank_rows,
)
from seqport.errors import UsageError

_DELIMITERS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "pipe", "，": "full-width comma"}
_NO_DELIMITER = "\x1f"  # For a single column, whose commas belong to its text.
_SAMPLE_LINES = 300


@dataclass(frozen=True)
class Layout:
    delimiter: str
    escape: str | None = None
    is_plainly_a_table: bool = False  # Enough to overrule a name like notes.txt.


def check_delimiter(value: str) -> str:
    """The character that the value of --delimiter stands for."""
    by_name = {name: character for character, name in _DELIMITERS.items()} | {r"\t": "\t", "space": " "}
    delimiter = by_name.get(value.lower(), value)
    if len(delimiter) != 1 or delimiter in '"\\\r\n\0':
        raise UsageError(f"--delimiter {value!r} cannot separate cells. Give one character, or 'tab'.")
    return delimiter


def read_delimited(source: Source, encoding: str, request: ColumnRequest, layout: Layout) -> Table:
    grid = _split(source.lines(encoding), layout, source.name)
    separator = _DELIMITERS.get(layout.delimiter, repr(layout.delimiter))
    kind = "one column" if layout.delimiter == _NO_DELIMITER else f"{separator}-separated"
    return Table(source.name, f"{kind}, {encoding}", "line", name_cells(grid, request, source.name))


def detect_layout(source: Source, encoding: str, request: ColumnRequest, delimiter: str | None) -> Layout:
    """The layout under which a header appears and the most rows fit it."""
    sample = list(
        itertools.islice((line for line in source.lines(encoding) if line[1].strip()), _SAMPLE_LINES)
    )
    delimiters = [check_delimiter(delimiter)] if delimiter else list(_DELIMITERS)
    # Spark and MySQL write a quote inside a cell as \" where others double it.
    escapes = [None, "\\"] if any('\\"' in line for _, line in sample) else [None]
    trials = (
        _try_layout(sample, Layout(character, escape), request, source.name)
        for character in delimiters
        for escape in escapes
    )
    return max(trials, key=lambda trial: trial[0])[1]


def _try_layout(
    sample: list[tuple[int, str]], layout: Layout, request: ColumnRequest, name: str
) -> tuple[tuple[int, ...], Layout]:
    head = list(itertools.islice(without_blank_rows(_split(sample, layout, name)), _SAMPLE_LINES))
    if not head:
        return (0,), layout
    score, index = find_header(head[:HEADER_SEARCH_ROWS], request)
    width = len(head[index].cells)
    if score and width == 1:
        return (score, 0), Layout(_NO_DELIMITER, layout.escape, is_plainly_a_table=index == 0)
    fitting = sum(len(row.cells) == width > 1 for row in head[index:])
    stray_quotes = sum(cell.count('\\"') + cell.startswith('"') for row in head for cell in row.cells)
    # A line of prose can hold the word "text" between commas, but the lines below it will not line up.
    lines_up = fitting > 0.8 * len(head[index:]) and (
        layout.delimiter == "\t" or (index == 0 and fitting > 1)
    )
    is_table = score > 0 and (lines_up or (score > 1 and fitting > len(head[index:]) / 2))
    is_tab = layout.delimiter == "\t"
    rank = (score, 100 * fitting // len(head), is_tab, -stray_quotes)
    return rank, Layout(layout.delimiter, layout.escape, is_table)


class _Lines:
    """Feeds the csv module, and can take back all but the first line of a row that went wrong."""

    def __init__(self, lines: Iterable[tuple[int, str]], name: str) -> None:
        self._lines = iter(lines)
        self._name = name
        self._again: deque[tuple[int, str]] = deque()
        self._characters = self._lines_taken_back = 0
        self.row: list[tuple[int, str]] = []

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        number, line = self._again.popleft() if self._again else next(self._lines)
        self.row.append((number, line))
        self._characters += len(line)
        if self._characters > limits.MAX_ROW_CHARACTERS:
            raise limits.row_too_long(f"{self._name}, line {self.row[0][0]}")
        return line

    def start_row(self) -> None:
        self.row, self._characters = [], 0

    def take_back(self) -> None:
        self._again.extendleft(reversed(self.row[1:]))
        self._lines_taken_back += len(self.row) - 1
        if self._lines_taken_back > 100_000 + 10 * self.row[-1][0]:  # Keeps the time linear.
            raise UsageError(
                f"{self._name}, line {self.row[0][0]}: too many quotes are never closed. "
                "Save the file again from a spreadsheet, or as JSON Lines."
            )


def _split(numbered_lines: Iterable[tuple[int, str]], layout: Layout, name: str) -> Iterator[GridRow]:
    # The csv module has one limit for the whole process, so only ever raise it.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    lines = _Lines(numbered_lines, name)
    reader = csv.reader(
        lines, delimiter=layout.delimiter, escapechar=layout.escape, skipinitialspace=True, strict=True
    )
    while True:
        lines.start_row()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # A stray quote must not swallow the rows after it.
            lines.take_back()
            yield _split_despite_quotes(*lines.row[0], layout.delimiter)
        else:
            yield GridRow(lines.row[0][0], cells)


def _split_despite_quotes(number: int, line: str, delimiter: str) -> GridRow:
    """A line that CSV's rules refuse. Most were written with no quoting at all."""
    if delimiter in ("\t", _NO_DELIMITER):
        return GridRow(number, line.split(delimiter))
    separator = re.escape(delimiter)
    cell = re.compile(
        rf' *(?:"((?:[^"]|"")*)" *|((?:"[^"{separator}]*")?[^"{separator}]*))(?:{separator}|\Z)'
    )
    cells, position, line = [], 0, line.rstrip("\n")
    while position < len(line):
        if not (match := cell.match(line, position)):
            return GridRow(number, [], "quotes that do not pair up")
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end()
    return GridRow(number, cells)
