"""Rows of summaries or scores, in the format that the ending of `--output` chooses."""

import csv
import io
import json
import logging
import re
import stat
from collections.abc import Collection, Sequence
from typing import Any

from seqport import files
from seqport.cli.output_files import OutputFile
from seqport.data import Example
from seqport.errors import UsageError
from seqport.journal import FIRST_BYTES, Journal, is_journal, journal_beside
from seqport.metrics.base import as_json_lines, as_lines

logger = logging.getLogger(__name__)

ENDINGS = (".jsonl", ".csv", ".tsv", ".txt")
_ADDED_COLUMNS = ("prediction", "faithfulness", "missing_numbers", "new_share", "repeated_share")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def write(output: OutputFile, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
    with output.replacing() as path:
        path.write_bytes(_encoded(output.ending, rows, examples, is_first=True))


class GrowingFile:
    """An output that is written as it goes. Until it is whole, its journal lies beside it."""

    def __init__(self, output: OutputFile, job: Any) -> None:
        self.journal = Journal(journal_beside(output.path), job)
        self._output = output
        self._size = 0
        output.check(self.journal.path)
        is_unfinished = output.path.exists() and is_journal(self.journal.path)
        if is_unfinished and self.journal.is_of_another_job and not output.overwrite:
            raise UsageError(
                f"{output.path} is unfinished, and was begun with other data, another model or other settings. "
                "Restore those to go on with it, pass --overwrite to start over, or name another --output."
            )
        if is_unfinished and not self.journal.is_of_another_job:
            logger.info("Going on with %s.", output.path)
        output.record.begin(self.journal.path.name, output.command, FIRST_BYTES)
        # A file that its owner has made private stays so, and its journal holds the same summaries.
        self._mode = stat.S_IMODE(output.path.stat().st_mode) if output.path.exists() else 0o666
        with files.writing(output.path.parent, output.path.name):
            self.journal.path.touch(self._mode | stat.S_IWUSR)

    def append(self, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
        output, content = self._output, _encoded(self._output.ending, rows, examples, is_first=self._size == 0)
        if self._size == 0:
            output.check(output.path)
            with files.writing(output.path.parent, output.path.name):
                output.path.unlink(missing_ok=True)  # Emptying it would harm a backup that is a link to it.
                output.path.touch(self._mode | stat.S_IWUSR)
            output.record.begin(output.path.name, output.command, content)
        files.write_from(output.path, self._size, content)
        self._size += len(content)

    def finish(self) -> None:
        output = self._output
        output.record.seal([output.path.name], output.command)
        self.journal.path.unlink()
        output.record.forget([self.journal.path.name])


def _encoded(ending: str, rows: Sequence[dict[str, Any]], examples: Sequence[Example], is_first: bool) -> bytes:
    if ending in (".csv", ".tsv"):
        text = _as_table(rows, examples, "," if ending == ".csv" else "\t", is_first)
    else:
        text = as_json_lines(rows) if ending == ".jsonl" else as_lines(rows)
    return text.encode(errors="replace")


def _as_table(rows: Sequence[dict[str, Any]], examples: Sequence[Example], delimiter: str, is_first: bool) -> str:
    names = list(examples[0].columns)  # every row has those of all
    added = [name for name in _ADDED_COLUMNS if name in rows[0]]
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter)
    if is_first:
        table.write("\ufeff")  # which tells Excel the encoding
        writer.writerow(map(_as_cell, [*names, *(_unused(name, names) for name in added)]))
    for row, example in zip(rows, examples, strict=True):
        writer.writerow(map(_as_cell, [*(example.columns[name] for name in names), *(row[name] for name in added)]))
    return table.getvalue()


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"new_{name}", taken) if name in taken else name


def _as_cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
