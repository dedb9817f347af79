"""The file that `seqport summarize --output` writes."""

import csv
import io
import json
import logging
import re
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from seqport import files
from seqport.data import Example
from seqport.errors import UsageError
from seqport.runs.journal import Journal
from seqport.summarization import summaries
from seqport.wording import counted

logger = logging.getLogger(__name__)

ENDINGS = (".jsonl", ".csv", ".tsv", ".txt")
_ADDED_COLUMNS = ("prediction", "faithfulness", "missing_numbers", "new_share", "repeated_share")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def check(path: Path, inputs: Collection[Path], endings: Sequence[str] = ENDINGS) -> None:
    """Before any time is spent."""
    if path.suffix.lower() not in endings:
        raise UsageError(f"--output {path} must end in one of {', '.join(endings)}, which chooses its format.")
    if path.is_dir():
        raise UsageError(f"--output {path} is a folder. Name a file.")
    if path.exists() and any(map(path.samefile, inputs)):
        raise UsageError(f"--output {path} is also an input, which it would replace. Name another file.")
    with files.scratch_folder(path.parent, path.name):  # fails where it cannot be written
        pass


def write(path: Path, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
    with files.staged(path.parent, path.name) as scratch:
        (scratch / path.name).write_bytes(_encoded(path, rows, examples, is_first=True))


class GrowingFile:
    """An output that is written as it goes. Until it is whole, a journal beside it vouches for each stretch."""

    def __init__(self, path: Path, job: Any) -> None:
        self.path = path
        self.rows = self._size = 0
        self._journal = Journal(path.with_name(f"{path.name}.unfinished"), job)
        if not path.exists():
            return
        if self._journal.is_of_another_job:
            raise UsageError(
                f"{path} is unfinished, and was begun with other data, another model or other settings. "
                "Restore those to go on with it, delete it to start over, or name another --output."
            )
        with path.open("rb") as file:
            for rows, size, _ in self._journal.entries(lambda entry: zlib.crc32(file.read(entry[1])) == entry[2]):
                self.rows, self._size = self.rows + rows, self._size + size
        if self.rows:
            logger.info("Going on with %s after %s.", path, counted(self.rows, "row"))

    def append(self, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
        content = _encoded(self.path, rows, examples, is_first=self.rows == 0)
        # The journal goes first, so that a file that is not whole is never without one.
        self._journal.append([len(rows), len(content), zlib.crc32(content)])
        files.write_from(self.path, self._size, content)
        self.rows, self._size = self.rows + len(rows), self._size + len(content)

    def finish(self) -> None:
        files.write_from(self.path, self._size, b"")
        self._journal.remove()


def _encoded(path: Path, rows: Sequence[dict[str, Any]], examples: Sequence[Example], is_first: bool) -> bytes:
    ending = path.suffix.lower()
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
