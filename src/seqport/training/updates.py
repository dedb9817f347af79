"""One update: the gradients of its batches' summed loss, divided once by its weight: for likelihood, its tokens."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqport.backends import Tensor
from seqport.backends.memory import BatchLimit, advising
from seqport.errors import UsageError
from seqport.inference.batches import filled, split
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, OptionalMembers, Seq2SeqModel
from seqport.objectives import Loss, Objective
from seqport.training.loaders import UpdateBatches
from seqport.training.optimizers import OPTIMIZER_CURE, Optimizer
from seqport.training.schedules import Schedule
from seqport.training.state import Progress

logger = logging.getLogger(__name__)

# Lower than the usual 2**16, because what is scaled is a sum over some hundred tokens and not their mean.
FIRST_LOSS_SCALE = 2.0**8
SMALLEST_LOSS_SCALE = 2.0**-14
STEPS_BEFORE_DOUBLING = 2000
NON_FINITE_PATIENCE = 5
_TO_SAVE_MEMORY = (
    "Lower `per_device_train_batch_size` and raise `gradient_accumulation_steps`, as `auto_find_batch_size` does. "
    "Or lower `max_source_length`, or use `gradient_checkpointing` or an adapter."
)


class Accumulated(NamedTuple):
    gradients: list[Tensor]
    sums: list[Tensor]  # of each batch: its loss, and then its metrics
    counts: list[float]  # the weight, the rows and the source tokens


@dataclass(frozen=True)
class Outcome:
    step: int  # counted from 1
    loss: float
    grad_norm: float  # before clipping
    learning_rate: float
    rows: int
    source_tokens: int
    metrics: dict[str, float]  # the objective's


@dataclass
class Updater:
    model: Seq2SeqModel
    objective: Objective
    optimizer: Optimizer
    total_steps: int
    notify: Callable[[str], None]

    def __post_init__(self) -> None:
        self.backend = self.model.backend
        self.replicas = self.optimizer.replicas
        self.args = args = self.optimizer.args
        multiplied = (x for name, x in self.replicas.parameters.items() if "embed" not in name and "shared" not in name)
        self.flos_per_token = 6 * sum(math.prod(x.shape) for x in multiplied)  # transformers' estimate
        options = args.lr_scheduler_kwargs if isinstance(args.lr_scheduler_kwargs, dict) else {}
        warmup = args.get_warmup_steps(self.total_steps)
        self.schedule = Schedule(args.lr_scheduler_type, args.learning_rate, warmup, self.total_steps, options)
        self._draws_on_host = args.full_determinism or (self.backend.device == "cpu" and not args.torch_compile)
        self.non_finite_steps = 0  # in a row
        # A rank cannot do again, alone, what an objective has prepared together with the others.
        self._prepares = type(self.objective).prepare is not Objective.prepare
        may_halve = args.auto_find_batch_size and not (self._prepares and self.backend.ranks.size > 1)
        self._limit = BatchLimit(self.backend, args.per_device_train_batch_size, may_halve, _TO_SAVE_MEMORY)
        self._warned_of_padding = False
        self._outcomes: list[Outcome] = []

    def update(self, update: UpdateBatches, step: int, progress: Progress) -> None:
        """A step whose gradients are not finite changes nothing, so the weights are never poisoned."""
        progress.loss_scale = (progress.loss_scale or FIRST_LOSS_SCALE) if self.args.fp16 else None
        loss_scale = progress.loss_scale or 1.0
        gradients, by_batch, counts = self._accumulate(update, step, loss_scale)
        sums = sum(map(self.backend.to_numpy, by_batch), np.zeros(1 + len(self.objective.metrics)))
        self.replicas.sum_over_ranks(gradients)
        own = [self.args.fp16 and self.backend.overflowed(gradients), *counts, *sums]
        saturated, weight, rows, source_tokens, loss, *metrics = self.backend.ranks.total(own).tolist()
        to_mean = 1 / (max(weight, 1) * loss_scale)
        loss, *metrics = (total / max(weight, 1) for total in (loss, *metrics))
        norm = math.inf if saturated else self.replicas.global_norm(gradients) * to_mean
        rate = self.schedule.rate(progress.updates)
        is_finite = math.isfinite(loss + norm)
        if is_finite and weight:
            clipping = min(1, self.args.max_grad_norm / (norm + 1e-6)) if self.args.max_grad_norm else 1
            self._apply(gradients, progress, rate, to_mean * clipping)
        is_overflow = self.args.fp16 and math.isfinite(loss) and loss_scale > SMALLEST_LOSS_SCALE
        self._count_failures(step, failed=not is_finite and not is_overflow)
        _adjust_loss_scale(progress, is_finite)
        self._outcomes.append(self._outcome(step, rate, [norm, rows, source_tokens, loss, *metrics]))

    def outcomes(self, wait: bool) -> list[Outcome]:
        """Of the updates since the last call. Without `wait`, any that are still on the device are left for later."""
        known, self._outcomes = self._outcomes, []
        return known

    def check_weights(self) -> None:
        with self.backend.no_grad():
            if not math.isfinite(self.replicas.global_norm(list(self.replicas.held.values()))):
                raise UsageError(f"The weights are no longer finite, and were not saved. {self._advice()}")

    def _apply(self, gradients: list[Tensor], progress: Progress, rate: float, scale: float | Tensor) -> None:
        self.notify("on_pre_optimizer_step")
        progress.updates += 1
        with advising(self.backend, OPTIMIZER_CURE):
            self.optimizer.step(gradients, progress.updates, rate, scale)
        self.notify("on_optimizer_step")

    def _outcome(self, step: int, rate: float, figures: Sequence[float]) -> Outcome:
        norm, rows, source_tokens, loss, *metrics = figures
        named = dict(zip(self.objective.metrics, metrics, strict=True))
        return Outcome(step + 1, loss, norm, rate, int(rows), int(source_tokens), named)

    def _accumulate(self, update: UpdateBatches, step: int, loss_scale: float) -> Accumulated:
        accumulated = self._limit.attempt(lambda size: self._passes(update.batches, size, step, loss_scale))
        update.meanwhile()
        return accumulated

    def _passes(self, batches: Sequence[tuple[int, Batch]], size: int, step: int, loss_scale: float) -> Accumulated:
        backend, args = self.backend, self.args
        if size < args.per_device_train_batch_size:
            batches = [(first + offset, part) for first, batch in batches for offset, part in split(batch, size)]
        given = [batch for _, batch in batches]
        rows = sum(len(batch["input_ids"]) for batch in given)
        source_tokens = sum(x["attention_mask"].sum() if "attention_mask" in x else x["input_ids"].size for x in given)
        sums: list[Tensor] = []
        weights: list[float] = []

        def losses(prepared: Sequence[Batch]) -> Iterator[Callable[[], Tensor]]:
            for (first_row, _), batch in zip(batches, prepared, strict=True):
                if sums:
                    self.notify("on_substep_end")
                self._check_labels(batch)
                dropout = Dropout(args.seed, step, first_row, on_host=self._draws_on_host)
                dropout.reseed(backend)
                found: list[Loss] = []
                yield functools.partial(self._scaled_loss, batch, dropout, loss_scale, found)
                sums.append(self._figures(found[0]))
                weights.append(found[0].weight)

        with backend.autocast(args.compute_dtype), backend.compiling(args.compile_options):
            with self.replicas.whole() if self._prepares else nullcontext():
                prepared = self.objective.prepare(self.model, [filled(batch, size, backend) for batch in given], step)
            gradients = self.replicas.gradients(losses(prepared), len(batches))
        return Accumulated(gradients, sums, [sum(weights), rows, source_tokens])

    def _scaled_loss(self, batch: Batch, dropout: Dropout, loss_scale: float, found: list[Loss]) -> Tensor:
        found.append(loss := Loss(*self.objective.loss(self.model, batch, dropout)))
        return loss.total if loss_scale == 1 else loss.total * loss_scale

    def _figures(self, loss: Loss) -> Tensor:
        backend = self.backend
        if loss.metrics.keys() != set(self.objective.metrics):
            raise UsageError(f"The objective gave the metrics {list(loss.metrics)}. List the same in its `metrics`.")
        values = (loss.total, *map(loss.metrics.__getitem__, self.objective.metrics))
        with backend.no_grad():
            tensors = (
                backend.asarray(np.array(x, np.float32)) if np.isscalar(x) else backend.stop_gradient(x) for x in values
            )
            parts = [backend.reshape(backend.astype(x, "float32"), (1,)) for x in tensors]
            return backend.concat(parts) if parts[1:] else parts[0]

    def _check_labels(self, batch: Batch) -> None:
        if "labels" not in batch:
            raise UsageError("The training rows have no labels. Tokenize the summaries with text_target=.")
        config = OptionalMembers.of(self.model).config
        pad, end = (getattr(config, name, None) for name in ("pad_token_id", "eos_token_id"))
        if (
            self.objective.identity is None
            and not self._warned_of_padding
            and pad not in (None, end)
            and (batch["labels"][:, -1] == pad).any()
        ):
            logger.warning("Labels are padded with the pad id (%s), so padding counts in the loss. Use -100.", pad)
            self._warned_of_padding = True

    def _count_failures(self, step: int, failed: bool) -> None:
        self.non_finite_steps = self.non_finite_steps + 1 if failed else 0
        if self.non_finite_steps >= min(NON_FINITE_PATIENCE, self.schedule.total):
            raise UsageError(
                f"The loss or its gradient was not finite for {self.non_finite_steps} steps in a row, "
                f"and nothing from them was saved. {self._advice()}"
            )
        if failed:
            logger.warning("Step %d was skipped: its loss or gradient is not finite.", step + 1)

    def _advice(self) -> str:
        if self.args.fp16:
            return "float16 is probably overflowing: use `bf16`, or neither."
        return "Lower `learning_rate` or add `warmup_steps`, and check the starting weights."


def _adjust_loss_scale(progress: Progress, is_finite: bool) -> None:
    if progress.loss_scale is None:
        return
    progress.steps_since_overflow = progress.steps_since_overflow + 1 if is_finite else 0
    if not is_finite:
        progress.loss_scale = max(progress.loss_scale / 2, SMALLEST_LOSS_SCALE)
    elif progress.steps_since_overflow % STEPS_BEFORE_DOUBLING == 0:
        progress.loss_scale *= 2
