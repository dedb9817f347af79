"""One split of a run, scored row by row beside the untuned model and the start of each document."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from seqport.data import Example
from seqport.data.examples import Mapped
from seqport.metrics import Interval, lead_sentences, mean_interval, paired_interval
from seqport.metrics.sentences import split_sentences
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
from seqport.reports.support import Support
from seqport.wording import counted

logger = logging.getLogger(__name__)


# A document without punctuation is one sentence, and ROUGE-L's cost grows with its length.
_LEAD_CHARACTERS = 2000
_EXAMPLES = 3
_SHOWN = ["loss", "samples", "hit_limit_share", "empty_predictions", "rouge_signature"]  # In places of their own.
_SHOWN += ["gen_len", "runtime", "samples_per_second", "steps_per_second", "faithfulness_signature"]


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

    @property
    def beats_the_model(self) -> bool:
        return verdict(self.gain("rougeL"), self.rows) == -1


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
        self.untuned = self._untuned(run, run.untuned[name])
        self.lead = self._lead(run) if self.scored and documents else None
        self.words = mean_words(rows[place].text for place in self.scored or range(len(rows))) if rows else None
        references = [text for row in rows for text in row.references]
        self.reference_words = mean_words(references) if references else None

        saved = run.results_of(name)
        saved_means = {key: saved[key] for key in ROUGE_LABELS if saved.get(key) is not None}
        self.means = {key: fmean(values) for key, values in self.scores.items()} or saved_means
        self.signature = run.rouge.signature(use_stemmer=True) if self.scores else saved.get("rouge_signature")
        self.size = len(rows) or saved.get("samples")
        self.loss = run.result(f"{name}_loss")
        self.hit_limit_share = fmean(row.hit_limit for row in rows) if rows else saved.get("hit_limit_share")
        self.empty = count_empty(rows) if rows else saved.get("empty_predictions")
        sources = Mapped(lambda document: document.text, self.documents)
        is_all_text = sources and not run.settings.get("image_column")  # The numbers of a chart would look invented.
        self.support = Support(rows, sources, saved.get("faithfulness_signature")) if is_all_text else None
        shown = [*ROUGE_LABELS, *_SHOWN, *["faithfulness"] * bool(self.support and self.support.scores)]
        self.other_metrics = {key: value for key, value in saved.items() if key not in shown}

    def examples(self) -> dict[str, Sequence[tuple[int, float | None]]]:
        """The places and ROUGE-L of the best and the worst rows, never one twice; without references, the first."""
        if not self.scored:
            return {"first": [(place, None) for place in range(min(_EXAMPLES, len(self.rows)))]}
        ranked = sorted(zip(self.scored, self.scores["rougeL"], strict=True), key=lambda pair: -pair[1])
        best = ranked[: min(_EXAMPLES, math.ceil(len(ranked) / 2))]
        return {"best": best, "worst": ranked[len(best) :][::-1][:_EXAMPLES]}

    def _lead(self, run: Run) -> Baseline:
        count = median_low(_sentence_count(self.rows[place].references[0]) for place in self.scored)
        starts = {place: self.documents[place].text[:_LEAD_CHARACTERS] for place in self.scored}
        leads = [replace(self.rows[place], text=lead_sentences(start, count)) for place, start in starts.items()]
        title = "Baseline: first sentence" if count == 1 else f"Baseline: first {count} sentences"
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


_NOTABLE_HIT_LIMIT_SHARE = 0.1


def findings(run: Run, splits: Sequence[Split]) -> Iterator[str]:
    if (step := run.results.get("aborted_at_step")) is not None:
        yield f"Training was ended early, at step {step:,}."
    if broken := [step for step, loss in run.curve("loss").items() if not math.isfinite(loss)]:
        yield (
            f"The training loss was not finite at {counted(len(broken), 'logged step')}, first at step "
            f"{broken[0]:,}. Lower --learning_rate{', or leave out --fp16' if run.settings.get('fp16') else ''}."
        )
    yield from _earlier_step(run, next((split for split in splits if split.title == SPLIT_TITLES["eval"]), None))
    for split in splits:
        yield from (f"{split.title}: {finding}" for finding in _of_split(split))


def _of_split(split: Split) -> Iterator[str]:
    if (split.hit_limit_share or 0) >= _NOTABLE_HIT_LIMIT_SHARE:
        yield f"{split.hit_limit_share:.1%} of the summaries were cut off at the length limit. {_length_advice(split)}"
    if split.empty:
        yield f"{split.empty:,} of the summaries came out empty."
    if split.lead and split.lead.beats_the_model:
        yield "copying the start of each document gets a higher ROUGE-L than the model."
    if split.untuned and split.untuned.beats_the_model:
        yield "the untuned model gets a higher ROUGE-L. Check the warnings, and try a lower --learning_rate."


def _length_advice(split: Split) -> str:
    if split.words is None or split.reference_words is None:
        return "--whole_sentences drops what is left of their last sentence."
    if split.words < split.reference_words:
        return "They are shorter than the references, so raise --generation_max_length."
    return "They are already as long as the references or longer, so the model has yet to learn where to stop."


def _earlier_step(run: Run, validation: Split | None) -> Iterator[str]:
    if run.settings.get("load_best_model_at_end") or run.settings.get("last_evaluated_with"):
        return
    watched = (run.settings.get("metric_for_best_model") or "").removeprefix("eval_")
    name = watched or ("rougeL" if run.curve("eval_rougeL") else "loss")
    sign = 1 if (run.settings.get("greater_is_better") if watched else name != "loss") else -1
    curve = {step: value for step, value in run.curve(f"eval_{name}").items() if math.isfinite(value)}
    if (last := curve.get(run.last_step)) is None:
        return
    best = max(curve, key=lambda step: (sign * curve[step], step))
    if f"{curve[best]:.2f}" == f"{last:.2f}":
        return
    label = ROUGE_LABELS.get(name, name)
    found = f"Validation {label} was better at step {best:,}: {curve[best]:.2f}, against {last:.2f}"
    if not (validation and len(validation.scores.get(name, ())) >= FEWEST_ROWS):
        yield f"{found} at the end."
    elif curve[best] <= mean_interval(validation.scores[name]).high:
        yield f"{found} at the end. That lies inside the final score's 95% interval."
    elif best:
        yield f"{found} at the end. --load_best_model_at_end with --metric_for_best_model {name} keeps the best."
    else:
        yield f"{found} at the end, so training did harm."
