"""A mindnlp model: transformers' code on mindtorch, an imitation of torch over MindSpore."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mindspore
import mindtorch
import numpy as np
from mindspore import ops
from mindtorch._apis import cpu

from seqport.backends import Tensor
from seqport.native.pretrained import PreTrainedWrapper

_DEVICE_TYPES = {"cpu": "cpu", "gpu": "cuda", "ascend": "npu"}


class MindNLPModel(PreTrainedWrapper):
    library = "mindnlp"

    @property
    def place(self) -> Any:
        return mindtorch.device(_DEVICE_TYPES[self.backend.device])

    def settle(self) -> None:
        # mindtorch has replaced every tensor's operators with ones that fail on a tensor that it did not make, such as
        # a gradient. This gives those tensors the one thing that they lack.
        mindspore.Tensor._device = self.place
        super().settle()

    def tensor(self, array: np.ndarray) -> Tensor:
        return mindtorch.tensor(array, device=self.place)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Four of mindtorch's CPU operators silently differ from torch's, so ours stand in while the model runs."""
        theirs = {key: getattr(*key) for key in _CORRECTIONS}
        try:
            for (owner, name), correction in _CORRECTIONS.items():
                setattr(owner, name, correction)
            yield
        finally:
            for (owner, name), operator in theirs.items():
                setattr(owner, name, operator)


def _move(x: Tensor, device: Any, non_blocking: bool = False, theirs: Any = mindspore.Tensor._move_to) -> Tensor:
    """Theirs copies through NumPy even from the CPU to the CPU, which cuts BART's positions off from their gradient."""
    return x if x.device == device else theirs(x, device, non_blocking)


def _embedding(ids: Tensor, weight: Tensor, padding_idx: int | None, *_: Any) -> Tensor:
    """Theirs trains the pad token's row, with which Pegasus starts every target."""
    rows = ops.gather(weight, ids, 0)
    if padding_idx is None:
        return rows
    is_pad = mindspore.Tensor((ids.asnumpy() == padding_idx)[..., None], rows.dtype)
    return rows + (ops.stop_gradient(rows) - rows) * is_pad


def _dropout(x: Tensor, rate: float, *_: Any) -> tuple[Tensor, None]:
    """Theirs ignores every seed, so no run could be repeated or resumed exactly."""
    return ops.dropout(x, rate, training=True), None


def _log(x: Tensor) -> Tensor:
    """Theirs is an approximation, which puts T5's distances of 16, 32 and 64 into the wrong bucket."""
    return ops.cast(ops.log(ops.cast(x, mindspore.float64)), mindspore.float32)


_CORRECTIONS = {
    (mindspore.Tensor, "_move_to"): _move,
    (cpu, "embedding"): _embedding,
    (cpu, "dropout"): _dropout,
    (cpu, "log"): _log,
}
MODEL = MindNLPModel
