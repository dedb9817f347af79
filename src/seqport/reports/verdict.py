"""What a run's figures come to, in plain words."""

import math
from collections.abc import Iterator, Sequence

from seqport.metrics import mean_interval
from seqport.reports.language import tr
from seqport.reports.runs import FEWEST_ROWS, ROUGE_LABELS, Run
from seqport.reports.splits import Baseline, Split
from seqport.reports.support import FACTS_UNCHECKED, doubts, facts_of, faithfulness_of, kept_to
from seqport.reports.teacher import origin_of_labels

ENOUGH_ROWS = 100  # On so many, a fault that one summary in twenty has is all but sure to show.
_NOTABLE_HIT_LIMIT_SHARE = 0.1


class Verdict:
    def __init__(self, run: Run, splits: Sequence[Split]) -> None:
        self._splits = [split for split in splits if split.rows]
        self._rows = max((len(split.scored) for split in splits), default=0)
        self._labels = list(origin_of_labels(run))
        self._problems = list(_problems(run, splits))
        self._judged = [split for split in splits if faithfulness_of(split.rows)]

    @property
    def headline(self) -> str:
        outcomes = {split.untuned.outcome for split in self._splits if split.untuned}
        if not self._rows:
            gain = "No summary was scored against a reference, so there is no telling how good this model is."
        elif -1 in outcomes:
            gain = "Tuning made the model worse."
        elif 1 in outcomes and self._rows < ENOUGH_ROWS:
            gain = "Tuning raised ROUGE, but on too few rows to rely on."
        elif 1 in outcomes:
            gain = "Tuning raised ROUGE."
        elif self._rows < ENOUGH_ROWS:
            gain = "There are too few rows to tell how good this model is."
        else:
            gain = "Tuning made no clear difference." if outcomes else "The model was not compared with an untuned one."
        if self._rows and all(split.is_agreement for split in self._splits if split.scored):
            change = "lowered" if -1 in outcomes else "raised" if 1 in outcomes else "did not clearly change"
            gain = tr("Tuning {} agreement with the teacher.", tr(change))
            gain = gain if outcomes else "Scores are agreement with the teacher."
        wrong = ["Some things look wrong."] * bool(self._problems)
        facts = "A judge checked the facts." if self._judged else "Facts were not checked."
        return tr(" ").join(map(tr, [gain, *wrong, facts]))

    def answers(self) -> dict[str, list[str]]:
        nothing_wrong = "Nothing that can be seen without reading." if self._splits else "No summaries were looked at."
        lengths = [_about(split, kept_to(split.limit, split.rows)) for split in self._splits if split.limit]
        return {
            **({"Who wrote the labels?": self._labels} if self._labels else {}),
            "What improved": list(self._gains()) or [tr("There is nothing to compare the model with.")],
            "What looks wrong": self._problems or [tr(nothing_wrong)],
            **({"Did the lengths meet the limit?": lengths} if lengths else {}),
            "Are there enough rows?": [self._enough_rows()],
            "Were facts checked?": [_about(x, facts_of(x.rows)) for x in self._judged] or [tr(FACTS_UNCHECKED)],
        }

    def _gains(self) -> Iterator[str]:
        for split in self._splits:
            rivals = {"the untuned model": split.untuned, "the start of each document": split.lead}
            yield from (_about(split, _against(tr(name), rival)) for name, rival in rivals.items() if rival)

    def _enough_rows(self) -> str:
        no = "No: too few rows to tell how it does on other documents. Score {} or more, not {:row} with a reference."
        yes = "Yes: {:row} with a reference can show a clear difference."
        return tr(yes, self._rows) if self._rows >= ENOUGH_ROWS else tr(no, ENOUGH_ROWS, self._rows)


def _about(split: Split, finding: str) -> str:
    return split.title + tr(": ") + finding


def _against(name: str, rival: Baseline) -> str:
    gain = rival.gain("rougeL").mean
    return {
        1: tr("ROUGE-L is clearly higher than that of {}, by {:.1f} points.", name, gain),
        0: tr("ROUGE-L is not clearly different from that of {} ({:+.1f} points).", name, gain),
        -1: tr("ROUGE-L is clearly lower than that of {}, by {:.1f} points.", name, -gain),
        None: tr("{:row} cannot tell the model from {}.", rival.rows, name),
    }[rival.outcome]


def _problems(run: Run, splits: Sequence[Split]) -> Iterator[str]:
    if (step := run.results.get("aborted_at_step")) is not None:
        yield tr("Training was ended early, at step {:,}.", step)
    if broken := [step for step, loss in run.curve("loss").items() if not math.isfinite(loss)]:
        cure = "Lower --learning_rate, or leave out --fp16." if run.settings.get("fp16") else "Lower --learning_rate."
        found = "The training loss was not finite at {:logged step}, first at step {:,}. {}"
        yield tr(found, len(broken), broken[0], tr(cure))
    yield from _earlier_step(run, next((split for split in splits if split.name == "eval"), None))
    for split in splits:
        yield from (_about(split, finding) for finding in _of_split(split))


def _of_split(split: Split) -> Iterator[str]:
    yield from split.problems()
    if (share := split.hit_limit_share or 0) >= _NOTABLE_HIT_LIMIT_SHARE:
        yield tr("{:.1%} of the summaries were cut off at the length limit. {}", share, tr(_length_advice(split)))
    if doubted := sum(bool(doubts(row)) for row in split.rows):
        yield tr("the judge doubts a sentence in {:,} of the summaries.", doubted)
    if split.lead and split.lead.outcome == -1:
        yield tr("copying the start of each document gets a higher ROUGE-L than the model.")
    if split.untuned and split.untuned.outcome == -1:
        yield tr("the untuned model gets a higher ROUGE-L. Check the warnings, and try a lower --learning_rate.")


def _length_advice(split: Split) -> str:
    if split.limit:
        return "The model wrote no whole sentence that fits. Give it more room, or train it with --teach_length."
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
    label = ROUGE_LABELS.get(name) or tr(name)
    found = tr(
        "Validation {} was better at step {:,}: {:.2f}, against {:.2f} at the end", label, best, curve[best], last
    )
    if not (validation and len(validation.scores.get(name, ())) >= FEWEST_ROWS):
        yield found + tr(".")
    elif curve[best] <= mean_interval(validation.scores[name]).high:
        yield found + tr(". That lies inside the final score's 95% interval.")
    elif best:
        yield found + tr(". --load_best_model_at_end with --metric_for_best_model {} keeps the best.", name)
    else:
        yield found + tr(", so training did harm.")
