"""Summarizing any number of rows in the memory of a few, in their order."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from seqport.data import Example
from seqport.data.inspection import cut_warning
from seqport.inference import Summarizer
from seqport.summarization import summaries

logger = logging.getLogger(__name__)

BATCHES_IN_A_STRETCH = 8  # rows are sorted by length within a stretch
Rows = list[dict[str, Any]]


class Stream:
    def __init__(self, summarizer: Summarizer, judge: Any, candidates: int) -> None:
        """With a judge, each row gets the best supported of so many candidates, and its score."""
        self._summarizer = summarizer
        self._judge = judge
        self._candidates = candidates
        self._lengths = array("q")
        self._limit: int | None = None  # once a document has been cut
        summarizer.warns_of_cuts = False

    @property
    def identity(self) -> list[Any]:
        return [self._summarizer.fingerprint(), self._judge and self._judge.identity, self._candidates]

    def stretches(
        self, examples: Sequence[Example], done: int = 0, quiet: bool = False
    ) -> Iterator[tuple[Rows, list[Example]]]:
        size = BATCHES_IN_A_STRETCH * self._summarizer.batch_size
        with tqdm(
            desc="Summarizing", total=len(examples), initial=done, unit=" rows", delay=2, disable=quiet or None
        ) as bar:
            for first in range(done, len(examples), size):
                stretch = list(examples[first : first + size])
                yield self._rows(stretch), stretch
                bar.update(len(stretch))

    def warn_of_cuts(self) -> None:
        if self._limit is not None:
            way = self._summarizer.reading.long_documents
            logger.warning("%s", cut_warning("the documents", np.asarray(self._lengths), self._limit, way))

    def _rows(self, examples: Sequence[Example]) -> Rows:
        if self._judge is None:
            rows = summaries.prediction_rows(self._summarizer.summarize(examples), examples)
        else:
            from seqport.faithfulness.reranking import best_supported

            candidates = self._summarizer.candidates(examples, self._candidates)
            best, scores = best_supported(self._judge, candidates, [example.text for example in examples])
            rows = summaries.with_faithfulness(summaries.prediction_rows(best, examples), scores)
        self._lengths.extend(row["source_tokens"] for row in rows)
        self._limit = next(
            (row["read_tokens"] for row in rows if row["read_tokens"] < row["source_tokens"]), self._limit
        )
        return rows
