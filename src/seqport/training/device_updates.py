"""An update that reads nothing back, so that the host can run ahead of an accelerator."""

import math

import numpy as np

from seqport.backends import Tensor
from seqport.training.loaders import UpdateBatches
from seqport.training.state import Progress
from seqport.training.updates import Outcome, Updater


class DeviceUpdater(Updater):
    """A step that is not finite adds no gradient. It keeps its place in the schedule, since the host cannot know."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._unread: list[tuple[int, float, Tensor]] = []  # each step, its rate and its figures

    def update(self, update: UpdateBatches, step: int, progress: Progress) -> None:
        backend = self.backend
        gradients, by_batch, counts = self._accumulate(update, step, 1.0)
        self.replicas.sum_over_ranks(gradients)
        first, *rest = by_batch or [backend.new_zeros(gradients[0], (1 + len(self.objective.metrics),))]
        own = backend.concat([backend.asarray(np.array(counts, np.float32)), sum(rest, first)])
        sums = backend.ranks.all_reduce(own)  # the weight, the rows, the source tokens, the loss and the metrics

        to_mean = 1 / backend.maximum(sums[:1], 1.0)
        means, norm = sums[3:] * to_mean, self.replicas.norm(gradients) * to_mean
        most = self.args.max_grad_norm
        scale = to_mean / backend.maximum((norm + 1e-6) / most, 1.0) if most else to_mean
        scale = backend.fill(scale, ~(means[:1] + norm < math.inf), 0.0)
        rate = self.schedule.rate(progress.updates)
        self._apply(gradients, progress, rate, backend.reshape(scale, ()))
        self._unread.append((step, rate, backend.concat([norm, sums[1:3], means])))

    def outcomes(self, wait: bool) -> list[Outcome]:
        if not (wait and self._unread):
            return []
        unread, self._unread = self._unread, []
        table = self.backend.to_numpy(self.backend.concat([figures for *_, figures in unread])).reshape(len(unread), -1)
        known = [self._outcome(step, rate, row) for (step, rate, _), row in zip(unread, table.tolist(), strict=True)]
        for outcome in known:
            self._count_failures(outcome.step - 1, failed=not math.isfinite(outcome.loss + outcome.grad_norm))
        return known
