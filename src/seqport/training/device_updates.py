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
        gradients, losses, counts = self._accumulate(update, step, 1.0)
        backend.ranks.sum_gradients(gradients)
        own_loss = sum(losses[1:], losses[0]) if losses else backend.new_zeros(gradients[0], (1,))
        own = [backend.reshape(own_loss, (1,)), backend.asarray(np.array(counts, np.float32))]
        sums = backend.ranks.all_reduce(backend.concat(own))

        to_mean = 1 / backend.maximum(sums[1:2], 1.0)
        loss, norm = sums[:1] * to_mean, backend.norm(gradients) * to_mean
        most = self.args.max_grad_norm
        scale = to_mean / backend.maximum((norm + 1e-6) / most, 1.0) if most else to_mean
        scale = backend.fill(scale, ~(loss + norm < math.inf), 0.0)
        rate = self.schedule.rate(progress.updates)
        self._apply(gradients, progress, rate, backend.reshape(scale, ()))
        self._unread.append((step, rate, backend.concat([loss, norm, sums[2:]])))

    def outcomes(self, wait: bool) -> list[Outcome]:
        if not (wait and self._unread):
            return []
        unread, self._unread = self._unread, []
        table = self.backend.to_numpy(self.backend.concat([figures for *_, figures in unread])).reshape(len(unread), -1)
        known = []
        for (step, rate, _), (loss, norm, rows, source_tokens) in zip(unread, table.tolist(), strict=True):
            self._count_failures(step, failed=not math.isfinite(loss + norm))
            known.append(Outcome(step + 1, loss, norm, rate, int(rows), int(source_tokens)))
        return known
