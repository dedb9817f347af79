"""Half-precision copies of the weights for one update's passes, made and differentiated many to a kernel."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from seqport.backends.base import Tensor

_GROUP = 32  # about two layers, so gradients still arrive while the backward pass runs


class Casts:
    """Which weights will be asked for, and in what order, is learnt from the update before."""

    def __init__(self, earlier: "Casts | None") -> None:
        order = list(earlier._asked.items()) if earlier else []
        groups = (dict(order[first : first + _GROUP]) for first in range(0, len(order), _GROUP))
        self._groups = {key: group.values() for group in groups for key in group}
        self._asked: dict[int, weakref.ref[Tensor]] = {}
        self._made: dict[tuple[int, str], tuple[Tensor, Tensor]] = {}  # with their weights, to hold the ids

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
