"""The formats that are grids of cells, whose header must be found: CSV with its relatives, and Excel workbooks."""

import contextlib
import csv
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from seqport.data import limits
from seqport.data.columns import ColumnRequest
from seqport.data.sources import Source
from seqport.data.tables import Row, Table, find_header, first_rows, name_cells, without_blank_rows
from seqport.errors import UsageError, explained

_DELIMITERS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "pipe", "，": "full-width comma"}
_NO_DELIMITER = "\x1f"  # For a single column, whose commas belong to its text.
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 500_000


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str | None = None
    is_plainly_a_table: bool = False  # Enough to overrule a name like notes.txt.


def check_delimiter(value: str) -> str:
    """The character that the value of `delimiter` stands for."""
    by_name = {name: character for character, name in _DELIMITERS.items()} | {r"\t": "\t", "space": " "}
    delimiter = by_name.get(value.lower(), value)
    if len(delimiter) != 1 or delimiter in '"\\\r\n\0':
        raise UsageError(f"`delimiter` {value!r} cannot separate cells. Give one character, or 'tab'.")
    return delimiter


def read_delimited(source: Source, encoding: str, request: ColumnRequest, dialect: Dialect) -> Table:
    grid = _split(source.lines(encoding), dialect, source.name)
    separator = _DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
    kind = "one column" if dialect.delimiter == _NO_DELIMITER else f"{separator}-separated"
    return Table(source.name, f"{kind}, {encoding}", "line", name_cells(grid, request, source.name))


def detect_dialect(source: Source, encoding: str, request: ColumnRequest, delimiter: str | None) -> Dialect:
    """The dialect under which a header appears and the most rows fit it."""
    sample: list[tuple[int, str]] = []
    characters = 0
    for number, line in source.lines(encoding):
        if len(sample) == _SAMPLE_LINES or characters > _SAMPLE_CHARACTERS:
            break
        if line.strip():
            sample.append((number, line))
            characters += len(line)
    delimiters = [check_delimiter(delimiter)] if delimiter else _DELIMITERS
    trials = (_try_delimiter(character, sample, request, source.name) for character in delimiters)
    return max(trials, key=lambda trial: trial[0])[1]


def _try_delimiter(
    delimiter: str, sample: list[tuple[int, str]], request: ColumnRequest, name: str
) -> tuple[tuple[float, ...], Dialect]:
    """How well a delimiter does, and the dialect that goes with it."""
    # Spark and MySQL write a quote inside a cell as \" where others double it.
    escapes = [None, "\\"] if any('\\"' in line for _, line in sample) else [None]
    escape = max(escapes, key=lambda escape: _lines_before_error(sample, Dialect(delimiter, escape)))
    rows = list(without_blank_rows(_split(sample, Dialect(delimiter, escape), name)))
    if not rows:
        return (0,), Dialect(delimiter)
    score, index = find_header(first_rows(rows), request)
    header = rows[index].cells
    body = rows[index + 1 :]
    if score and len(header) == 1:
        opens_with_a_name = index == 0 and header[0].strip().isidentifier()
        return (score, 0), Dialect(_NO_DELIMITER, escape, opens_with_a_name)
    fit = sum(len(row.cells) == len(header) > 1 for row in body) / max(1, len(body))
    if delimiter == "\t":
        is_table = fit > 0.5 if score else fit == 1
    else:  # Prose can hold the word "text" between commas, but its lines will not line up.
        is_table = score > 1 or (score == 1 and index == 0 and fit > 0.8 and not _is_prose(header))
        is_table &= not any(cell.rstrip().endswith((".", "。")) for cell in header[-1:])  # a broken row has none
    return (score, len(header) > 1, fit, delimiter == "\t"), Dialect(delimiter, escape, is_table)


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > 4 or cell.rstrip().endswith(tuple(".!。！")) for cell in cells)


def _lines_before_error(sample: list[tuple[int, str]], dialect: Dialect) -> int:
    reader = _reader((line for _, line in sample), dialect)
    sound_lines = 0
    with contextlib.suppress(csv.Error):
        for _ in reader:
            sound_lines = reader.line_num
    return sound_lines


def _reader(lines: Iterable[str], dialect: Dialect) -> Any:
    # The csv module has one limit for the whole process, so only ever raise it.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    return csv.reader(lines, delimiter=dialect.delimiter, escapechar=dialect.escape, skipinitialspace=True, strict=True)


