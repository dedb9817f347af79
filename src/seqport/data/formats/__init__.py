"""Tell a file's format, by its content where that can be done, and read it as a table."""

import re

from seqport.data.columns import ColumnRequest, Columns
from seqport.data.formats.documents import PDF, WORD, Reader, reader_of, refuse_binary
from seqport.data.formats.grids import detect_dialect, read_delimited, read_workbook
from seqport.data.formats.pairs import read_pairs, targets_beside
from seqport.data.formats.records import RECORD_START, read_json, read_parquet, read_tagged
from seqport.data.sources import STANDARD_INPUT, Source
from seqport.data.tables import Row, Table
from seqport.errors import UsageError

_UNSUPPORTED = {
    b"```": "Markdown. Remove the lines with ``` around the data",
    b"<?xml": "XML. Export its records as CSV or JSON Lines",
}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:')
_JSON_LIST_START = re.compile(r'\[\s*(\[\s*)?"[^\n]*"\s*[,\]]')
_COMMENTS = re.compile(r"\A((//|#).*\n)+")
_BARE_NAMES = re.compile(r'"?[^\W\d][\w ]{0,30}"?([,;|]"?\w[\w ]{0,30}"?)+\n.')  # Prose has a space after a comma.


def read_table(source: Source, request: ColumnRequest, encoding: str | None, delimiter: str | None) -> Table:
    _refuse_a_document(source, reader_of(source, request, encoding))
    return read_known_table(source, request, encoding, delimiter)


def read_known_table(source: Source, request: ColumnRequest, encoding: str | None, delimiter: str | None) -> Table:
    """For a file that `reader_of` has already found to be no document."""
    first_bytes = source.first_bytes()
    if first_bytes.startswith(b"PK\x03\x04"):
        return read_workbook(source, request)
    refuse_binary(source)
    for start_of_markup, what in _UNSUPPORTED.items():
        if first_bytes.startswith(start_of_markup):
            raise UsageError(f"{source.name} is {what}.")
    if first_bytes.startswith(b"PAR1\x15") or source.suffix == ".parquet":
        return read_parquet(source)

    requested, encoding = encoding, source.encoding(encoding)
    with source.open_text(encoding) as text:
        start = text.read(4096).lstrip("\ufeff").lstrip()
    is_piped = source.name == STANDARD_INPUT  # It has no file extension, so its content and the flags decide.
    is_json = _JSON_START.match(_COMMENTS.sub("", start) if is_piped else start)
    is_json = is_json or (_JSON_LIST_START.match(start) if is_piped else None)
    if source.suffix in (".json", ".jsonl", ".ndjson") or is_json:
        return read_json(source, encoding, request)
    if RECORD_START.match(start):
        return read_tagged(source, encoding)
    dialect = detect_dialect(source, encoding, request, delimiter)
    is_called_a_table = source.suffix in (".csv", ".tsv", ".tab") or request.names_by_place
    is_piped_table = is_piped and (request.text or delimiter or request.fields[1:] or _BARE_NAMES.match(start))
    if is_called_a_table or is_piped_table or dialect.is_plainly_a_table:
        return read_delimited(source, encoding, request, dialect)
    if targets := targets_beside(source):
        return read_pairs(source, targets, encoding, requested, request.need_summaries) or read_lines(source, encoding)
    if request.need_summaries and start:
        raise UsageError(
            f"{source.name} has no header, so it reads as one document a line, without summaries. "
            "If it is a table, name its columns with `text_column` and `summary_column` "
            "(column1, column2 and so on where it has no header), and pass `delimiter` if need be. "
            "Summaries in a file of their own are found if the two are named like train.source and train.target."
        )
    return read_lines(source, encoding)


def _refuse_a_document(source: Source, reader: Reader | None) -> None:
    if reader:
        raise UsageError(
            f"{source.name} is one document ({reader.kind}), and has no rows. Give a table, or lines of text."
        )


def read_each_line(source: Source, request: ColumnRequest, encoding: str | None) -> Table:
    """Read each line as a document, even if the file looks like a table. Only a file of no text is refused."""
    if (reader := reader_of(source, request, encoding)) in (PDF, WORD):
        _refuse_a_document(source, reader)
    return read_lines(source, source.encoding(encoding))


def read_lines(source: Source, encoding: str) -> Table:
    rows = (Row(number, {"text": line}) for number, line in source.lines(encoding))
    return Table(source.name, f"one document a line, {encoding}", "line", rows, Columns("text", (), None))
