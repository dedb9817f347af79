"""A run's output folder, read back. Any of its files may be absent."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport.errors import UsageError
from seqport.files import parse_json, read_json
from seqport.metrics import Rouge
from seqport.reports.predictions import Prediction
from seqport.runs.folder import LOSS_CURVE, WARNINGS

SPLIT_TITLES = {"eval": "Validation set", "predict": "Test set"}

_PREDICTION_FILES = {"eval": "eval_predictions.jsonl", "predict": "predictions.jsonl"}
_SECRET_SETTINGS = ("token", "hub_token")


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

    @classmethod
    def load(cls, folder: Path) -> "Run":
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give the output folder of a run.")
        settings = read_json(folder / "run_settings.json", missing_ok=True)
        results: dict[str, Any] = {}
        for phase in ("all", "train", "eval", "predict"):
            results |= read_json(folder / f"{phase}_results.json", missing_ok=True)
        history = read_json(folder / "trainer_state.json", missing_ok=True).get("log_history", [])
        splits = {split: _read_predictions(folder / name) for split, name in _PREDICTION_FILES.items()}
        if not (settings or results or history or any(splits.values())):
            raise UsageError(
                f"{folder} is not a run: it has no run_settings.json, trainer_state.json, results or "
                "predictions. Give the output folder of a run."
            )
        shareable = {name: value for name, value in settings.items() if name not in _SECRET_SETTINGS}
        untuned = {split: _read_predictions(folder / f"untuned_{name}") for split, name in _PREDICTION_FILES.items()}
        warnings = read_json(folder / WARNINGS, missing_ok=True).get("warnings", [])
        curves = read_json(folder / LOSS_CURVE, missing_ok=True)
        curves = {name: {step: _number(value) for step, value in points} for name, points in curves.items()}
        predictions = {name: rows for name, rows in splits.items() if rows}
        return cls(folder, shareable, results, history, predictions, untuned, warnings, curves)

    @property
    def rouge(self) -> Rouge:
        return Rouge(self.settings.get("rouge_chinese_tokens") or "char")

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
            references = tuple(row.get("references") or ())
            details = (references, bool(row.get("hit_limit")), row.get("place"))
            judged = (row.get("faithfulness"), row.get("sentences") or ())
            rows.append(Prediction(str(row["id"]), row["prediction"], *details, *judged))
    return rows
