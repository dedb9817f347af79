"""The shape that every format is read into, and the search for a grid's header."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqport.data.columns import ColumnRequest, Columns
from seqport.data.examples import WholeFile
from seqport.errors import UsageError

_HEADER_SEARCH_ROWS = 30


class Row(NamedTuple):
    number: int
    cells: Any  # By name or, in a grid whose header is not known yet, as a list.
    fault: str | None = None  # Why the row could not be split into cells.
    is_record: bool = False  # It was written as a row, so it is one even if it is empty. A blank line is not.
    file: WholeFile | None = None


@dataclass(frozen=True)
class Table:
    name: str
    description: str  # What was detected, for the log.
    unit: str  # What a row's number counts: "line" or "row".
    rows: Iterator[Row]
    columns: Columns | None = None  # Where the format leaves no choice.


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | tuple):
        return all(map(is_blank, value))
    return value is None or value != value  # pandas writes NaN for a missing value.


def as_rows(given: Any) -> Any:
    """A pandas DataFrame as a list of dicts and a Series as a list, missing cells as None. Others stay as given."""
    pandas = sys.modules.get("pandas")  # Whoever has a DataFrame has imported it.
    if pandas is None or not isinstance(given, pandas.DataFrame | pandas.Series):
        return given
    if isinstance(given, pandas.DataFrame):
        columns = {name: as_rows(column) for name, column in given.items()}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    cells = zip(given.tolist(), given.notna(), strict=True)
    return [_with_lists(cell) if is_there else None for cell, is_there in cells]


def _with_lists(cell: Any) -> Any:
    """pandas reads Parquet's lists as arrays, at any depth."""
    if isinstance(cell, np.ndarray):
        return list(map(_with_lists, cell)) if cell.dtype == object else cell.tolist()
    return {key: _with_lists(value) for key, value in cell.items()} if isinstance(cell, dict) else cell


def without_blank_rows(grid: Iterable[Row]) -> Iterator[Row]:
    return (row for row in grid if row.fault or row.is_record or not is_blank(row.cells))


def first_rows(grid: Iterable[Row]) -> list[Row]:
    """The rows among which the header is looked for."""
    return list(itertools.islice(without_blank_rows(grid), _HEADER_SEARCH_ROWS))


def labels(row: Row) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row.cells]


def find_header(head: Sequence[Row], request: ColumnRequest) -> tuple[int, int]:
    """The score and the index of the first row that looks most like a header. A score of 0 means none."""
    width = _usual_width(head)
    ranks = []
    fullest_above = 0
    for row in head:
        cells = labels(row)
        score = request.header_score(cells)
        filled = sum(map(bool, cells))
        # Below a row just as full, a lone "article" is a value in a table whose header we do not know.
        if score == 1 and fullest_above >= max(filled, 2):
            score = 0
        ranks.append((score, len(cells) == width))
        fullest_above = max(fullest_above, filled)
    return max(ranks)[0], ranks.index(max(ranks))


def name_cells(grid: Iterable[Row], request: ColumnRequest, source: str) -> Iterator[Row]:
    """The rows below the header. What stands above it is a title."""
    grid = without_blank_rows(grid)
    head = first_rows(grid)
    if not head:
        return
    score, index = find_header(head, request)
    if not (score or request.names_by_place):
        raise _no_header(head, request, source)
    header = labels(head[index]) if score else [""] * _usual_width(head)
    body = head[index + 1 :] if score else head
    names = _unique_names(header)
    for row in itertools.chain(body, grid):
        cells = dict(itertools.zip_longest(names, row.cells[: len(names)]))
        if row.fault:
            yield row._replace(cells=cells)
        elif not is_blank(surplus := row.cells[len(names) :]):
            cells |= {f"column{position}": cell for position, cell in enumerate(surplus, len(names) + 1)}
            yield Row(row.number, cells, "more cells than the header has (an unquoted separator?)")
        elif len(header) == 1 or labels(row) != header:  # Files joined end to end repeat their header.
            yield row._replace(cells=cells)


def _usual_width(head: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(head) if not row.fault)
    return max(widths, key=widths.__getitem__, default=1)


def _unique_names(header: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for position, label in enumerate(header, 1):
        seen[label] += 1
        numbered = label if seen[label] == 1 else f"{label}.{seen[label]}"
        names.append(numbered if label else f"column{position}")
    return names


def _no_header(head: Sequence[Row], request: ColumnRequest, source: str) -> UsageError:
    width = _usual_width(head)
    likeliest = max(head, key=lambda row: min(width, sum(map(bool, labels(row)))))
    cause = f"{source} has no header."
    try:
        request.choose([label for label in labels(likeliest) if label], source)
    except UsageError as problem:
        cause = str(problem)
    return UsageError(
        f"{cause} If the file has no header, call its columns column1, column2 and so on; "
        "if they are split wrongly, pass `delimiter`."
    )
