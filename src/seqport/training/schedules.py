"""Learning-rate schedules, as in transformers. Each is a pure function of the step, so none has state to save."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seqport.errors import UsageError


@dataclass(frozen=True)
class Schedule:
    kind: str
    peak: float
    warmup: int
    total: int
    options: Mapping[str, Any]

    def rate(self, updates_done: int) -> float:
        if updates_done < self.warmup and self.kind != "constant":
            return self.peak * updates_done / self.warmup
        return SCHEDULES[self.kind](self, updates_done, **self.options)

    def progress(self, updates_done: int) -> float:
        """From 0 at the end of the warm-up to 1 at the end of training."""
        return min(1, (updates_done - self.warmup) / max(1, self.total - self.warmup))


def _constant(schedule: Schedule, step: int) -> float:
    return schedule.peak


def _linear(schedule: Schedule, step: int) -> float:
    return schedule.peak * (1 - schedule.progress(step))


def _cosine(schedule: Schedule, step: int, *, num_cycles: float = 0.5) -> float:
    return schedule.peak * math.cos(math.pi * num_cycles * schedule.progress(step)) ** 2


def _cosine_with_restarts(schedule: Schedule, step: int, *, num_cycles: int = 1) -> float:
    return schedule.peak * math.cos(math.pi / 2 * (num_cycles * schedule.progress(step) % 1)) ** 2


def _polynomial(schedule: Schedule, step: int, *, lr_end: float = 1e-7, power: float = 1.0) -> float:
    return float(lr_end + (schedule.peak - lr_end) * (1 - schedule.progress(step)) ** power)


def _inverse_sqrt(schedule: Schedule, step: int, *, timescale: int | None = None) -> float:
    return schedule.peak / math.sqrt(1 + (step - schedule.warmup) / (timescale or schedule.warmup or 10_000))


SCHEDULES: dict[str, Callable[..., float]] = {
    "linear": _linear,
    "constant": _constant,
    "constant_with_warmup": _constant,
    "cosine": _cosine,
    "cosine_with_restarts": _cosine_with_restarts,
    "polynomial": _polynomial,
    "inverse_sqrt": _inverse_sqrt,
}


def check_schedule_options(kind: str, options: Mapping[str, Any]) -> None:
    known = inspect.getfullargspec(SCHEDULES[kind]).kwonlyargs
    for name, value in options.items():
        if name not in known:
            raise UsageError(f"The {kind} schedule has no option {name}. It has: {', '.join(known) or 'none'}.")
        if not isinstance(value, int | float) or value < 0:
            raise UsageError(f"The schedule's option {name} must be a number of 0 or more, not {value!r}.")
