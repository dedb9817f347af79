"""What a run's figures come to, in plain words."""

import math
from collections.abc import Iterator, Sequence

from seqport.metrics import mean_interval
from seqport.reports.runs import FEWEST_ROWS, ROUGE_LABELS, SPLIT_TITLES, Run
from seqport.reports.splits import Baseline, Split
from seqport.reports.support import FACTS_UNCHECKED, doubts, facts_of, faithfulness_of
from seqport.reports.teacher import origin_of_labels
from seqport.wording import counted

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
        elif 1 in outcomes:
            gain = "Tuning raised ROUGE" + ("." if self._rows >= ENOUGH_ROWS else ", but on too few rows to rely on.")
        elif self._rows < ENOUGH_ROWS:
            gain = "There are too few rows to tell how good this model is."
        else:
            gain = "Tuning made no clear difference." if outcomes else "The model was not compared with an untuned one."
        if self._rows and all(split.is_agreement for split in self._splits if split.scored):
            change = "lowered" if -1 in outcomes else "raised" if 1 in outcomes else "did not clearly change"
            gain = (
                f"Tuning {change} agreement with the teacher." if outcomes else "Scores are agreement with the teacher."
            )
        wrong = ["Some things look wrong."] * bool(self._problems)
        return " ".join([gain, *wrong, "A judge checked the facts." if self._judged else "Facts were not checked."])

    def answers(self) -> dict[str, list[str]]:
        nothing_wrong = "Nothing that can be seen without reading." if self._splits else "No summaries were looked at."
        lengths = [f"{split.title}: {split.limit.account(split.rows)}" for split in self._splits if split.limit]
        return {
            **({"Who wrote the labels?": self._labels} if self._labels else {}),
            "What improved": list(self._gains()) or ["There is nothing to compare the model with."],
            "What looks wrong": self._problems or [nothing_wrong],
            **({"Did the lengths meet the limit?": lengths} if lengths else {}),
            "Are there enough rows?": [self._enough_rows()],
            "Were facts checked?": [f"{x.title}: {facts_of(x.rows)}" for x in self._judged] or [FACTS_UNCHECKED],
        }

    def _gains(self) -> Iterator[str]:
        for split in self._splits:
            rivals = {"the untuned model": split.untuned, "the start of each document": split.lead}
            yield from (f"{split.title}: {_against(name, rival)}" for name, rival in rivals.items() if rival)

    def _enough_rows(self) -> str:
        rows = f"{counted(self._rows, 'row')} with a reference"
        if self._rows >= ENOUGH_ROWS:
            return f"Yes: {rows} can show a clear difference."
        return f"No: too few rows to tell how it does on other documents. Score {ENOUGH_ROWS} or more, not {rows}."


def _against(name: str, rival: Baseline) -> str:
    gain = rival.gain("rougeL").mean
    return {
        1: f"ROUGE-L is clearly higher than that of {name}, by {gain:.1f} points.",
        0: f"ROUGE-L is not clearly different from that of {name} ({gain:+.1f} points).",
        -1: f"ROUGE-L is clearly lower than that of {name}, by {-gain:.1f} points.",
        None: f"{counted(rival.rows, 'row')} cannot tell the model from {name}.",
    }[rival.outcome]


def _problems(run: Run, splits: Sequence[Split]) -> Iterator[str]:
    if (step := run.results.get("aborted_at_step")) is not None:
        yield f"Training was ended early, at step {step:,}."
    if broken := [step for step, loss in run.curve("loss").items() if not math.isfinite(loss)]:
        yield (
            f"The training loss was not finite at {counted(len(broken), 'logged step')}, first at step "
            f"{broken[0]:,}. Lower --learning_rate{', or leave out --fp16' if run.settings.get('fp16') else ''}."
        )
    yield from _earlier_step(
        run, next((split for split in splits if split.title.startswith(SPLIT_TITLES["eval"])), None)
    )
    for split in splits:
        yield from (f"{split.title}: {finding}" for finding in _of_split(split))


def _of_split(split: Split) -> Iterator[str]:
    yield from split.problems()
    if (split.hit_limit_share or 0) >= _NOTABLE_HIT_LIMIT_SHARE:
        yield f"{split.hit_limit_share:.1%} of the summaries were cut off at the length limit. {_length_advice(split)}"
    if doubted := sum(bool(doubts(row)) for row in split.rows):
        yield f"the judge doubts a sentence in {doubted:,} of the summaries."
    if split.lead and split.lead.outcome == -1:
        yield "copying the start of each document gets a higher ROUGE-L than the model."
    if split.untuned and split.untuned.outcome == -1:
        yield "the untuned model gets a higher ROUGE-L. Check the warnings, and try a lower --learning_rate."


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
