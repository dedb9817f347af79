"""Turn tables into examples, and account for every row that is not a good one."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqport.data.cells import Chat, as_text, chat_of, with_turns
from seqport.data.columns import Chats, Columns
from seqport.data.converting import Converter, RowRequest
from seqport.data.examples import Example, ExampleList
from seqport.data.formats import read_each_line, read_known_table
from seqport.data.formats.documents import documents_table, folder_table, reader_of
from seqport.data.formats.pairs import without_their_targets
from seqport.data.formats.records import record_row
from seqport.data.sources import Paths, Source, expanded, find_sources
from seqport.data.tables import Row, Table, as_rows, is_blank
from seqport.errors import UsageError
from seqport.flags import as_list
from seqport.wording import counted, first_few

logger = logging.getLogger(__name__)

_COLUMN_SEARCH_ROWS = 1000  # JSON rows need not all have the same fields.
_FAILURES_SHOWN = 10
_SOME_ID = re.compile(r"(?:[\W_](?i:id)|[a-z]I[dD]|编号|編號)$")

_Faults = defaultdict[str, list[int]]  # The numbers of the bad rows, by reason.


def read_examples(
    paths: Paths | Any,
    *,
    text_column: str | None = None,
    summary_column: str | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    need_summaries: bool | None = None,
    source_template: str | None = None,
    summary_lists: str | None = None,
    image_column: str | None = None,
) -> Sequence[Example]:
    """The rows of one or more files, globs or folders, in order, or those of a pandas DataFrame.

    With `need_summaries`, a bad row is named in a warning and left out. Without it, every row gives
    one example, so that predictions line up with their input. By default a table needs them, and a document does not.
    """
    columns = (text_column, summary_column, id_column)
    request = RowRequest(*columns, need_summaries is not False, summary_lists, source_template, image_column)
    if (records := as_rows(paths)) is not paths:
        return examples_from(records, request)
    tables = list(read_tables(paths, request, encoding, delimiter))
    if need_summaries is None and all(table.unit == "file" for table in tables):
        request = replace(request, need_summaries=False)
    return collect_examples(tables, request)


def examples_from(records: Iterable[Any], request: RowRequest) -> ExampleList:
    """Read a DataFrame's rows or a Series' texts, as `as_rows` gives them, just as those of a file are read."""
    rows = (record if isinstance(record, Mapping) else {"text": record} for record in records)
    return collect_examples([table_of(rows, "The DataFrame", "pandas")], request)


def check_all_were_read(examples: Iterable[Example]) -> None:
    """At the end of a job, name the files that could not be read, and fail if there are any."""
    if failed := list(dict.fromkeys(str(row.id) for row in examples if row.failure)):
        raise UsageError(
            f"{counted(len(failed), 'file')} could not be read, for the reasons above: {first_few(failed)}."
        )


def table_of(records: Iterable[Mapping[str, Any]], name: str, description: str) -> Table:
    rows = (record_row(number, record, f"{name}, row {number}") for number, record in enumerate(records, 1))
    return Table(name, description, "row", rows)


def read_tables(
    given: Paths | Sequence[str | Source],
    request: RowRequest,
    encoding: str | None,
    delimiter: str | None,
    unit: str | None = None,
) -> Iterator[Table]:
    """`unit` is "file" or "line" where the user has said what one document is. A folder's files are always whole."""

    def found(name: str | Path | Source) -> Sequence[Source | Path]:
        if isinstance(name, Source):
            return [name]
        return [expanded(name)] if expanded(name).is_dir() else find_sources(name)

    def kind_of(item: Source | Path) -> str:
        if isinstance(item, Path):
            return "folder"
        return unit or ("file" if reader_of(item, request, encoding) else "table")

    items = [item for name in as_list(given) for item in found(name)] or find_sources([])
    kept = set(without_their_targets([item for item in items if isinstance(item, Source)]))
    for kind, grouped in itertools.groupby((x for x in items if unit or isinstance(x, Path) or x in kept), kind_of):
        group: list[Any] = list(grouped)
        if kind == "folder":
            yield from (folder_table(folder, request, encoding) for folder in group)
        elif kind == "file":
            yield documents_table(first_few([source.name for source in group], 1), group, request, encoding)
        elif kind == "line":
            yield from (read_each_line(source, request, encoding) for source in group)
        else:
            yield from (read_known_table(source, request, encoding, delimiter) for source in group)


def collect_examples(tables: Iterable[Table], request: RowRequest, most: int | None = None) -> ExampleList:
    """The examples of one split. Reading stops after `most` of them."""
    places = itertools.count()
    names = []
    failures: list[str] = []
    examples: list[ExampleList] = []
    for table in tables:
        names.append(table.name)
        room = None if most is None else most - sum(map(len, examples))
        examples.append(_read(table, request, places, room, failures))
        if len(examples[-1]) == room:
            break
    whole = ExampleList.join(examples)
    if all(row.failure for row in whole):
        emptiness = f"There are no rows in {', '.join(names)}. Check that this is the right file."
        raise UsageError(" ".join(failures[:_FAILURES_SHOWN]) or emptiness)
    for failure in failures:
        logger.warning("%s", failure)
    return whole


