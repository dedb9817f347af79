"""A run's files of predictions, growing as the summaries come."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqport.inference.results import as_summaries, with_reading
from seqport.runs import RunFolder, contents
from seqport.summarization import summaries


class PredictionWriter:
    """A callback. `Job.record` writes the files once more at the end, with any judge's scores."""

    def __init__(self, folder: RunFolder, before_writing: Callable[[], None]) -> None:
        self._folder = folder
        self._before_writing = before_writing

    def on_summaries(self, *_: Any, prefix: str, dataset: Any, first: int, ids: np.ndarray, **details: Any) -> None:
        if not (self._folder.ranks.is_first and hasattr(dataset, "examples")):
            return
        self._before_writing()
        written = as_summaries(ids, details["processing_class"], details["model"].generation_config)
        end = first + len(ids)
        rows = summaries.prediction_rows(with_reading(written, dataset, first), dataset.examples[first:end])
        for name, text in files_of(prefix, rows).items():
            self._folder.append(name, text, is_first=first == 0, is_last=end == len(dataset))


def files_of(split: str, rows: list[dict[str, Any]]) -> dict[str, str]:
    formats = (summaries.as_json_lines, summaries.as_lines)
    return {name: as_text(rows) for name, as_text in zip(contents.summary_files(split), formats, strict=False)}
