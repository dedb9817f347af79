"""One split of a run, scored row by row beside the baseline that needs no model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median_low

from seqport.data import Example
from seqport.metrics import lead_sentences
from seqport.metrics.sentences import split_sentences
from seqport.reports.predictions import ROUGE_LABELS, Prediction, RowScores, count_empty, score_rows
from seqport.reports.runs import SPLIT_TITLES, Run

logger = logging.getLogger(__name__)

# A document without punctuation is one sentence, and ROUGE-L's cost grows with its length.
_LEAD_CHARACTERS = 2000
_EXAMPLES = 3


class Split:
    """Without predictions, its results file speaks."""

    def __init__(self, run: Run, name: str, documents: Sequence[Example]) -> None:
        self.title = SPLIT_TITLES[name]
        self.rows = rows = run.predictions.get(name, [])
        if rows and documents and [row.id for row in rows] != [str(document.id) for document in documents]:
            logger.warning("The %s predictions in %s are of other rows, so they get no baseline.", name, run.folder)
            documents = []
        self.documents = documents if rows else []
        self.scored = [place for place, row in enumerate(rows) if row.references]  # The row scores follow these.
        self.scores = score_rows(run.rouge, [rows[place] for place in self.scored]) if self.scored else {}
        self.lead_scores: RowScores = {}
        if self.scored and documents:
            self.lead_count = median_low(_sentence_count(rows[place].references[0]) for place in self.scored)
            self.lead_scores = score_rows(run.rouge, [self._lead(place) for place in self.scored])

        saved = run.results_of(name)
        saved_means = {key: saved[key] for key in ROUGE_LABELS if saved.get(key) is not None}
        self.means = {key: fmean(values) for key, values in self.scores.items()} or saved_means
        self.signature = run.rouge.signature(use_stemmer=True) if self.scores else saved.get("rouge_signature")
        self.size = len(rows) or saved.get("samples")
        self.loss = run.result(f"{name}_loss")
        self.hit_limit_share = fmean(row.hit_limit for row in rows) if rows else saved.get("hit_limit_share")
        self.empty = count_empty(rows) if rows else saved.get("empty_predictions")

    def examples(self) -> dict[str, Sequence[tuple[int, float | None]]]:
        """The places and ROUGE-L of the best and the worst rows, never one twice; without references, the first."""
        if not self.scored:
            return {"first": [(place, None) for place in range(min(_EXAMPLES, len(self.rows)))]}
        ranked = sorted(zip(self.scored, self.scores["rougeL"], strict=True), key=lambda pair: -pair[1])
        best = ranked[: min(_EXAMPLES, math.ceil(len(ranked) / 2))]
        return {"best": best, "worst": ranked[len(best) :][::-1][:_EXAMPLES]}

    def _lead(self, place: int) -> Prediction:
        start = self.documents[place].text[:_LEAD_CHARACTERS]
        return replace(self.rows[place], text=lead_sentences(start, self.lead_count))


def _sentence_count(text: str) -> int:
    return len(list(split_sentences(text))) or 1
