"""One update: the gradients of its batches' summed loss, divided once by its weight: for likelihood, its tokens."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqport.backends import Tensor
from seqport.backends.base import Scalar
from seqport.backends.memory import BatchLimit, advising
from seqport.errors import UsageError
from seqport.flags import as_list
from seqport.inference.batches import filled, split
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, Seq2SeqModel, as_model
from seqport.training.loaders import UpdateBatches
from seqport.training.objective import Loss, Objective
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
    counts_padding: bool = False  # Whether the user has asked for padding to be a part of the loss.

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
        self._measures_on_device = self.backend.shapes.stays_on_device and not args.fp16
        self._runs_ahead = self._measures_on_device and self.backend.skips_on_device
        self._unread: list[tuple[int, float, Any, bool]] = []  # Each step, its rate, its figures and any overflow.

    def update(self, update: UpdateBatches, step: int, progress: Progress) -> None:
        """A step that has no labels, or whose gradients are not finite, is skipped.

        It changes no weight and none of the optimizer's state. It keeps its place in the schedule, because a host
        that runs ahead of an accelerator cannot know of it.
        """
        progress.loss_scale = (progress.loss_scale or FIRST_LOSS_SCALE) if self.args.fp16 else None
        gradients, by_batch, counts = self._accumulate(update, step, progress.loss_scale or 1.0)
        self.replicas.sum_over_ranks(gradients)
        rate = self.schedule.rate(progress.updates)
        scale, figures, is_skipped = self._measured(gradients, by_batch, counts, progress.loss_scale or 1.0)
        # Finding the loss scale is no part of the schedule, as in transformers. Such a run never runs ahead.
        is_overflow = self.args.fp16 and _has_overflowed(figures, progress)
        progress.updates += not is_overflow
        if not is_skipped:
            self.notify("on_pre_optimizer_step")
            with advising(self.backend, OPTIMIZER_CURE):
                self.optimizer.step(gradients, progress.updates, rate, scale)
            self.notify("on_optimizer_step")
        self._unread.append((step, rate, figures, is_overflow))

    def outcomes(self, wait: bool) -> list[Outcome]:
        """The outcomes since the last call. Without `wait`, any that are still on the device are left for later."""
        if not self._unread or (self._runs_ahead and not wait):
            return []
        unread, self._unread = self._unread, []
        table = [figures for _, _, figures, _ in unread]
        if self._runs_ahead:
            table = self.backend.to_numpy(self.backend.concat(table)).reshape(len(table), -1).tolist()
        known = []
        for (step, rate, _, is_overflow), (norm, rows, tokens, loss, *metrics) in zip(unread, table, strict=True):
            self._count_failures(step, failed=not (math.isfinite(loss + norm) or is_overflow))
            named = dict(zip(self.objective.metrics, metrics, strict=True))
            known.append(Outcome(step + 1, loss, norm, rate, int(rows), int(tokens), named))
        return known

    def check_weights(self) -> None:
        with self.backend.no_grad():
            if not math.isfinite(self.replicas.global_norm(list(self.replicas.held.values()))):
                raise UsageError(f"The weights are no longer finite, and were not saved. {self._advice()}")

    def _measured(
        self, gradients: list[Tensor], by_batch: list[Tensor], counts: list[float], loss_scale: float
    ) -> tuple[Scalar, Any, bool]:
        """The gradients' scale, which is 0 for a skipped step, the figures, and whether the host knows of a skip.

        The figures are the gradients' norm, the rows, the source tokens, the mean loss and the objective's metrics.
        """
        backend = self.backend
        if not self._measures_on_device:
            number, known = self._measured_on_the_host(gradients, by_batch, counts, loss_scale)
            return number, known, not number
        scale, figures = self._measured_on_the_device(
            gradients, by_batch, backend.asarray(np.array(counts, np.float32))
        )
        if self._runs_ahead:
            return scale, figures, False
        is_zero = backend.reshape(backend.astype(scale == 0, "float32"), (1,))
        # Both are read back at once, so that the log need not wait for the device again.
        is_skipped, *known = backend.to_numpy(backend.concat([is_zero, figures])).tolist()
        return scale, known, bool(is_skipped)

    def _measured_on_the_host(
        self, gradients: list[Tensor], by_batch: list[Tensor], counts: list[float], loss_scale: float
    ) -> tuple[float, list[float]]:
        sums = sum(map(self.backend.to_numpy, by_batch), np.zeros(1 + len(self.objective.metrics)))
        own = [self.args.fp16 and self.backend.overflowed(gradients), *counts, *sums]
        saturated, weight, rows, source_tokens, *totals = self.backend.ranks.total(own).tolist()
        to_mean, means = 1 / (max(weight, 1) * loss_scale), [total / max(weight, 1) for total in totals]
        norm = math.inf if saturated else self.replicas.global_norm(gradients) * to_mean
        clipping = min(1, self.args.max_grad_norm / (norm + 1e-6)) if self.args.max_grad_norm else 1
        is_taken = weight and math.isfinite(means[0] + norm)
        return to_mean * clipping if is_taken else 0.0, [norm, rows, source_tokens, *means]

    def _measured_on_the_device(
        self, gradients: list[Tensor], by_batch: list[Tensor], counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        backend, most = self.backend, self.args.max_grad_norm
        first, *rest = by_batch or [backend.new_zeros(gradients[0], (1 + len(self.objective.metrics),))]
        sums = backend.ranks.all_reduce(backend.concat([counts, sum(rest, first)]))
        weight = sums[:1]
        to_mean = 1 / backend.maximum(weight, 1.0)
        means, norm = sums[3:] * to_mean, self.replicas.norm(gradients) * to_mean
        scale = to_mean / backend.maximum((norm + 1e-6) / most, 1.0) if most else to_mean
        scale = backend.fill(scale, ~(means[:1] + norm < math.inf) | (weight == 0), 0.0)
        return backend.reshape(scale, ()), backend.concat([norm, sums[1:3], means])

    def _accumulate(self, update: UpdateBatches, step: int, loss_scale: float) -> Accumulated:
        accumulated = self._limit.attempt(lambda size: self._passes(update.batches, size, step, loss_scale))
        update.meanwhile()
        return accumulated

    def _passes(self, batches: Sequence[tuple[int, Batch]], size: int, step: int, loss_scale: float) -> Accumulated:
        backend, args = self.backend, self.args
        if size < args.per_device_train_batch_size:
            batches = [(first + offset, part) for first, batch in batches for offset, part in split(batch, size)]
        given = [batch for _, batch in batches]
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

        with (
            backend.autocast(args.compute_dtype),
            backend.compiling(args.compile_options),
            backend.capturing(args.capture),
        ):
            with self.replicas.whole() if self._prepares else nullcontext():
                prepared = self.objective.prepare(self.model, [filled(batch, size, backend) for batch in given], step)
            gradients = self.replicas.gradients(losses(prepared), len(batches))
        return Accumulated(gradients, sums, [sum(weights), *rows_and_tokens(given)])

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
        config = as_model(self.model).config
        pad, end = (getattr(config, name, None) for name in ("pad_token_id", "eos_token_id"))
        if self.objective.identity is not None or self.counts_padding or pad in (None, *as_list(end)):
            return
        # A chat model may end its answer with the pad id, once.
        last = batch["labels"][:, -2:]
        if (np.isin(last[:, 0], np.array([pad, *as_list(end)])) & (last[:, -1] == pad)).any():
            raise UsageError(f"The labels are padded with the pad id ({pad}), which the model would learn. Use -100.")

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


def rows_and_tokens(batches: Sequence[Batch]) -> tuple[int, int]:
    tokens = (np.count_nonzero(x["attention_mask"]) if "attention_mask" in x else x["input_ids"].size for x in batches)
    return sum(len(batch["input_ids"]) for batch in batches), int(sum(tokens))


def _has_overflowed(figures: Sequence[float], progress: Progress) -> bool:
    """Whether the loss scale was too high for this step. The scale is halved if so, and doubled now and then."""
    assert progress.loss_scale is not None
    norm, _, _, loss, *_ = figures
    is_finite, can_fall = math.isfinite(loss + norm), progress.loss_scale > SMALLEST_LOSS_SCALE
    progress.steps_since_overflow = progress.steps_since_overflow + 1 if is_finite else 0
    if not is_finite:
        progress.loss_scale = max(progress.loss_scale / 2, SMALLEST_LOSS_SCALE)
    elif progress.steps_since_overflow % STEPS_BEFORE_DOUBLING == 0:
        progress.loss_scale *= 2
    return not is_finite and math.isfinite(loss) and can_fall
