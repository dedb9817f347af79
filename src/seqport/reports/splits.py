"""One split of a run, scored row by row beside the untuned model and the start of each document."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from seqport.data import Example
from seqport.data.examples import Mapped
from seqport.metrics import Interval, lead_sentences, paired_interval
from seqport.metrics.sentences import split_sentences
from seqport.reports.language import tr
from seqport.reports.runs import (
    FEWEST_ROWS,
    ROUGE_LABELS,
    SPLIT_TITLES,
    Prediction,
    RowScores,
    Run,
    count_empty,
    mean_words,
    score_rows,
    verdict,
)
from seqport.reports.support import Support, flaws_of, problems_of

logger = logging.getLogger(__name__)


# A document without punctuation is one sentence, and ROUGE-L's cost grows with its length.
_LEAD_CHARACTERS = 2000
_EXAMPLES = 3
_SHOWN = ["loss", "samples", "hit_limit_share", "empty_predictions", "rouge_signature"]  # In places of their own.
_SHOWN += ["gen_len", "runtime", "samples_per_second", "steps_per_second", "faithfulness_signature", "skipped_rows"]
_SHOWN += ["teacher", "model_written_labels", "corrected_labels", "labels_left_out", "teacher_seconds_a_row"]
_SHOWN += ["teacher_megabytes", "megabytes"]


@dataclass(frozen=True)
class Baseline:
    title: str
    scores: RowScores
    model_scores: RowScores  # On the same rows.

    @property
    def rows(self) -> int:
        return len(self.scores["rougeL"])

    def gain(self, name: str) -> Interval:
        return paired_interval(self.scores[name], self.model_scores[name])

    @functools.cached_property
    def outcome(self) -> int | None:
        """By ROUGE-L: 1 if the model is clearly better, -1 if worse, 0 if neither, and None on too few rows."""
        return None if self.rows < FEWEST_ROWS else verdict(self.gain("rougeL"), self.rows)


class Split:
    """Without predictions, its results file speaks."""

    def __init__(self, run: Run, name: str, documents: Sequence[Example]) -> None:
        self.name = name
        self.rows = rows = run.predictions.get(name, [])
        if rows and documents and [row.id for row in rows] != [str(document.id) for document in documents]:
            logger.warning("The %s predictions in %s are of other rows, so they get no baseline.", name, run.folder)
            documents = []
        self.documents = documents if rows else []
        self.scored = [place for place, row in enumerate(rows) if row.can_be_scored]  # The row scores follow these.
        self.scores = score_rows(run.rouge, [rows[place] for place in self.scored]) if self.scored else {}
        self.untuned = self._untuned(run, run.untuned[name])
        self.lead = self._lead(run) if self.scored and documents else None
        written = [rows[place] for place in self.scored] or [row for row in rows if not row.skipped]
        self.words = mean_words(row.text for row in written) if written else None
        references = [text for row in rows for text in row.references]
        self.reference_words = mean_words(references) if references else None

        self.limit = run.limit
        self.is_agreement = bool(run.result(f"{name}_model_written_labels"))  # Some references are a teacher's.
        self.title = tr(SPLIT_TITLES[name]) + tr(" (agreement with the teacher)") * self.is_agreement

        saved = run.results_of(name)
        saved_means = {key: saved[key] for key in ROUGE_LABELS if saved.get(key) is not None}
        self.means = {key: fmean(values) for key, values in self.scores.items()} or saved_means
        self.signature = run.rouge.signature(use_stemmer=True) if self.scores else saved.get("rouge_signature")
        self.size = len(rows) or saved.get("samples")
        self.loss = run.result(f"{name}_loss")
        cuts = [row.hit_limit for row in rows if not row.skipped]
        self.hit_limit_share = fmean(cuts) if cuts else saved.get("hit_limit_share")
        self.empty = count_empty(rows) if rows else saved.get("empty_predictions")
        sources = Mapped(lambda document: document.text, self.documents)
        is_all_text = sources and not run.settings.get("image_column")  # The numbers of a chart would look invented.
        self.support = Support(rows, sources, saved.get("faithfulness_signature")) if is_all_text else None
        shown = [*ROUGE_LABELS, *_SHOWN, *["faithfulness"] * bool(self.support and self.support.scores)]
        self.other_metrics = {key: value for key, value in saved.items() if key not in shown}

    def problems(self) -> list[str]:
        """Without the documents, a copy cannot be told."""
        if self.support:
            return list(self.support.problems())
        if not self.rows:
            return [tr("{:,} of the summaries came out empty.", self.empty)] if self.empty else []
        return list(problems_of(self.rows, flaws_of(self.rows, [""] * len(self.rows))))

    def examples(self) -> dict[str, Sequence[tuple[int, float | None]]]:
        """The places and ROUGE-L of the best and the worst rows, never one twice; without references, the first."""
        if not self.scored:
            return {"first summaries": [(place, None) for place in range(min(_EXAMPLES, len(self.rows)))]}
        ranked = sorted(zip(self.scored, self.scores["rougeL"], strict=True), key=lambda pair: -pair[1])
        best = ranked[: min(_EXAMPLES, math.ceil(len(ranked) / 2))]
        return {"best summaries": best, "worst summaries": ranked[len(best) :][::-1][:_EXAMPLES]}

    def _lead(self, run: Run) -> Baseline:
        count = median_low(_sentence_count(self.rows[place].references[0]) for place in self.scored)
        starts = {place: self.documents[place].text[:_LEAD_CHARACTERS] for place in self.scored}
        leads = [replace(self.rows[place], text=lead_sentences(start, count)) for place, start in starts.items()]
        title = tr("Baseline: first sentence") if count == 1 else tr("Baseline: first {} sentences", count)
        return Baseline(title, score_rows(run.rouge, leads), self.scores)

    def _untuned(self, run: Run, sample: Sequence[Prediction]) -> Baseline | None:
        """None also if the split has since been summarized again, on other rows."""
        order = {(place, self.rows[place].id, self.rows[place].references): n for n, place in enumerate(self.scored)}
        found = [order.get((row.place or 0, row.id, row.references)) for row in sample]
        if not sample or None in found:
            return None
        tuned = {name: [scores[n] for n in found if n is not None] for name, scores in self.scores.items()}
        return Baseline("Untuned", score_rows(run.rouge, sample), tuned)


def _sentence_count(text: str) -> int:
    return len(list(split_sentences(text))) or 1
