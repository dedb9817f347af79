"""Where a model's weights, gradients and optimizer state lie among the ranks while it trains."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

Tensor = Any
Losses = Iterable[Callable[[], Tensor]]  # of this rank's batches in one update


class Replicas:
    """Every rank holds all three. Ranks must make the same calls, in the same order."""

    splits_state = False

    def __init__(self, backend: Any, parameters: Mapping[str, Tensor]) -> None:
        self.backend = backend
        self.ranks = backend.ranks
        self.parameters = dict(parameters)  # those that are trained, as the model has them
        self.held = self.parameters  # what this rank has of each, and has a gradient for

    def own_rows(self, name: str) -> slice | None:
        """The part of a parameter's first axis that this rank updates, if any."""
        return slice(None)

    def split(self) -> None:
        """Called once all ranks have the same weights."""

    def whole(self) -> AbstractContextManager[Any]:
        """Inside, the model can be read and run on each rank alone."""
        return nullcontext()

    def rejoin(self) -> None:
        """Leave the model whole for good."""

    def gradients(self, losses: Losses, count: int) -> list[Tensor]:
        """Summed over `count` losses, which may be none: an epoch's last update can leave a rank without rows."""
        backend, parameters = self.backend, list(self.parameters.values())
        totals: list[Tensor] = []
        with backend.weights_fixed():
            for loss in losses:
                totals = _added(totals, backend.value_and_grad(loss, parameters)[1])
        return totals or [backend.new_zeros(x, x.shape) for x in parameters]

    def sum_over_ranks(self, gradients: list[Tensor]) -> None:
        self.ranks.sum_gradients(gradients)

    def norm(self, tensors: list[Tensor]) -> Tensor:
        """Of the whole, given tensors that are laid out as `held` is."""
        return self.backend.norm(tensors)

    def global_norm(self, tensors: list[Tensor]) -> float:
        return float(self.backend.global_norm(tensors))

    def updated(self) -> None:
        """Called once each rank has updated its own rows."""


def _added(totals: list[Tensor], found: list[Tensor]) -> list[Tensor]:
    for place in range(len(totals)):  # one at a time, so that no third copy is ever held
        totals[place] = totals[place] + found[place]
        found[place] = None
    return totals or found
