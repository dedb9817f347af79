"""The files that a command is told to write, and their formats. Each has one writer, and replaces only its own kind."""

import argparse
import contextlib
import csv
import io
import json
import logging
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from seqport import files, identity
from seqport.data import Example
from seqport.errors import UsageError
from seqport.journal import FIRST_BYTES, Journal, is_journal, journal_beside
from seqport.metrics.base import as_json_lines, as_lines
from seqport.record import OF_COMMANDS, Entry, Record
from seqport.runs import RunFolder, contents

logger = logging.getLogger(__name__)

PAGES = (".html", ".htm")
Inputs = Sequence[Path | IO[Any]]


def add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="Replace a file that this command did not write, but never an input."
    )


def check_standard_output(inputs: Inputs) -> None:
    if files.is_among(sys.stdout, inputs):
        raise UsageError("Standard output is redirected into a file that is also an input. Name another file.")


@dataclass(frozen=True)
class OutputFile:
    path: Path  # Its links have been followed.
    ending: str  # of the name that was given, which chooses the format
    command: str
    overwrite: bool

    @property
    def record(self) -> Record:
        return Record(self.path.with_name(OF_COMMANDS))

    def check(self, *paths: Path) -> None:
        if self.overwrite:
            return
        self.record.check((path.name for path in paths), cure="name another file, or pass --overwrite")
        for path in paths:
            if self.record.is_growing(path.name) and not (journal_beside(self.path).exists()):
                raise UsageError(f"{path} has lost the journal that shows it to be seqport's. Pass --overwrite.")
            writer = self.record.entries().get(path.name, Entry(self.command)).kind
            if writer != self.command and self.record.own([path.name]):
                raise UsageError(f"{path} was written by `seqport {writer}`. Name another file, or pass --overwrite.")

    @contextlib.contextmanager
    def replacing(self) -> Iterator[Path]:
        """A path to write to. The file takes this one's place once it is whole."""
        with self.record.placing(self.command, self.path.name, checked=not self.overwrite) as scratch:
            yield scratch / self.path.name
            if self.path.exists():
                shutil.copymode(self.path, scratch / self.path.name)
        if journal_beside(self.path).name in self.record.entries():
            self.record.remove([journal_beside(self.path).name])


@contextlib.contextmanager
def claimed(
    args: argparse.Namespace, flag: str, endings: Sequence[str], inputs: Callable[[], Inputs]
) -> Iterator[OutputFile | None]:
    """The file that this flag names, if it is given. It is checked before any time is spent, and held until the end."""
    if (given := getattr(args, flag)) is None:
        yield None
        return
    if given.suffix.lower() not in endings:
        raise UsageError(f"--{flag} {given} must end in one of {', '.join(endings)}, which chooses its format.")
    path = Path(os.path.realpath(given.expanduser()))
    with files.writing(path.parent, path.name):
        if path.exists() and not path.is_file():
            raise UsageError(f"--{flag} {given} is {'a folder' if path.is_dir() else 'no plain file'}. Name a file.")
    output = OutputFile(path, given.suffix.lower(), args.command, args.overwrite)
    lock = path.with_name(f".seqport-{identity.digest(path.name)[:16]}.lock")
    with files.locked(lock, f"Another command is writing {given}. Wait for it, or name another file."):
        if contents.kind_of(path.name) == contents.PRIVATE and (path.parent / files.LOCK).exists():
            with RunFolder(path.parent).held():  # A run that is at work there may yet write a file of this name.
                pass
        _adopt_unfinished(output)
        if files.is_among(path, inputs()):
            raise UsageError(f"--{flag} {given} is also an input, which it would replace. Name another file.")
        if files.is_among(path, [sys.stdout, sys.stderr]):
            raise UsageError(f"--{flag} {given} is also where this command's messages go. Name another file.")
        output.check(path)
        yield output


def _adopt_unfinished(output: OutputFile) -> None:
    """An earlier release kept no record, but its journal shows which file it was writing."""
    journal, record = journal_beside(output.path), output.record
    if is_journal(journal) and journal.name not in record.entries():
        record.begin(output.path.name, "summarize", b"")
        record.begin(journal.name, "summarize", FIRST_BYTES)


_ADDED_COLUMNS = ["prediction", "error", "left_out", "citations", "unsupported", "faithfulness", "missing_numbers"]
_ADDED_COLUMNS += ["new_share", "repeated_share", "flaws"]
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def write(output: OutputFile, rows: Sequence[dict[str, Any]], examples: Sequence[Example]) -> None:
    with output.replacing() as path:
        path.write_text(as_rows(output.ending, rows, examples, is_first=True), "utf-8", "replace", newline="")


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

    def append(self, text: str) -> None:
        output, content = self._output, text.encode(errors="replace")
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


def as_rows(ending: str, rows: Sequence[dict[str, Any]], examples: Sequence[Example], is_first: bool) -> str:
    if ending in (".csv", ".tsv"):
        return _as_table(rows, examples, "," if ending == ".csv" else "\t", is_first)
    return as_json_lines(rows) if ending == ".jsonl" else as_lines(rows)


def _as_table(rows: Sequence[dict[str, Any]], examples: Sequence[Example], delimiter: str, is_first: bool) -> str:
    names = list(examples[0].columns)  # every row has those of all
    added = [name for name in _ADDED_COLUMNS if name in rows[0]]
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter)
    if is_first:
        table.write("\ufeff")  # The mark tells Excel the encoding.
        writer.writerow(map(_as_cell, [*names, *(_unused(name, names) for name in added)]))
    for row, example in zip(rows, examples, strict=True):
        writer.writerow(map(_as_cell, [*(example.columns[name] for name in names), *map(row.get, added)]))
    return table.getvalue()


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"new_{name}", taken) if name in taken else name


def _as_cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
