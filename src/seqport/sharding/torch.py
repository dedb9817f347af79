"""Weights, gradients and optimizer state split over the ranks by torch's FSDP2.

FSDP wraps modules, and a built-in model has none. So each layer's tensors get a module that stands in for it: FSDP
gathers that one's parameters, and the model's own tensors point at their memory while the layer runs.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from seqport.backends import Backend
from seqport.backends.memory import return_freed_pages
from seqport.backends.ranks import Losses, Replicas, Tensor

# T5's position bias is named after its first layer, but serves them all.
_NUMBERED_LAYER = re.compile(r"(?!.*relative_attention_bias).*?\.\d+(?=\.)")
_OUTSIDE_LAYERS = ""


class _StandIn(torch.nn.Module):
    def __init__(self, tensors: Sequence[Tensor], trained: Sequence[bool]) -> None:
        super().__init__()
        self.tensors = tuple(tensors)
        self.weights = torch.nn.ParameterList(map(torch.nn.Parameter, (x.detach() for x in tensors), trained))

    def forward(self, layer: Callable[[Tensor], Any], x: Tensor) -> Any:
        gathered = list(self.weights)
        for tensor, weight in zip(self.tensors, gathered, strict=True):
            tensor.data = weight.data

        def hand_over(gradient: Tensor) -> None:
            """Zeros where there is no gradient, since all ranks must send the same."""
            for tensor, weight in zip(self.tensors, gathered, strict=True):
                if weight.requires_grad:
                    weight.grad = torch.zeros_like(weight) if tensor.grad is None else tensor.grad
                tensor.grad = None
            if gradient.is_cpu:
                return_freed_pages()

        x = x.view_as(x)
        x.register_hook(hand_over)  # the layer's first node, and so the last of its backward pass
        return layer(x)


class Sharded(Replicas):
    splits_state = True

    def __init__(
        self,
        backend: Backend,
        parameters: Mapping[str, Tensor],
        everything: Mapping[str, Tensor],
        layers: Sequence[str],
    ) -> None:
        """`layers` are those that each loss runs through `backend.in_layer`, once and in this order.

        Without any, ranks may differ in what they run, so the weights are whole during an update's passes.
        """
        super().__init__(backend, parameters)
        self._runs_by_layer = bool(layers)
        self._groups: dict[str, list[Tensor]] = defaultdict(list, {name: [] for name in (*layers, _OUTSIDE_LAYERS)})
        for name, x in everything.items():
            numbered = _NUMBERED_LAYER.match(name)
            layer = numbered[0] if numbered and (numbered[0] in layers or not layers) else _OUTSIDE_LAYERS
            self._groups[layer].append(x)
        self._layers: dict[str, _StandIn] = {}
        self._shards: list[tuple[Tensor, Any]] = []  # each of the model's tensors, and FSDP's
        self._is_whole = True

    def own_rows(self, name: str) -> slice:
        share = -(-self.parameters[name].shape[0] // self.ranks.size)
        return slice(self.ranks.rank * share, (self.ranks.rank + 1) * share)

    def split(self) -> None:
        mesh = init_device_mesh(self.backend.place.type, (self.ranks.size,))
        trained, groups = set(map(id, self.parameters.values())), dict(self._groups)
        groups[_OUTSIDE_LAYERS] = groups.pop(_OUTSIDE_LAYERS)  # FSDP takes the root last
        for name, tensors in groups.items():
            stand_in = _StandIn(tensors, [id(x) in trained for x in tensors])
            if name == _OUTSIDE_LAYERS:
                stand_in.layers = torch.nn.ModuleList(self._layers.values())
                self._root = stand_in
            else:
                self._layers[name] = stand_in
            fully_shard(stand_in, mesh=mesh, reshard_after_forward=name != _OUTSIDE_LAYERS)
            self._shards += zip(tensors, stand_in.weights, strict=True)
            self._let_go(tensors)
        by_tensor = {id(x): shard for x, shard in self._shards}
        self._trained = [by_tensor[id(x)] for x in self.parameters.values()]
        self.held = {name: x.to_local().detach() for name, x in zip(self.parameters, self._trained, strict=True)}
        self._is_whole = False

    @contextmanager
    def whole(self) -> Iterator[None]:
        if self._is_whole:
            yield
            return
        self._gather()
        try:
            yield
        finally:
            self._let_go([x for x, _ in self._shards])
            self._is_whole = False

    def rejoin(self) -> None:
        if not self._is_whole:
            self._gather()

    def gradients(self, losses: Losses, count: int) -> list[Tensor]:
        if self._runs_by_layer:
            idle_passes = int(self.ranks.largest([count])[0]) - count
            with self.backend.layers_run_by(self._in_layer):
                for loss in losses:
                    self._pass(loss)
        else:
            idle_passes = 1  # One more pass sends the gradients that the others have left.
            with self.whole(), torch.enable_grad():
                for loss in losses:
                    loss().backward(inputs=list(self.parameters.values()))
        for _ in range(idle_passes):
            self._pass(self._idle_loss)
        self._let_go([x for x, _ in self._shards])
        found = [x.grad.to_local().mul_(self.ranks.size) for x in self._trained]  # FSDP takes the mean
        self._root.zero_grad()
        return found

    def sum_over_ranks(self, gradients: list[Tensor]) -> None:
        """There is nothing to do: FSDP has summed them, layer by layer, during the backward pass."""

    def norm(self, tensors: list[Tensor]) -> Tensor:
        return self.ranks.all_reduce(super().norm(tensors).reshape(1).square()).sqrt().reshape(())

    def global_norm(self, tensors: list[Tensor]) -> float:
        return math.sqrt(self.ranks.total([super().global_norm(tensors) ** 2])[0])

    def _pass(self, loss: Callable[[], Tensor]) -> None:
        with torch.enable_grad():
            self._root(lambda zero: loss() + zero, self._zero()).backward()

    def _in_layer(self, name: str, layer: Callable[[Tensor], Any], x: Tensor) -> Any:
        # FSDP sends a layer's gradients when its input gets one, which after frozen embeddings it would not.
        return self._layers[name](layer, x if x.requires_grad else x.detach().requires_grad_())

    def _idle_loss(self) -> Tensor:
        """Takes part in every message of a pass, and adds nothing."""
        return functools.reduce(lambda x, name: self._in_layer(name, torch.clone, x), self._layers, self._zero())

    def _zero(self) -> Tensor:
        return torch.zeros((), device=self.backend.place, requires_grad=True)

    def _gather(self) -> None:
        """Gather the weights into new memory, because FSDP could not free its own once NumPy had seen it."""
        with torch.no_grad():
            for x, shard in self._shards:
                x.data = shard.full_tensor()
        self._is_whole = True

    def _let_go(self, tensors: Sequence[Tensor]) -> None:
        """Whoever reads them now gets NaN, where freed memory would end the process."""
        for x in tensors:
            x.data = x.new_full((), math.nan).expand(x.shape)
        if self.backend.device == "cpu":
            return_freed_pages()
