"""Predictions and references from the files that people have: lines of text, or any table.

Unlike a document, a bad row is never left out here, since that would shift every later pair.
"""

import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seqport.data.cells import as_references, as_summary, as_text
from seqport.data.columns import NO_CHATS, Chats, ColumnRequest, Columns, is_by_place, listed
from seqport.data.converting import RowRequest
from seqport.data.formats import read_table
from seqport.data.reading import other_id
from seqport.data.sources import DAMAGE, Source, find_sources
from seqport.data.tables import Row, is_blank
from seqport.errors import UsageError
from seqport.metrics.base import FAILED, NO_ANSWER, NO_TEXT, UNREADABLE
from seqport.metrics.flaws import breaks_off
from seqport.reports.runs import Prediction, line_up

logger = logging.getLogger(__name__)

_PREDICTION_NAME = re.compile(
    r"(pred(s|icted|ictions?)?|generated|hypothesis|candidate)([ _-]?(summary|text))?"
    r"|(预测|預測|生成)(摘要|结果|結果)?",
    re.IGNORECASE,
)
# Such a column may hold a model's summaries, or may not.
_LOOKS_WRITTEN = re.compile(
    r"summar|tldr|predict|generat|hypothes|candidate|output|response|completion|摘要|总结|输出|生成|"
    r"(?<![a-z])(pred|llm|ai|ours|baseline|student|hyp|mistral|gemma|glm|gpt|chatgpt|claude|gemini|qwen|llama|deepseek|t5|bart|pegasus)"
    r"(?![a-z])|^(model|system)[ _-]?\w$",
    re.IGNORECASE,
)
_ABOUT_A_SUMMARY = re.compile(
    r"[\W_](ids?|len|length|tokens|words|count|score|date|time|lang|language)$", re.IGNORECASE
)
_REFERENCE_NAME = re.compile(r"(references?|targets?|gold)([ _-]?(summary|text))?|参考摘要", re.IGNORECASE)
_PLAIN_LINES = ["text"]  # The columns that the readers give to a file of one text a line.


def _check_unrivalled(chosen: Sequence[str], names: Sequence[str], source: str, flag: str) -> None:
    """Beside a column that is called a prediction, one with a usual name is the reference, and no rival."""
    is_called_one = all(_PREDICTION_NAME.fullmatch(name.strip()) for name in chosen)
    references = ColumnRequest().summaries_among([name for name in names if name not in chosen]) * is_called_one
    others = (name for name in names if name not in (*chosen, *references) and not _ABOUT_A_SUMMARY.search(name))
    # A column that is called the reference is seldom the one to score, whatever the others are called.
    is_called_a_reference = any(map(_REFERENCE_NAME.fullmatch, chosen))
    unlike_an_id = (name for name in others if not ColumnRequest().id_among([name]))
    if (rivals := [*chosen, *(name for name in unlike_an_id if is_called_a_reference or _LOOKS_WRITTEN.search(name))])[
        1:
    ]:
        raise UsageError(f"{source} has {listed(rivals)}, any of which may hold the summaries. Name one with `{flag}`.")


@dataclass(frozen=True)
class PairRequest(ColumnRequest):
    """The search for columns where documents are optional. It gives predictions as the `text`."""

    need_summaries: bool = False
    prediction: str | None = None
    need_predictions: bool = True
    need_references: bool = True
    is_csv: bool = False

    @property
    def names_by_place(self) -> bool:
        # Not for any file, or the plain lines beside a CSV file would be taken for a table.
        return self.is_csv and (is_by_place(self.prediction) or is_by_place(self.summary))

    def header_score(self, cells: Sequence[str]) -> int:
        return super().header_score(cells) + bool(self._predictions(cells)) + bool(self._summaries(cells))

    def choose(self, names: Sequence[str], source: str, chats: Chats = NO_CHATS) -> Columns:
        if list(names) == _PLAIN_LINES:
            if self.need_predictions and self.need_references:
                raise UsageError(f"{source} holds only predictions. Name a file of references after it.")
            return Columns(names[0], tuple(names), None)

        def unsettled(role: str, cure: str) -> UsageError:
            return UsageError(f"Cannot tell which column of {source} holds the {role}: {listed(names)}. {cure}.")

        predictions = self._predictions(names)
        summaries = self._summaries(names)
        if not (predictions or self.prediction or self.need_references):
            predictions = list(summaries)
        if self.need_predictions and len(predictions) != 1:
            raise unsettled("predictions", "Name one with `prediction_column`")
        if self.need_predictions and not (self.prediction or self.need_references):
            _check_unrivalled(predictions, names, source, "prediction_column")
        if self.need_references and not summaries:
            or_file = ", or give a file of references" if self.need_predictions else ""
            raise unsettled("references", f"Name one with `summary_column`{or_file}")
        # Only the references must have the named id column: a run's predictions call theirs "id".
        if self.need_references and self.id and self.id not in names:
            raise unsettled("ids", "Name one with `id_column`")
        return Columns("".join(predictions[:1]), summaries, self.id_among(names))

    def _predictions(self, names: Sequence[str]) -> list[str]:
        if self.prediction:
            return [name for name in names if name.strip().casefold() == self.prediction.casefold()]
        return [name for name in names if _PREDICTION_NAME.fullmatch(name.strip())]

    def _summaries(self, names: Sequence[str]) -> tuple[str, ...]:
        taken = self._predictions(names) if self.need_predictions else []
        return self.summaries_among([name for name in names if name and name not in taken])