def _split(lines: Iterable[tuple[int, str]], dialect: Dialect, name: str) -> Iterator[Row]:
    lines_read_twice = 0
    while True:
        lines, ahead = itertools.tee(lines)
        if (first := next(lines, None)) is None:
            return
        number, line = first
        reader = _reader(_within_row_limit(ahead, f"{name}, line {number}"), dialect)
        try:
            # A table of one column has "" for an empty text.
            yield Row(number, next(reader), is_record=dialect.delimiter == _NO_DELIMITER and line.strip() == '""')
            for _ in range(reader.line_num - 1):
                next(lines)
        except csv.Error:
            # A stray quote must not swallow the rows after it, so they are read again.
            yield _split_despite_quotes(number, line, dialect.delimiter)
            lines_read_twice += reader.line_num - 1
        if lines_read_twice > 100_000 + 10 * (number + reader.line_num):  # Keeps the time linear.
            raise UsageError(
                f"{name}, line {number}: too many quotes are never closed. "
                "Save the file again from a spreadsheet, or as JSON Lines."
            )


def _within_row_limit(lines: Iterable[tuple[int, str]], place: str) -> Iterator[str]:
    characters = 0
    for _, line in lines:
        characters += len(line)
        limits.check_row_size(place, characters)
        yield line


def _split_despite_quotes(number: int, line: str, delimiter: str) -> Row:
    """A line that CSV's rules refuse. Most were written with no quoting at all."""
    if delimiter in ("\t", _NO_DELIMITER):
        return Row(number, line.split(delimiter))
    separator = re.escape(delimiter)
    cell = re.compile(rf' *(?:"((?:[^"]|"")*)" *|((?:"[^"{separator}]*")?[^"{separator}]*))(?:{separator}|\Z)')
    line = line.rstrip("\n")
    cells: list[str] = []
    position = 0
    while position < len(line):
        if not (match := cell.match(line, position)):
            return Row(number, [*cells, line[position:]], "quotes that do not pair up")
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end()
    return Row(number, cells)


# Excel workbooks


def read_workbook(source: Source, request: ColumnRequest) -> Table:
    with _open_workbook(source) as workbook:
        title = _choose_sheet(workbook, source, request)

    def rows() -> Iterator[Row]:
        with _open_workbook(source) as workbook:
            yield from name_cells(_grid(workbook[title]), request, source.name)

    return Table(source.name, f"xlsx, sheet {title!r}", "row", rows())


@contextlib.contextmanager
def _open_workbook(source: Source) -> Iterator[Any]:
    import openpyxl

    failure = f"{source.name} is a zip archive but no sound xlsx workbook"
    with explained(failure, "Unpack it, or save it again as xlsx or CSV."), source.open() as stream:
        with zipfile.ZipFile(stream) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_unpacked_size(source.name, unpacked, source.size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and other things that we do not read.
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with contextlib.closing(workbook):
            yield workbook


def _choose_sheet(workbook: Any, source: Source, request: ColumnRequest) -> str:
    if source.sheet:
        if source.sheet not in workbook.sheetnames:
            raise UsageError(f"{source.name} has no sheet {source.sheet!r}. Choose from {workbook.sheetnames}.")
        return source.sheet
    scores = {}
    for sheet in workbook.worksheets:
        head = first_rows(_grid(sheet))
        if head and sheet.sheet_state == "visible":
            scores[sheet.title] = find_header(head, request)[0]
    # A sheet of notes may well mention "text", but it will not name the summaries beside it.
    enough = min(max(scores.values(), default=0), 2 if request.need_summaries else 1)
    titles = [title for title, score in scores.items() if score >= enough] or workbook.sheetnames[:1]
    if len(titles) > 1:
        raise UsageError(
            f"{source.name} has several sheets that may hold the data: {', '.join(map(repr, titles))}. "
            f"Name one after the file, as in '{source.name}#{titles[0]}'."
        )
    return titles[0]


def _grid(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a sheet's size wrongly.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield Row(number, [_as_typed(cell) for cell in cells])


def _as_typed(cell: Any) -> Any:
    value = cell.value
    if value is None or cell.data_type == "e":  # An error, such as #N/A.
        return None
    if isinstance(value, str):
        # Control characters are stored as _x000D_ and the like.
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if percent := re.fullmatch(r"0(?:\.(0+))?%", cell.number_format):
            return f"{value:.{len(percent[1] or '')}%}"
        if re.fullmatch(r"00+", cell.number_format):
            return f"{value:0{len(cell.number_format)}.0f}"
    return value
