"""A run's output folder, read back, and how its predictions are scored. Any of its files may be absent."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from seqport.errors import UsageError
from seqport.files import parse_json, read_json
from seqport.metrics import Interval, Prediction, Rouge
from seqport.metrics.flaws import words_of
from seqport.metrics.length import Limit
from seqport.redaction import SECRETS
from seqport.runs import contents

ROUGE_LABELS = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "ROUGE-Lsum"}
FEWEST_ROWS = 10  # A bootstrap of fewer is far too sure of itself: that of one row has no width.

RowScores = dict[str, list[float]]


def score_rows(rouge: Rouge, rows: Sequence[Prediction], use_stemmer: bool = True) -> RowScores:
    """Each row's scores times 100, as the results files give them."""
    texts = [row.text for row in rows]
    references = [row.references for row in rows]
    scores = rouge.compute(predictions=texts, references=references, use_stemmer=use_stemmer, use_aggregator=False)
    return {name: [100 * value for value in values] for name, values in scores.items()}


def mean_words(texts: Iterable[str]) -> float:
    return fmean(len(words_of(text)) for text in texts)


def verdict(gap: Interval, rows: int) -> int | None:
    """1 if the second is clearly higher, -1 if the first is, 0 if neither, and None if the rows are too few to tell."""
    if gap.low <= 0 <= gap.high:
        return 0
    return None if rows < FEWEST_ROWS else 1 if gap.low > 0 else -1


def count_empty(rows: Sequence[Prediction]) -> int:
    return sum(not (row.skipped or words_of(row.text)) for row in rows)


def line_up(
    first: Sequence[Prediction], second: Sequence[Prediction], first_name: str, second_name: str
) -> Sequence[Prediction]:
    """The rows of `second` in the order of `first`: by id where both have ids, else as they stand."""
    if len(first) != len(second):
        raise UsageError(
            f"{first_name} has {len(first):,} rows but {second_name} has {len(second):,}. "
            "Both must cover the same rows."
        )
    pairs = zip(first, second, strict=True)
    if all(a.id == b.id or a.id is None or b.id is None for a, b in pairs):
        return second
    by_id = {row.id: row for row in second}
    for row in first:
        if row.id not in by_id:
            raise UsageError(
                f"{first_name} has the id {row.id!r} and {second_name} does not. Both must cover the same rows."
            )
    if len({row.id for row in first}) < len(first):
        raise UsageError(
            f"{first_name} and {second_name} repeat ids and are not in the same order, so their rows "
            "cannot be matched. Give each row an id of its own."
        )
    return [by_id[row.id] for row in first]


SPLIT_TITLES = {"eval": "Validation set", "predict": "Test set"}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: dict[str, Any]
    results: dict[str, Any]
    history: list[dict[str, Any]]
    predictions: dict[str, list[Prediction]]  # By split, for the splits that have any.
    untuned: dict[str, list[Prediction]]  # Likewise: the starting model's, of a sample.
    warnings: list[str]
    train_curves: dict[str, dict[int, float]]  # The loss and an objective's metrics, however seldom they were logged.
    unfinished: list[Path]  # Files of predictions that lack rows. They are not among `predictions`.
    teacher: Sequence[Prediction] = ()  # Its summaries of the validation rows.

    @classmethod
    def load(cls, folder: Path) -> "Run":
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give the output folder of a run.")
        record = contents.record_of(folder)
        present = set(record.names()) if record.path.exists() else {path.name for path in folder.iterdir()}
        named = {split: contents.predictions_file(split) for split in SPLIT_TITLES}
        unfinished = [folder / name for name in named.values() if name in present and record.is_growing(name)]

        def values(name: str) -> dict[str, Any]:
            return read_json(folder / name) if name in present else {}

        def rows(name: str) -> list[Prediction]:
            return _read_predictions(folder / name) if name in present and folder / name not in unfinished else []

        settings = values("run_settings.json")
        results: dict[str, Any] = {}
        for phase in ("all", "train", "eval", "predict"):
            results |= values(f"{phase}_results.json")
        history = values("trainer_state.json").get("log_history", [])
        predictions = {split: found for split, name in named.items() if (found := rows(name))}
        if not (settings or results or history or predictions or unfinished):
            raise UsageError(
                f"{folder} is not a run: it has no run_settings.json, trainer_state.json, results or "
                "predictions. Give the output folder of a run."
            )
        shareable = {name: value for name, value in settings.items() if name not in SECRETS}
        untuned = {split: rows(f"untuned_{name}") for split, name in named.items()}
        warnings = values(contents.WARNINGS).get("warnings", [])
        curves = {
            name: {step: _number(x) for step, x in points} for name, points in values(contents.LOSS_CURVE).items()
        }
        teacher = rows(contents.OF_THE_TEACHER)
        return cls(folder, shareable, results, history, predictions, untuned, warnings, curves, unfinished, teacher)

    @property
    def rouge(self) -> Rouge:
        return Rouge(self.settings.get("rouge_chinese_tokens") or "char")

    @property
    def limit(self) -> Limit:
        settings = self.settings | self.settings.get("last_evaluated_with", {})
        return Limit(settings.get("max_words") or 0, settings.get("sentences") or 0)

    @property
    def last_step(self) -> int:
        return max((row["step"] for row in self.history), default=0)

    def curve(self, key: str) -> dict[int, float]:
        """A logged value by step, with NaN for null."""
        return {row["step"]: _number(row[key]) for row in self.history if key in row}

    @property
    def loss_curve(self) -> dict[int, float]:
        """The log's, unless the trainer's own has more points."""
        return max(self.curve("loss"), self.train_curves.get("loss", {}), key=len)

    def results_of(self, split: str) -> dict[str, Any]:
        return {key.removeprefix(f"{split}_"): x for key, x in self.results.items() if key.startswith(f"{split}_")}

    def result(self, key: str) -> float | None:
        """A final value: None if the run has no such key, NaN for null."""
        return _number(self.results[key]) if key in self.results else None


def show_setting(value: Any) -> str:
    """JSON's spelling shows a prefix's trailing space, and tells null from "None"."""
    return json.dumps(value, ensure_ascii=False)


def _number(value: float | None) -> float:
    return math.nan if value is None else float(value)


def _read_predictions(path: Path) -> list[Prediction]:
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], 1):
        if line.strip():
            place = f"{path}, line {number}"
            row = parse_json(line, place)
            if "id" not in row or not isinstance(row.get("prediction"), str):
                raise UsageError(f"{place} lacks an id or a prediction. Copy the file again, or repeat the run.")
            rows.append(Prediction.from_row(row))
    return rows
