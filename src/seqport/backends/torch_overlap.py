"""Summing gradients over torch's ranks while the backward pass still runs."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import distributed

from seqport.backends.replicas import Losses, Replicas, Tensor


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
