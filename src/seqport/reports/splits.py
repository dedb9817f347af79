"""One split of a run, scored row by row beside the baseline that needs no model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Split:
    title: str
    rows: Sequence[Prediction]
    documents: Sequence[Example]  # Those of `rows`, or empty if they are not known.
    scored: Sequence[int]  # The places of the rows that have references, which the row scores follow.
    scores: RowScores
    lead_count: int
    lead_scores: RowScores
    means: dict[str, float]
    signature: str | None
    size: int | None
    loss: float | None
    hit_limit_share: float | None
    empty: int | None

    def examples(self) -> dict[str, Sequence[tuple[int, float | None]]]:
        """The places and ROUGE-L of the best and the worst rows, never one twice; without references, the first."""
        if not self.scored:
            return {"first": [(place, None) for place in range(min(_EXAMPLES, len(self.rows)))]}
        ranked = sorted(zip(self.scored, self.scores["rougeL"], strict=True), key=lambda pair: -pair[1])
        best = ranked[: min(_EXAMPLES, math.ceil(len(ranked) / 2))]
        return {"best": best, "worst": ranked[len(best) :][::-1][:_EXAMPLES]}


def score_split(run: Run, name: str, documents: Sequence[Example]) -> Split | None:
    """None if the run did nothing with this split. Without predictions, its results file speaks."""
    rows = run.predictions.get(name, [])
    if not (rows or any(key.startswith(f"{name}_") for key in run.results)):
        return None
    if rows and documents and [row.id for row in rows] != [str(document.id) for document in documents]:
        logger.warning("The %s predictions in %s are of other rows, so they get no baseline.", name, run.folder)
        documents = []
    scored = [place for place, row in enumerate(rows) if row.references]
    scores = score_rows(run.rouge, [rows[place] for place in scored]) if scored else {}
    lead_count = 0
    lead_scores = {}
    if scored and documents:
        lead_count = median_low(len(list(split_sentences(rows[place].references[0]))) or 1 for place in scored)
        leads = [
            replace(rows[place], text=lead_sentences(documents[place].text[:_LEAD_CHARACTERS], lead_count))
            for place in scored
        ]
        lead_scores = score_rows(run.rouge, leads)
    saved = {key.removeprefix(f"{name}_"): value for key, value in run.results.items() if key.startswith(f"{name}_")}
    saved_means = {key: saved[key] for key in ROUGE_LABELS if saved.get(key) is not None}
    return Split(
        title=SPLIT_TITLES[name],
        rows=rows,
        documents=documents if rows else [],
        scored=scored,
        scores=scores,
        lead_count=lead_count,
        lead_scores=lead_scores,
        means={key: fmean(values) for key, values in scores.items()} or saved_means,
        signature=run.rouge.signature(use_stemmer=True) if scores else saved.get("rouge_signature"),
        size=len(rows) or saved.get("samples"),
        loss=run.result(f"{name}_loss"),
        hit_limit_share=fmean(row.hit_limit for row in rows) if rows else saved.get("hit_limit_share"),
        empty=count_empty(rows) if rows else saved.get("empty_predictions"),
    )
