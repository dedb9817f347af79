"""What the report points out. Advice is given only where the figures bear it out."""

import math
from collections.abc import Iterator, Sequence

from seqport.metrics import mean_interval
from seqport.reports.predictions import FEWEST_ROWS, ROUGE_LABELS
from seqport.reports.runs import SPLIT_TITLES, Run
from seqport.reports.splits import Split
from seqport.wording import counted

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
