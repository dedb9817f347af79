"""What there is to summarize: tables, lines, whole files, folders of them, and standard input."""

import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqport import files, record
from seqport.data import limits
from seqport.data.columns import Columns
from seqport.data.converting import RowRequest
from seqport.data.encodings import choose_encoding
from seqport.data.examples import Example
from seqport.data.formats import read_lines, read_table, refuse_unsupported
from seqport.data.formats.pairs import without_their_targets
from seqport.data.reading import collect_examples
from seqport.data.sources import STANDARD_INPUT, Source, find_files, find_sources, in_natural_order
from seqport.data.tables import Row, Table
from seqport.errors import UsageError
from seqport.wording import counted

logger = logging.getLogger(__name__)

PIPE = "-"
_TEXT_ENDINGS = (".txt", ".text", ".md", ".markdown")


def read_named(
    names: Sequence[str],
    request: RowRequest,
    encoding: str | None,
    delimiter: str | None,
    unit: str | None = None,
    start: bytes = b"",
) -> Sequence[Example]:
    """`unit` is "file" or "line" where the user has said what one document is. A folder's files are always whole.

    `start` is what has been taken from standard input already.
    """

    def tables() -> Iterator[Table]:
        for name, sources in zip(names, found, strict=True):
            if unit == "file" or Path(name).is_dir():
                yield _whole_files(STANDARD_INPUT if name == PIPE else name, sources, encoding)
            elif unit == "line":
                yield from (read_lines(source, encoding_of(source, encoding)) for source in sources)
            else:
                yield from (read_table(source, request, encoding, delimiter) for source in sources if source in paired)

    found = [_sources(name, start) for name in names]
    paired = set(without_their_targets([source for sources in found for source in sources]))
    return collect_examples(tables(), request)


def files_of(name: str) -> list[Path]:
    """What seqport itself has written into a folder is no document of it."""
    if name == PIPE:
        return []
    if not (folder := Path(name)).is_dir():
        return [path for path, _ in find_files(name)]
    found = {path for path in folder.rglob("*") if path.is_file()} - record.written_under(folder)
    visible = (path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    # The shell makes the file that it redirects our output to, before we start.
    return in_natural_order(sorted(x for x in visible if x.stat().st_size or not files.is_among(x, [sys.stdout])))


def standard_input() -> Any:
    if sys.stdin.isatty():
        raise UsageError("There is nothing to summarize. Name some files or a folder, or pipe them in.")
    return sys.stdin.buffer


def _sources(name: str, start: bytes) -> list[Source]:
    if name == PIPE:
        return [Source.of_pipe(STANDARD_INPUT, standard_input(), start)]
    if not Path(name).is_dir():
        return find_sources(name)
    found = files_of(name)
    if not (texts := [path for path in found if path.suffix.lower() in _TEXT_ENDINGS]):
        raise UsageError(
            f"{name} has no file that ends in {', '.join(_TEXT_ENDINGS)}, apart from any that seqport wrote. "
            "Name other files themselves."
        )
    if others := [path for path in found if path.suffix.lower() not in _TEXT_ENDINGS]:
        logger.warning("Left out as neither text nor Markdown: %s, first %s.", counted(len(others), "file"), others[0])
    return find_sources(texts)


def _whole_files(name: str, sources: Sequence[Source], encoding: str | None) -> Table:
    def rows() -> Iterator[Row]:
        for number, source in enumerate(sources, 1):
            refuse_unsupported(source, as_text=True)
            with source.open_text(encoding_of(source, encoding)) as stream:
                text = stream.read(limits.MAX_FIELD_CHARACTERS + 1).lstrip("\ufeff")
            limits.check_field_size(source.name, len(text))
            yield Row(number, {"path": source.name, "text": text})

    return Table(name, "one document a file", "file", rows(), Columns("text", (), "path"))


def encoding_of(source: Source, requested: str | None) -> str:
    with source.open() as stream:
        return choose_encoding(stream, source.name, requested)
