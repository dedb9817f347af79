"""Callbacks, with the events and the signatures of transformers."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from seqport.errors import UsageError
from seqport.training.arguments import TrainingArguments as Arguments
from seqport.training.state import TrainerControl, TrainerState


class TrainerCallback:
    """Override any event. Each gets `model`, `processing_class` and `optimizer` among its keyword arguments.

    `on_log` also gets `logs`; `on_evaluate` and `on_predict` get `metrics`. Callbacks run on every rank. What
    `state_dict` returns, as JSON values, goes into checkpoints and comes back through `load_state_dict`.
    """

    def _ignore(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        return None

    on_init_end = on_train_begin = on_train_end = on_epoch_begin = on_epoch_end = _ignore
    on_step_begin = on_substep_end = on_pre_optimizer_step = on_optimizer_step = on_step_end = _ignore
    on_log = on_evaluate = on_predict = on_prediction_step = on_save = on_push_begin = _ignore

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class EarlyStoppingCallback(TrainerCallback):
    """Ends training after so many evaluations in a row that do not beat the best by more than the threshold."""

    def __init__(self, early_stopping_patience: int = 1, early_stopping_threshold: float = 0.0) -> None:
        self.early_stopping_patience = early_stopping_patience
        self.early_stopping_threshold = early_stopping_threshold
        self.early_stopping_patience_counter = 0
        self._training = False

    def on_train_begin(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if args.eval_strategy == "no" or args.metric_for_best_model is None:
            raise UsageError("Early stopping needs `eval_strategy` set to steps or epoch, and `metric_for_best_model`.")
        self._training = True

    def on_train_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training = False

    def on_evaluate(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not self._training or state.global_step == 0:
            return
        if improvement(args, state, kwargs["metrics"]) > self.early_stopping_threshold:
            self.early_stopping_patience_counter = 0
        else:
            self.early_stopping_patience_counter += 1
        control.should_training_stop |= self.early_stopping_patience_counter >= self.early_stopping_patience

    def state_dict(self) -> dict[str, Any]:
        return {"early_stopping_patience_counter": self.early_stopping_patience_counter}


def watched_metric(args: Arguments, metrics: dict[str, Any]) -> float:
    name = f"eval_{(args.metric_for_best_model or 'loss').removeprefix('eval_')}"
    if name not in metrics:
        raise UsageError(f"Evaluation gives no {name}. Set `metric_for_best_model` to one of: {', '.join(metrics)}.")
    return float(metrics[name])


def improvement(args: Arguments, state: TrainerState, metrics: dict[str, Any]) -> float:
    """By how much the watched metric beats the best so far. NaN beats nothing."""
    sign = 1 if args.greater_is_better else -1
    best = -sign * float("inf") if state.best_metric is None else state.best_metric
    return sign * (watched_metric(args, metrics) - best)


class Callbacks(list[Any]):
    """A trainer's callbacks, in the order in which they are told of each event."""

    def notify(self, event: str, args: Arguments, state: TrainerState, control: TrainerControl, **details: Any) -> None:
        for callback in self.copy():  # one may remove itself
            if handler := getattr(callback, event, None):
                returned = handler(args, state, control, **details)
                if returned is not None and returned is not control:
                    vars(control).update(vars(returned))

    def saved_states(self) -> dict[str, Any]:
        states = ((key, callback.state_dict()) for key, callback in self._stateful())
        return {key: state for key, state in states if state}

    def restore_states(self, states: dict[str, Any]) -> None:
        for key, callback in self._stateful():
            if key in states:
                callback.load_state_dict(states[key])

    def _stateful(self) -> Iterator[tuple[str, Any]]:
        seen: Counter[str] = Counter()
        for callback in self:
            name = type(callback).__name__
            seen[name] += 1
            if hasattr(callback, "state_dict"):
                yield (name if seen[name] == 1 else f"{name}#{seen[name]}"), callback
