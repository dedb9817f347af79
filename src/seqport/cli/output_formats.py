"""Rows of summaries or scores, in the format that the ending of `--output` chooses."""

import csv
import io
import json
import logging
import re
import zlib
from collections.abc import Collection, Sequence
from typing import Any

from seqport import files
from seqport.cli.output_files import OutputFile
from seqport.data import Example
from seqport.errors import UsageError
from seqport.runs.journal import FIRST_BYTES, Journal, is_journal, journal_beside
from seqport.summarization import summaries
from seqport.wording import counted

logger = logging.getLogger(__name__)

ENDINGS = (".jsonl", ".csv", ".tsv", ".txt")
_ADDED_COLUMNS = ("prediction", "faithfulness", "missing_numbers", "new_share", "repeated_share")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def write(output: OutputFile, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
    with output.replacing() as path:
        path.write_bytes(_encoded(output.ending, rows, examples, is_first=True))


class GrowingFile:
    """An output that is written as it goes. Until it is whole, a journal beside it vouches for each stretch."""

    def __init__(self, output: OutputFile, job: Any) -> None:
        self.rows = self._size = 0
        self._output = output
        self._journal = Journal(journal_beside(path := output.path), job)
        output.check(self._journal.path)
        if not path.exists():
            return
        if self._journal.is_of_another_job and is_journal(self._journal.path) and not output.overwrite:
            raise UsageError(
                f"{path} is unfinished, and was begun with other data, another model or other settings. "
                "Restore those to go on with it, pass --overwrite to start over, or name another --output."
            )
        with path.open("rb") as file:
            for rows, size, _ in self._journal.entries(lambda entry: zlib.crc32(file.read(entry[1])) == entry[2]):
                self.rows, self._size = self.rows + rows, self._size + size
        if self.rows:
            logger.info("Going on with %s after %s.", path, counted(self.rows, "row"))

    def append(self, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
        content = _encoded(self._output.ending, rows, examples, is_first=self.rows == 0)
        if self.rows == 0:
            self._begin(content)
        # The journal goes first, so that a file that is not whole is never without one.
        self._journal.append([len(rows), len(content), zlib.crc32(content)])
        files.write_from(self._output.path, self._size, content)
        self.rows, self._size = self.rows + len(rows), self._size + len(content)

    def finish(self) -> None:
        output = self._output
        files.write_from(output.path, self._size, b"")
        output.record.seal([output.path.name], output.command)
        self._journal.path.unlink()
        output.record.forget([self._journal.path.name])

    def _begin(self, content: bytes) -> None:
        """The earlier file is unlinked and not emptied, since it may have another name, as a backup does."""
        output = self._output
        output.check(output.path)
        with files.writing(output.path.parent, output.path.name):
            output.path.unlink(missing_ok=True)
        output.record.begin(self._journal.path.name, output.command, FIRST_BYTES)
        output.record.begin(output.path.name, output.command, content)


def _encoded(ending: str, rows: Sequence[dict[str, Any]], examples: Sequence[Example], is_first: bool) -> bytes:
    if ending in (".csv", ".tsv"):
        text = _as_table(rows, examples, "," if ending == ".csv" else "\t", is_first)
    else:
        text = summaries.as_json_lines(rows) if ending == ".jsonl" else summaries.as_lines(rows)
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
