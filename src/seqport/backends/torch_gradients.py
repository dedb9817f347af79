"""What makes torch's update quicker on a card: weights cast once, and gradients summed during the backward pass."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import distributed

from seqport.backends.base import Tensor
from seqport.backends.ranks import Losses, Replicas

_GROUP = 32  # about two layers, so gradients still arrive while the backward pass runs


class Casts:
    """Which weights will be asked for, and in what order, is learnt from the update before."""

    def __init__(self, earlier: "Casts | None") -> None:
        order = list(earlier._asked.items()) if earlier else []
        groups = (dict(order[first : first + _GROUP]) for first in range(0, len(order), _GROUP))
        self._groups = {key: group.values() for group in groups for key in group}
        self._asked: dict[int, weakref.ref[Tensor]] = {}
        # Holding the weights keeps their ids from being used again.
        self._made: dict[tuple[int, str], tuple[Tensor, Tensor]] = {}

    def of(self, weight: Tensor, dtype: str) -> Tensor:
        self._asked.setdefault(id(weight), weakref.ref(weight))
        if (id(weight), dtype) not in self._made:
            expected = (reference() for reference in self._groups.get(id(weight), ()))
            group = {(id(x), dtype): x for x in (weight, *expected) if x is not None}
            with torch.enable_grad():
                copies = _CastTogether.apply(getattr(torch, dtype), *group.values())
            self._made = dict(zip(group, zip(copies, group.values(), strict=True), strict=True)) | self._made
        return self._made[id(weight), dtype][0]

    def release(self) -> None:
        self._made = {}


class _CastTogether(torch.autograd.Function):
    """It keeps nothing for its gradient, so several backward passes can go through one."""

    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        copies = _converted(weights, dtype)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(copy for copy, x in zip(copies, weights, strict=True) if not x.requires_grad))
        return tuple(copies)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        widened = iter(_converted([x for x in gradients if x is not None], torch.float32))
        return None, *(None if x is None else next(widened) for x in gradients)


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(x, dtype=dtype) for x in tensors]
    if copies:
        torch._foreach_copy_(copies, list(tensors))
    return copies


class Overlapping(Replicas):
    """Buckets leave in one order on every rank, from the last layers to the first, each once its gradients are in.

    DistributedDataParallel would need a module, and as many passes on every rank.
    """

    def __init__(self, backend: Any, parameters: Mapping[str, Tensor]) -> None:
        super().__init__(backend, parameters)
        self._tensors = list(parameters.values())
        self._buckets = [self._tensors[places] for places in self.ranks.buckets(self._tensors)][::-1]
        self._ready: set[int] = set()
        self._sent: list[tuple[Tensor, Any]] = []

    def gradients(self, losses: Losses, count: int) -> list[Tensor]:
        self._ready, self._sent = set(), []
        for x in self._tensors:
            x.grad = None
        with self.backend.weights_fixed(), ExitStack() as hooks:
            for number, loss in enumerate(losses, 1):
                for x in self._tensors if number == count else ():
                    hooks.callback(x.register_post_accumulate_grad_hook(self._arrived).remove)
                with torch.enable_grad():
                    loss().backward(inputs=self._tensors)
        self._arrived(*self._tensors)  # any that no loss depends on
        parts = (self.ranks.unpacked(message, own) for (message, _), own in zip(self._sent, self._buckets, strict=True))
        return [gradient for part in reversed(list(parts)) for gradient in part]

    def sum_over_ranks(self, gradients: list[Tensor]) -> None:
        while self._sent:
            self._sent.pop()[1].wait()

    def _arrived(self, *parameters: Tensor) -> None:
        self._ready.update(map(id, parameters))
        for bucket in self._buckets[len(self._sent) :]:
            if not self._ready.issuperset(map(id, bucket)):
                break
            message = self.ranks.packed([torch.zeros_like(x) if x.grad is None else x.grad for x in bucket])
            for x in bucket:
                x.grad = None
            self._sent.append((message, distributed.all_reduce(message, async_op=True)))