def _read(
    table: Table, request: RowRequest, places: Iterator[int], most: int | None, failures: list[str]
) -> ExampleList:
    if table.unit == "file" and request.need_summaries:
        cure = "Give a table that has both, or let a teacher write them with `label_with`."
        raise UsageError(f"{table.name} has only documents, and this needs summaries. {cure}")
    rows = filled_rows(table.rows)
    if not (head := list(itertools.islice(rows, 1 if table.unit == "file" else _COLUMN_SEARCH_ROWS))):
        logger.warning("%s has no rows.", table.name)
        return ExampleList()
    reader = TableReader(table, head, request, places)
    examples = ExampleList(itertools.islice(reader.examples(itertools.chain(head, rows)), most))
    failures += reader.failures
    reader.give_account()
    return examples


def filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if row.fault or row.is_record or not all(map(is_blank, row.cells.values())))


class TableReader:
    def __init__(self, table: Table, head: Sequence[Row], request: RowRequest, places: Iterator[int]) -> None:
        """The columns are chosen by the rows in `head`."""
        self._table = table
        self._request = request
        self._places = places
        self._count = 0
        self._drops_bad_rows = request.need_summaries or request.is_to_be_labelled
        self.failures: list[str] = []  # why some files could not be read
        self._faults: _Faults = defaultdict(list)
        if all(row.fault for row in head):
            for row in head:
                self._faults[str(row.fault)].append(row.number)
            raise _no_usable_row(table, self._faults)
        names = list(dict.fromkeys(name for row in head if not row.fault for name in row.cells))
        self._converter = Converter(request, _columns(table, request, names, head), names, table.name)

    def examples(self, rows: Iterable[Row]) -> Iterator[Example]:
        table, need_summaries = self._table, self._request.need_summaries
        for row in rows:
            example, fault = self._converter.convert(
                row, next(self._places), f"{table.name}, {table.unit} {row.number}"
            )
            if need_summaries and not (fault or example.references):
                fault = "no summary"
            if example.failure:
                self.failures.append(example.failure)
            elif fault:
                self._faults[fault].append(row.number)
            if not (fault and self._drops_bad_rows):
                self._count += 1
                yield example

    def give_account(self) -> None:
        table, faults = self._table, self._faults
        if not (self._count or self.failures):
            raise _no_usable_row(table, faults)
        logger.info(
            "%s: %s (%s); %s.", table.name, counted(self._count, "row"), table.description, self._converter.columns
        )
        if total := sum(map(len, faults.values())):
            fate = "left out" if self._drops_bad_rows else "kept, so that outputs line up"
            logger.warning("%s: bad rows %s: %s. %s.", table.name, fate, f"{total:,}", _listed(faults, table.unit))


def _columns(table: Table, request: RowRequest, names: Sequence[str], head: Sequence[Row]) -> Columns:
    if table.columns is None:
        columns = request.choose(names, table.name, _chats(names, head))
        for name in columns.unread:
            if not all(is_blank(row.cells.get(name)) for row in head):
                raise UsageError(
                    f"{table.name} has a column {name!r}, which may say what to summarize. For the model to read it, "
                    f"pass `source_template='{{{name}}} {{{columns.text}}}'`; to leave it out, pass "
                    f"`text_column={columns.text!r}`. If it is the document, pass `text_column={name!r}`."
                )
        return columns if columns.id else replace(columns, id=other_id(names, head))
    if request.template:
        request.template.fill("")  # Refuses one that a line of text cannot fill.
    return replace(table.columns, fields=(table.columns.text,) * len(request.fields))


def _chats(names: Sequence[str], head: Sequence[Row]) -> Chats:
    """Each column is taken for what most of its filled cells are."""
    filled = {name: [row.cells[name] for row in head if not is_blank(row.cells.get(name))] for name in names}
    chats = {name: [chat_of(with_turns(cell)) for cell in cells] for name, cells in filled.items()}

    def columns_where(holds: Callable[[Chat], object]) -> tuple[str, ...]:
        counts = {name: sum(bool(chat and holds(chat)) for chat in chats[name]) for name in names}
        return tuple(name for name in names if 2 * counts[name] > len(chats[name]))

    return Chats(
        asking=columns_where(lambda chat: chat.prompt),
        answered=columns_where(lambda chat: chat.answer),
        long=columns_where(lambda chat: chat.answer and chat.prompt[1:]),
    )


def other_id(names: Sequence[str], head: Sequence[Row]) -> str | None:
    """The first column such as ticket_id that tells the rows apart. A customer_id may not."""
    for name in filter(_SOME_ID.search, names):
        values = [as_text(row.cells.get(name)) for row in head if not row.fault]
        if all(values) and len(set(values)) == len(values):
            return name
    return None


def _no_usable_row(table: Table, faults: _Faults) -> UsageError:
    return UsageError(
        f"{table.name} has no usable row. {_listed(faults, table.unit)}. Correct the file, or choose other columns "
        "with `text_column` and `summary_column`."
    )


def _listed(faults: _Faults, unit: str) -> str:
    parts = []
    for reason, numbers in faults.items():
        units = f"{unit}s" if len(numbers) > 1 else unit
        parts.append(f"{units.title()} {first_few(numbers)}: {reason}")
    return ". ".join(parts)
