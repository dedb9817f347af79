"""Find the files that paths and globs name, and open them as bytes or text."""

import codecs
import glob
import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from seqport import record
from seqport.data import limits
from seqport.errors import UsageError
from seqport.files import is_among, writing
from seqport.flags import as_list

# This error handler leaves a lone surrogate for bytes that do not decode, so that one damaged row
# can be named and the rest of its file read.
MARK_DAMAGE = "seqport.mark_damage"
DAMAGE = re.compile("[\ud800-\udfff]")
codecs.register_error(MARK_DAMAGE, lambda error: ("\udcff", error.end))

# A file that passes for the first of these may go on in the second, which takes in more characters.
_WIDER = {"ascii": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "iso8859-1": "cp1252"}
_WIDER["euc_kr"] = "cp949"
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_EXAMINED_BYTES = 32_000_000  # chardet's own 200,000 would miss a first accent that comes late.
_LEAST_CONFIDENCE = 0.05  # Damaged Chinese UTF-8 passes for Greek at 0.006, and a sound line of GBK scores 0.08.


def check_encoding(name: str) -> str:
    """The codec to use for the value of `encoding`."""
    try:
        "".encode(name)  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise UsageError(f"`encoding` {name!r} is unknown. Try utf-8, utf-16, gb18030, big5 or windows-1252.") from None
    codec = codecs.lookup(name).name
    return f"{codec}-le" if codec in ("utf-16", "utf-32") else _WIDER.get(codec, codec)


def widest_codec(label: str | None) -> str | None:
    """The codec for the charset in a mail's header. None if that tells nothing, so that the content decides."""
    try:
        codec = check_encoding(label or "ascii")
    except UsageError:
        return None
    return codec if label and codecs.lookup(label).name != "ascii" else None


STANDARD_INPUT = "standard input"

Paths = str | Path | Sequence[str | Path]


class Source:
    """Bytes that can be read more than once, unpacked if they are gzip."""

    def __init__(self, name: str, content: Path | bytes, sheet: str | None = None) -> None:
        self.name = name
        self.sheet = sheet
        self.suffix = Path(name.lower().removesuffix(".gz")).suffix
        self._content = content
        self._detected_encoding = ""
        self.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.is_gzip = False  # So that the first bytes are read as they are.
        self.is_gzip = self.first_bytes().startswith(b"\x1f\x8b")
        self.unpacked_size = self._size_of_gzip() if self.is_gzip else self.size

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

    def first_bytes(self, count: int = 32) -> bytes:
        with self.open() as stream:
            return stream.read(count)

    def encoding(self, requested: str | None) -> str:
        """A byte-order mark decides, then what was requested, and then chardet."""
        has_mark = self.first_bytes().startswith(_BYTE_ORDER_MARKS)
        if requested and not has_mark:
            return check_encoding(requested)
        self._detected_encoding = self._detected_encoding or self._detect_encoding(has_mark)
        return self._detected_encoding

    def _detect_encoding(self, has_mark: bool) -> str:
        import chardet

        most = len(codecs.BOM_UTF32) if has_mark else _EXAMINED_BYTES  # Damage further on would discredit the mark.
        with self.open() as stream:
            # One more byte tells chardet that the file goes on. Plain ASCII can pass for the two that are excluded.
            found = chardet.detect(stream.read(most + 1), max_bytes=most, exclude_encodings=["utf-7", "hz"])
        if found["encoding"] is None or found["confidence"] < _LEAST_CONFIDENCE:
            raise UsageError(
                f"{self.name} is not a text file, or its encoding cannot be told. Name that with `encoding`, such as "
                'gb18030; `encoding="utf-8"` also reads a UTF-8 file that has damaged bytes.'
            )
        codec = codecs.lookup(found["encoding"]).name
        return _WIDER.get(codec, codec)

    def open_text(self, encoding: str) -> IO[str]:
        """Every kind of line end reads as a line feed."""
        return io.TextIOWrapper(self.open(), encoding=encoding, errors=MARK_DAMAGE)

    def text(self, requested: str | None) -> str:
        """All of it, in the encoding that is requested or detected."""
        with self.open_text(self.encoding(requested)) as stream:
            return stream.read().lstrip("\ufeff")

    def lines(self, encoding: str) -> Iterator[tuple[int, str]]:
        """Lines with their numbers. Files that were joined end to end have their marks of start and end inside."""
        with self.open_text(encoding) as stream:
            bounded_lines = iter(lambda: stream.readline(limits.MAX_ROW_CHARACTERS + 1), "")
            for number, line in enumerate(bounded_lines, 1):
                limits.check_row_size(f"{self.name}, line {number}", len(line))
                yield number, line.strip("\ufeff\x1a")

    def _size_of_gzip(self) -> int:
        unpacked = 0
        try:
            with self.open() as stream:
                while chunk := stream.read(1 << 20):
                    unpacked += len(chunk)
                    limits.check_unpacked_size(self.name, unpacked, self.size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UsageError(f"{self.name} is a damaged gzip file ({error}). Copy it again.") from None
        return unpacked


def find_sources(paths: Paths) -> list[Source]:
    def source(path: Path, sheet: str | None) -> Source:
        if path.is_file():
            return Source(str(path), path, sheet)
        with path.open("rb") as pipe:
            return Source.of_pipe(str(path), pipe, sheet=sheet)

    if folder := next(filter(Path.is_dir, map(expanded, as_list(paths))), None):
        raise UsageError(f"{folder} is a folder. Name its files, as in '{folder / '*.csv'}'.")
    found = find_files(paths)
    with _readable():
        return [source(path, sheet) for path, sheet in found]


def find_files(paths: Paths) -> list[tuple[Path, str | None]]:
    """In the order given, but a glob's or a folder's in natural order. Each comes with the sheet named after it."""
    files: list[tuple[Path, str | None]] = []
    for pattern in map(str, as_list(paths)):
        sheet = None
        if named_sheet := re.fullmatch(r"(.*\.xls[xm])#(.+)", pattern, re.IGNORECASE):
            pattern, sheet = named_sheet.groups()
        with _readable():
            files += [(path, sheet) for path in _expand(pattern)]
    if not as_list(paths):
        raise UsageError("No file was given. Name at least one.")
    return files


def files_in(folder: Path) -> list[Path]:
    """Its files at any depth, except hidden ones, the locks of Word and Excel, and those that seqport wrote."""
    found = {path for path in folder.rglob("*") if path.is_file()} - record.written_under(folder)
    visible = (x for x in found if not any(part.startswith((".", "~$")) for part in x.relative_to(folder).parts))
    # The shell makes the file that it redirects our output to, before we start.
    return in_natural_order(sorted(x for x in visible if x.stat().st_size or not is_among(x, [sys.stdout])))


def expanded(name: str | Path) -> Path:
    return Path(name).expanduser() if str(name).startswith("~/") else Path(name)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or 'the file'}: {error.strerror}.") from None


def _expand(pattern: str) -> list[Path]:
    if (path := expanded(pattern)).is_dir():
        return files_in(path)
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
