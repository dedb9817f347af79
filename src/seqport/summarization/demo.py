"""What runs when no model and no data are given."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seqport import console, data
from seqport.metrics import ROUGE_TYPES, Prediction

_SAMPLE = Path(data.__file__).parent / "samples" / "english"
_INPUTS = ("model_name_or_path", "dataset_name", "train_file", "validation_file", "test_file")


def is_wanted(given: Mapping[str, Any]) -> bool:
    return not any(name in given for name in _INPUTS)


def settings() -> dict[str, Any]:
    return {
        "model_name_or_path": "google-t5/t5-small",
        **{f"{split}_file": str(_SAMPLE / f"{split}.jsonl") for split in ("train", "validation", "test")},
        "output_dir": str(_new_folder()),
        "max_target_length": 48,
        "learning_rate": 1e-3,
        "logging_steps": 4,
        "eval_on_start": True,
    }


def show(log_history: Sequence[Mapping[str, Any]], predictions: Sequence[Prediction]) -> None:
    evaluations = [row for row in log_history if "eval_rouge1" in row]
    if len(evaluations) > 1:
        print(f"\n{'On the model-written sample':30}", *(f"{name:>9}" for name in ROUGE_TYPES))
        for title, row in (("before tuning", evaluations[0]), ("after tuning", evaluations[-1])):
            print(f"  {title:28}", *(f"{row[f'eval_{name}']:9.1f}" for name in ROUGE_TYPES))
    for each in predictions[:3]:
        console.say(f"\n  summary:   {each.text}\n  reference: {each.references[0]}")


def _new_folder() -> Path:
    folder = Path("outputs") / time.strftime("demo-%Y%m%d-%H%M%S")
    while folder.exists():
        folder = folder.with_name(f"{folder.name}+")
    return folder