@dataclass(frozen=True)
class SourceRequest(RowRequest):
    """The search for a source and the summary to check: a column of predictions if there is one."""

    def choose(self, names: Sequence[str], source: str, chats: Chats = NO_CHATS) -> Columns:
        predictions = [name for name in names if _PREDICTION_NAME.fullmatch(name.strip())]
        summary = self.summary or next(iter(predictions), None)
        columns = RowRequest(self.text, summary, self.id).choose(names, source, chats)
        if not self.summary:
            others = [name for name in names if name not in (columns.text, *columns.instructions)]
            _check_unrivalled(columns.summaries, others, source, "summary_column")
        # A summary is checked against its document, whatever was asked about that.
        is_exchange = columns.text in chats.answered and columns.text not in chats.long and bool(predictions)
        return replace(columns, unread=(), holds_answer=columns.holds_answer or is_exchange)


def read_summaries(
    predictions: str, references: Sequence[str], request: PairRequest, encoding: str | None, delimiter: str | None
) -> list[Prediction]:
    """Each file of references adds to every row. With none, the predictions' table holds them."""
    source, *others = find_sources(predictions)
    if others:
        raise UsageError(f"{predictions} matches several files. Give one file of predictions.")
    rows = _read_file(source, replace(request, need_references=not references), encoding, delimiter)
    for other in find_sources(references) if references else []:
        targets = _read_file(other, replace(request, need_predictions=False), encoding, delimiter)
        rows = without_blank_tail(rows, len(targets))
        matched = line_up(rows, without_blank_tail(targets, len(rows)), source.name, other.name)
        rows = [replace(a, references=a.references + b.references) for a, b in zip(rows, matched, strict=True)]
    return rows


def read_system(path: str, request: PairRequest, encoding: str | None, delimiter: str | None) -> list[Prediction]:
    """One system's summaries, with the references that stand beside them."""
    return _read_file(find_sources(path)[0], replace(request, need_references=False), encoding, delimiter, whole=True)


def _read_file(
    source: Source, request: PairRequest, encoding: str | None, delimiter: str | None, whole: bool = False
) -> list[Prediction]:
    request = replace(request, is_csv=source.suffix in (".csv", ".tsv", ".tab"))
    table = read_table(source, request, encoding, delimiter)
    rows = [row for row in table.rows if len(row.cells) < 2 or not is_blank(list(row.cells.values()))]
    if not rows:
        raise UsageError(f"There are no rows in {source.name}. Check that this is the right file.")
    if bad := next((row for row in rows if row.fault), None):
        raise UsageError(f"{source.name}, {table.unit} {bad.number}: {bad.fault}. Correct it there.")
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    columns = request.choose(names, source.name)
    if whole and not columns.id:
        columns = replace(columns, id=other_id(names, rows))
    if whole and columns.summaries and columns.text not in columns.summaries:
        request = replace(request, need_references=True)
    found = [f"{len(rows):,} rows"]
    if names != _PLAIN_LINES:
        found += [f"predictions from {columns.text!r}"] * request.need_predictions
        found += [f"references from {listed(columns.summaries)}"] * request.need_references
    logger.info("%s (%s): %s.", source.name, table.description, ", ".join(found))
    return [_convert(row, columns, request, f"{source.name}, {table.unit} {row.number}") for row in rows]


def _convert(row: Row, columns: Columns, request: PairRequest, place: str) -> Prediction:
    identifier = as_text(row.cells.get(columns.id)) if columns.id else ""
    text = as_summary(row.cells.get(columns.text)) if request.need_predictions else ""
    summaries = columns.summaries if request.need_references else ()
    found = (as_references(row.cells.get(name), request.summary_lists, name, place) for name in summaries)
    references = tuple(itertools.chain.from_iterable(found))
    if any(map(DAMAGE.search, (text, *references))):
        raise UsageError(f"{place} has characters that do not decode. Name the encoding with `encoding`.")
    skipped = reason if (reason := row.cells.get("skipped")) in (NO_TEXT, UNREADABLE, FAILED, NO_ANSWER) else ""
    is_cut = as_text(row.cells["hit_limit"]) == "true" if "hit_limit" in row.cells else bool(text) and breaks_off(text)
    return Prediction(identifier or None, text, references, is_cut, skipped=skipped)


def without_blank_tail(rows: list[Prediction], expected: int) -> list[Prediction]:
    """Blank lines at the end of a file count only as far as the other file has rows for them."""
    is_blank_tail = not any(row.text or row.references or row.id for row in rows[expected:])
    return rows[:expected] if is_blank_tail else rows
