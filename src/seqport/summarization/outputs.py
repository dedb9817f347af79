"""The file that `seqport summarize --output` writes."""

import csv
import io
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from seqport import files
from seqport.data import Example
from seqport.errors import UsageError
from seqport.summarization import summaries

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
    ending = path.suffix.lower()
    if ending in (".csv", ".tsv"):
        text = "\ufeff" + _as_table(rows, examples, "," if ending == ".csv" else "\t")  # the mark tells Excel
    else:
        text = summaries.as_json_lines(rows) if ending == ".jsonl" else summaries.as_lines(rows)
    with files.staged(path.parent, path.name) as scratch:
        (scratch / path.name).write_bytes(text.encode(errors="replace"))


def _as_table(rows: Sequence[dict[str, Any]], examples: Sequence[Example], delimiter: str) -> str:
    names = list(dict.fromkeys(name for example in examples for name in example.columns))
    added = [name for name in _ADDED_COLUMNS if name in rows[0]]
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter)
    writer.writerow(map(_as_cell, [*names, *(_unused(name, names) for name in added)]))
    for row, example in zip(rows, examples, strict=True):
        cells = [*(example.columns.get(name, "") for name in names), *(row[name] for name in added)]
        writer.writerow(map(_as_cell, cells))
    return table.getvalue()


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"new_{name}", taken) if name in taken else name


def _as_cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
