"""A run's files of predictions, growing as the summaries come."""

from typing import Any

import numpy as np

from seqport import files
from seqport.inference.results import as_summaries, with_reading
from seqport.runs import RunFolder
from seqport.summarization import summaries


class PredictionWriter:
    """A callback. `Job.record` writes the files once more at the end, with any judge's scores."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_summaries(self, *_: Any, prefix: str, dataset: Any, first: int, ids: np.ndarray, **details: Any) -> None:
        if not (self._folder.ranks.is_first and hasattr(dataset, "examples")):
            return
        written = as_summaries(ids, details["processing_class"], details["model"].generation_config)
        rows = summaries.prediction_rows(
            with_reading(written, dataset, first), dataset.examples[first : first + len(ids)]
        )
        for name, text in files_of(prefix, rows).items():
            with (
                files.writing(self._folder.path, name),
                (self._folder.path / name).open("ab" if first else "wb") as file,
            ):
                file.write(text.encode(errors="backslashreplace"))


def files_of(split: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    texts = {predictions_file(split): summaries.as_json_lines(rows)}
    return texts | ({"generated_predictions.txt": summaries.as_lines(rows)} if split == "predict" else {})


def predictions_file(split: str) -> str:
    return "predictions.jsonl" if split == "predict" else f"{split}_predictions.jsonl"
