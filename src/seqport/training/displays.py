"""How a run shows on a terminal: progress bars with log lines."""

from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from seqport.training.arguments import TrainingArguments as Arguments
from seqport.training.callbacks import TrainerCallback
from seqport.training.state import TrainerControl, TrainerState

_NOT_SHOWN = ("_per_second", "_signature", "total_flos", "step")


def wanted(args: Arguments) -> list[TrainerCallback]:
    if not args.report_to:
        return [ProgressCallback()]
    from seqport.training import trackers

    return [ProgressCallback(), *trackers.wanted(args.report_to)]


def metrics_table(split: str, metrics: Mapping[str, Any]) -> str:
    width = max(map(len, metrics), default=0)
    lines = (f"  {name:{width}}  {round(x, 4) if isinstance(x, float) else x}" for name, x in sorted(metrics.items()))
    return "\n".join([f"{split} metrics", *lines])


class ProgressCallback(TrainerCallback):
    def __init__(self) -> None:
        self._training: Any = None
        self._predicting: tqdm | None = None

    def on_train_begin(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training = _bar(args, "Training", total=state.max_steps, initial=state.global_step, unit=" steps")

    def on_step_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training.update()

    def on_train_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training.close()

    def on_prediction_step(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._predicting is None:
            self._predicting = _bar(args, "Evaluating", total=kwargs["batches"], unit=" batches", leave=False)
        self._predicting.update()

    def on_evaluate(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._predicting is not None:
            self._predicting.close()
        self._predicting = None

    on_predict = on_evaluate

    def on_log(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._training is not None and args.log_level in ("passive", "debug", "info"):
            shown = {name: value for name, value in kwargs["logs"].items() if not name.endswith(_NOT_SHOWN)}
            figures = (f"{name} {x:.4g}" if isinstance(x, float) else f"{name} {x}" for name, x in shown.items())
            tqdm.write(f"step {state.global_step}/{state.max_steps}  {'  '.join(figures)}")


def _bar(args: Arguments, title: str, **options: Any) -> tqdm:
    return tqdm(desc=title, disable=args.disable_tqdm, dynamic_ncols=True, **options)
