"""Excel workbooks."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from seqport.data import limits
from seqport.data.columns import ColumnRequest
from seqport.data.sources import Source
from seqport.data.tables import Row, Table, find_header, first_rows, name_cells
from seqport.errors import UsageError, explained


def read_workbook(source: Source, request: ColumnRequest) -> Table:
    with _open(source) as workbook:
        title = _choose_sheet(workbook, source, request)

    def rows() -> Iterator[Row]:
        with _open(source) as workbook:
            yield from name_cells(_grid(workbook[title]), request, source.name)

    return Table(source.name, f"xlsx, sheet {title!r}", "row", rows())


@contextlib.contextmanager
def _open(source: Source) -> Iterator[Any]:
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
