"""Files that are one document each: which reader takes which, and the table that several of them make."""

import importlib.util
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from seqport.chinese import space_between
from seqport.data import limits
from seqport.data.cells import as_text
from seqport.data.columns import ColumnRequest, Columns
from seqport.data.examples import Piece, WholeFile
from seqport.data.formats import prose, transcripts
from seqport.data.sources import STANDARD_INPUT, Source, files_in, find_sources
from seqport.data.tables import Row, Table
from seqport.errors import UsageError, explained
from seqport.wording import counted

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reader:
    kind: str
    endings: tuple[str, ...]
    read: Callable[[Source, str | None], Iterable[Piece]]
    library: str = ""  # in the extra `documents`
    most_bytes: int = limits.MAX_MARKUP_BYTES
    unit: str = ""  # of its pieces' places
    start: bytes = rb"(?!)"  # A file that begins so is of this kind, whatever its ending.


def _read_plain_text(source: Source, encoding: str | None) -> Iterator[Piece]:
    yield Piece(source.text(encoding))


MAIL_HEADER = rb"(?i:From|To|Subject|Date|Received|Return-Path|Delivered-To|Message-ID|MIME-Version|X-[\w-]+): "
_LATER_HEADER = rb"(?i:MIME-Version: |Content-Type: |Message-ID: |(?:From|To): [^\r\n]*@)"
PDF = Reader("PDF file", (".pdf",), prose.read_pdf, "pypdfium2", limits.MAX_DOCUMENT_BYTES, "page", rb"%PDF-")
WORD = Reader("Word file", (".docx",), prose.read_word, "docx", limits.MAX_DOCUMENT_BYTES)
PAGE = Reader(
    "web page",
    (".html", ".htm", ".xhtml"),
    prose.read_web_page,
    "trafilatura",
    limits.MAX_PAGE_BYTES,
    # A file with a page on each line is a table.
    start=rb"(?i:(?:<!--[^>]*>\s*)*(<!doctype html|<html)(?!.*</html>\s*\n\s*<(!doctype|html)))",
)
SUBTITLES = Reader(
    "file of subtitles",
    (".vtt", ".srt"),
    transcripts.read_subtitles,
    "webvtt",
    limits.MAX_PAGE_BYTES,
    "time",
    rb"WEBVTT\b|\d+\s*\n[\d:,.]+ *-->",
)
MAIL = Reader("e-mail", (".eml",), prose.read_mail, start=MAIL_HEADER + rb"(?:[^\r\n]+\r?\n)+?" + _LATER_HEADER)
SEGMENTS = Reader("transcript", (), transcripts.read_segments, unit="time")
PLAIN_TEXT = Reader("text", (".txt", ".text", ".md", ".markdown"), _read_plain_text)
READERS = (PDF, WORD, PAGE, SUBTITLES, MAIL)

