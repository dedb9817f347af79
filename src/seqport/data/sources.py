"""Find the files that paths and globs name, and open them as bytes or text."""

import glob
import gzip
import io
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from seqport.data import limits
from seqport.data.encodings import MARK_DAMAGE
from seqport.errors import UsageError
from seqport.files import writing

STANDARD_INPUT = "standard input"

Paths = str | Path | Sequence[str | Path]


class Source:
    """Bytes that can be read more than once, unpacked if they are gzip."""

    def __init__(self, name: str, content: Path | bytes, sheet: str | None = None) -> None:
        self.name = name
        self.sheet = sheet
        self.suffix = Path(name.lower().removesuffix(".gz")).suffix
        self._content = content
        self.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.is_gzip = False  # So that the first bytes are read as they are.
        self.is_gzip = self.first_bytes().startswith(b"\x1f\x8b")
        if self.is_gzip:
            self._check_gzip()

    @classmethod
    def of_pipe(cls, name: str, pipe: IO[bytes], start: bytes = b"", sheet: str | None = None) -> "Source":
        """A pipe can be read only once, so the rest of it is copied to a file that lasts as long as the source."""
        with writing(Path(tempfile.gettempdir()), f"a copy of {name}"):
            copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            copy.write(start)
            shutil.copyfileobj(pipe, copy)
            copy.flush()
        source = cls(name, Path(copy.name), sheet)
        weakref.finalize(source, copy.close)
        return source

    def open(self) -> IO[bytes]:
        if self.is_gzip:
            packed = io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content
            return cast(IO[bytes], gzip.open(packed))
        return io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content.open("rb")

    def first_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read(32)

    def open_text(self, encoding: str) -> IO[str]:
        """Every kind of line end reads as a line feed."""
        return io.TextIOWrapper(self.open(), encoding=encoding, errors=MARK_DAMAGE)

    def lines(self, encoding: str) -> Iterator[tuple[int, str]]:
        """Lines with their numbers. Files that were joined end to end have their marks of start and end inside."""
        with self.open_text(encoding) as stream:
            bounded_lines = iter(lambda: stream.readline(limits.MAX_ROW_CHARACTERS + 1), "")
            for number, line in enumerate(bounded_lines, 1):
                limits.check_row_size(f"{self.name}, line {number}", len(line))
                yield number, line.strip("\ufeff\x1a")

    def _check_gzip(self) -> None:
        unpacked = 0
        try:
            with self.open() as stream:
                while chunk := stream.read(1 << 20):
                    unpacked += len(chunk)
                    limits.check_unpacked_size(self.name, unpacked, self.size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UsageError(f"{self.name} is a damaged gzip file ({error}). Copy it again.") from None


def find_sources(paths: Paths) -> list[Source]:
    def source(path: Path, sheet: str | None) -> Source:
        if path.is_file():
            return Source(str(path), path, sheet)
        with path.open("rb") as pipe:
            return Source.of_pipe(str(path), pipe, sheet=sheet)

    found = find_files(paths)
    with _readable():
        return [source(path, sheet) for path, sheet in found]


def find_files(paths: Paths) -> list[tuple[Path, str | None]]:
    """Files in the order given, and a glob's files in natural order, each with the sheet named after it."""
    files: list[tuple[Path, str | None]] = []
    for pattern in map(str, [paths] if isinstance(paths, str | Path) else paths):
        sheet = None
        if named_sheet := re.fullmatch(r"(.*\.xls[xm])#(.+)", pattern, re.IGNORECASE):
            pattern, sheet = named_sheet.groups()
        with _readable():
            files += [(path, sheet) for path in _expand(pattern)]
    if not files:
        raise UsageError("No file was given. Name at least one.")
    return files


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or 'the file'}: {error.strerror}.") from None


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser() if pattern.startswith("~/") else Path(pattern)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name its files, as in '{path / '*.csv'}'.")
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob needs a root)
    # Excel keeps a lock file, ~$name.xlsx, beside an open workbook.
    files = [match for match in matches if match.is_file() and not match.name.startswith("~$")]
    if not files:
        raise UsageError(f"No file matches {pattern}. Check the path; the working folder is {Path.cwd()}.")
    return in_natural_order(files)


def in_natural_order(files: Iterable[Path]) -> list[Path]:
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
