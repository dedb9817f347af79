"""MindSpore on an Ascend 910, through its newer operators. They are prebuilt, and make the host wait for nothing.

CONTRIBUTING.md lists which of them each generation of the chip has.
"""

import functools
from collections.abc import Sequence

import numpy as np

from seqport.backends.base import IGNORED_LABEL, Activation, AdamWStep, Tensor
from seqport.backends.mindspore import MindSporeBackend, hardware_of, ms, ops

mint = ms.mint
functional = ms.mint.nn.functional


class Ascend910Backend(MindSporeBackend):
    """What every generation has."""

    skips_on_device = False  # The fused AdamW takes its numbers from the host, and the older one is cheaper so.

    def clone(self, x: Tensor) -> Tensor:
        return x * 1  # `mint.clone` goes through the host.

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        # The gradient of an embedding is the one that every generation can sum.
        if x.ndim != 2 or not x.is_floating_point():
            return mint.index_select(x, axis, indices)
        if axis == 0:
            return functional.embedding(indices, x)
        return self.transpose(functional.embedding(indices, self.transpose(x, (1, 0))), (1, 0))

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return [x] if len(sizes) == 1 else mint.split(x, list(map(int, sizes)))

    def largest(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        values, columns = mint.topk(x, k)
        return values, self.astype(columns, self.index_dtype)

    def argmax(self, x: Tensor) -> Tensor:
        return self.astype(mint.argmax(x, 1, True), self.index_dtype)

    def cumsum(self, x: Tensor) -> Tensor:
        return mint.cumsum(x, 1)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return mint.sum(x) if axis is None else mint.sum(x, axis, True)

    def mean(self, x: Tensor, axis: int) -> Tensor:
        return mint.mean(x, axis, True)

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        return functional.gelu(x, approximate="none") if kind == "gelu" else super().activation(x, kind)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, tuple(weight.shape), weight, bias, epsilon)

    def random_dropout(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, float(rate), True)  # `ops.dropout` would drain the device six times.

    def seed(self, seed: int) -> None:
        super().seed(seed)  # A wrapped model may still use the older dropout.
        ms.manual_seed(seed)

    def cross_entropy(self, logits: Tensor, labels: np.ndarray, smoothing: float = 0.0) -> Tensor:
        log_probs = self.log_softmax(logits)
        loss = functional.nll_loss(log_probs, self.indices(labels), ignore_index=IGNORED_LABEL, reduction="sum")
        if not smoothing:
            return loss
        counted = self.asarray((labels != IGNORED_LABEL).astype(np.float32)[:, None])
        return loss * (1 - smoothing) - self.sum(self.mean(log_probs, -1) * counted) * smoothing

    def label_log_probs(self, logits: Tensor, labels: np.ndarray) -> Tensor:
        return -functional.nll_loss(self.log_softmax(logits), self.indices(labels), reduction="none")

    def norm(self, tensors: Sequence[Tensor]) -> Tensor:
        norms = [self.reshape(mint.linalg.vector_norm(x), (1,)) for x in tensors]
        return mint.linalg.vector_norm(self.concat(norms))


class Ascend910BBackend(Ascend910Backend):
    """What the 910B and later chips add."""

    def put(self, table: Tensor, place: Tensor, values: Tensor) -> Tensor:
        return table.scatter_(1, _everywhere(place, tuple(values.shape)), values)  # 2.7 has no `index_copy_`.

    def add_at(self, x: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return mint.scatter_add(x, 1, columns, values)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if bias is None:
            return super().linear(x, weight)
        return functional.linear(self.lowered(x), self.lowered(weight), self.lowered(bias))

    def rms_norm(self, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        return ops.rms_norm(x, weight, float(epsilon))[0]

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, rate: float, is_causal: bool
    ) -> Tensor | None:
        rows, heads, queries, size = query.shape
        # The kernel has no gradient for T5's position bias, and draws no dropout mask of its own.
        if query.dtype == ms.float32 or size % 16 or rate or bias is None or not bias.shape[1] == 1 < heads:
            return None
        hidden = ops.broadcast_to(bias, (rows, 1, queries, key.shape[2])) < 0
        return ops.flash_attention_score(
            query, key, value, heads, attn_mask=hidden, scalar_value=float(scale), input_layout="BNSD"
        )

    def adamw(self, step: AdamWStep) -> None:
        """The operator behind `mint.optim.AdamW`, which would keep a state of its own. It counts steps from 0."""
        update = ops.auto_generate.AdamW()
        steps_done, scale = self.asarray(np.full(1, step.number - 1, np.float32)), step.gradient_scale
        settings = list(map(float, (step.learning_rate, step.beta1, step.beta2, step.weight_decay, step.epsilon)))
        for parameter, gradient, mean, variance in step.tensors:  # Without AMSGrad, the second variance is not used.
            update(parameter, mean, variance, variance, gradient * scale, steps_done, *settings, False, False)


@functools.lru_cache(maxsize=1)  # Every layer of a step asks for the same.
def _everywhere(place: Tensor, shape: tuple[int, ...]) -> Tensor:
    return mint.broadcast_to(place, shape).contiguous()


def backend_for_the_chip(static_shapes: bool) -> MindSporeBackend:
    """The 310 series lacks several of the newer operators' gradients, and keeps to the older ones."""
    hardware = hardware_of("ascend")
    older = Ascend910Backend if hardware.name == "ascend910" else MindSporeBackend
    return (older if hardware.saturates else Ascend910BBackend)("ascend", static_shapes)