_SAVE_AS = {
    ".doc": "an old Word file (.doc). Save it as .docx",
    ".rtf": "a rich text file. Save it as .docx",
    ".odt": "an OpenDocument text. Save it as .docx",
    ".wps": "a WPS file. Save it as .docx",
    ".ppt": "a presentation. Save it as PDF",
    ".pptx": "a presentation. Save it as PDF",
    ".msg": "an Outlook message. Save it as .eml",
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BINARY = {
    _OLD_OFFICE: "an old or password-protected Office file. Save it as plain xlsx or docx",
    b"PK\x03\x04": "an Office file or an archive. Export its text",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"BZh91AY": "compressed with bzip2. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
}
_ENDINGS = (*(ending for reader in (PLAIN_TEXT, *READERS) for ending in reader.endings), ".json")
_NEEDS_THE_EXTRA = 'needs the readers of documents. Install them with: pip install ".[documents]"'
_EXAMINED_BYTES = 16_384


def refuse_binary(source: Source) -> None:
    for magic, what in _BINARY.items():
        if source.first_bytes().startswith(magic):
            raise UsageError(f"{source.name} is {what}.")


def reader_of(source: Source, request: ColumnRequest, encoding: str | None) -> Reader | None:
    """None for a table, or for plain text. The content decides before the ending does."""
    start = source.first_bytes(_EXAMINED_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"PK\x03\x04") and prose.is_word(source):
        return WORD
    by_content = (reader for reader in READERS if re.match(reader.start, start))
    by_ending = (reader for reader in READERS if source.suffix in reader.endings)
    if reader := next(by_content, None) or next(by_ending, None):
        return reader
    may_be_json = source.suffix == ".json" or (source.name == STANDARD_INPUT and start.startswith((b"[", b"{")))
    if may_be_json and not (request.text or request.summary) and transcripts.segments_in(source, encoding, request):
        return SEGMENTS
    return PLAIN_TEXT if source.suffix in _SAVE_AS else None  # Reading it says how to save it.


def folder_table(folder: Path, request: ColumnRequest, encoding: str | None) -> Table:
    def is_a_document(path: Path) -> bool:
        if (ending := Path(path.name.lower().removesuffix(".gz")).suffix) != ".json":
            return ending in _ENDINGS or ending in _SAVE_AS
        try:
            source = find_sources(path)[0]
            return reader_of(source, request, encoding) is not None
        except UsageError:  # Its row will say what is wrong.
            return True

    found = {path: is_a_document(path) for path in files_in(folder)}
    if not (paths := [path for path in found if found[path]]):
        raise UsageError(
            f"{folder} is a folder with no document ({', '.join(_ENDINGS)}), apart from any that seqport wrote. "
            f"For tables, name its files, as in '{folder / '*.csv'}'."
        )
    if others := [path for path in found if not found[path]]:
        logger.warning("Left out as no kind of document: %s, first %s.", counted(len(others), "file"), others[0])
    return documents_table(str(folder), paths, request, encoding)


def documents_table(name: str, files: Sequence[Source | Path], request: ColumnRequest, encoding: str | None) -> Table:
    """A file that cannot be read keeps its row, which says why."""

    def rows() -> Iterator[Row]:
        for number, file in enumerate(files, 1):
            try:
                text, whole = _read(file if isinstance(file, Source) else find_sources(file)[0], request, encoding)
            except UsageError as problem:
                text, whole = "", WholeFile(failure=str(problem))
            yield Row(number, {"path": file.name if isinstance(file, Source) else str(file), "text": text}, file=whole)

    return Table(name, "one document a file", "file", rows(), Columns("text", (), "path"))


def _read(source: Source, request: ColumnRequest, encoding: str | None) -> tuple[str, WholeFile]:
    reader = reader_of(source, request, encoding) or PLAIN_TEXT
    _check(source, reader)
    failure = f"{source.name} is damaged, or is no {reader.kind}"
    with explained(failure, "Copy or save it again."), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # trafilatura's imports warn of proxies, and it is never asked to fetch.
        try:
            text, places = _joined(reader.read(source, encoding), source.name)
        except ModuleNotFoundError:  # Only a mail in HTML needs a library.
            raise UsageError(f"{source.name} {_NEEDS_THE_EXTRA}") from None
    if not text and reader is not PLAIN_TEXT:
        raise UsageError(
            f"{source.name} has no text to read." + " If it is a scan, run OCR on it first." * (reader is PDF)
        )
    return text, WholeFile(reader.unit, places)


def _check(source: Source, reader: Reader) -> None:
    if reader is PLAIN_TEXT and source.suffix in _SAVE_AS:
        raise UsageError(f"{source.name} is {_SAVE_AS[source.suffix]}.")
    if not source.size and reader is not PLAIN_TEXT:
        raise UsageError(f"{source.name} is empty. Copy it again.")
    if reader is not WORD or source.first_bytes().startswith(_OLD_OFFICE):
        refuse_binary(source)
    limits.check_document_size(source.name, source.unpacked_size, reader.most_bytes)
    if reader.library and importlib.util.find_spec(reader.library) is None:
        raise UsageError(f"{source.name} {_NEEDS_THE_EXTRA}")


def _joined(pieces: Iterable[Piece], name: str) -> tuple[str, tuple[tuple[int, float], ...]]:
    """The text, and where in it each page or time begins."""
    texts: list[str] = []
    places, length = [], 0
    for piece in pieces:
        if text := as_text(piece.text):
            gap = "" if not texts else "\n" if piece.begins_line else space_between(texts[-1], text)
            places += [] if piece.place is None else [(length + len(gap), piece.place)]
            texts.append(gap + text)
            limits.check_field_size(name, length := length + len(texts[-1]))
    return "".join(texts), tuple(places)
