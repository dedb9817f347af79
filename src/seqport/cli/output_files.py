"""The files that a command is told to write. Each has one writer, is no input, and replaces only its own kind."""

import argparse
import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from seqport import files, identity
from seqport.errors import UsageError
from seqport.journal import FIRST_BYTES, is_journal, journal_beside
from seqport.record import OF_COMMANDS, Entry, Record
from seqport.runs import RunFolder, contents

PAGES = (".html", ".htm")
Inputs = Sequence[Path | IO[Any]]


def add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file that this command did not write, but never an input"
    )


def check_standard_output(inputs: Inputs) -> None:
    if files.is_among(sys.stdout, inputs):
        raise UsageError("Standard output is redirected into a file that is also an input. Name another file.")


@dataclass(frozen=True)
class OutputFile:
    path: Path  # with its links followed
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
