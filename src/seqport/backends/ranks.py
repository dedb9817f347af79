"""Agreement among data-parallel processes, built on one collective: a float32 sum, which every framework has."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from seqport.errors import UsageError

T = TypeVar("T")
Tensor = Any

BUCKET_SIZE = 2**23  # values in one gradient message: 32 MB


class Ranks:
    """This process among the others. Every rank must make the same calls, in the same order."""

    def __init__(
        self,
        backend: Any,
        rank: int = 0,
        size: int = 1,
        all_reduce: Callable[[Tensor], Tensor] = lambda x: x,
        on_host: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """`all_reduce` sums a float32 tensor over the ranks, and may overwrite it.

        `on_host` does the same for an array, where the framework can do so without waiting for the device.
        """
        self.rank = rank
        self.size = size
        self._backend = backend
        self.all_reduce = all_reduce
        self._on_host = on_host or (lambda values: backend.to_numpy(all_reduce(backend.asarray(values))))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def own(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's share of the work."""
        return items[self.rank :: self.size]

    def on_first(self, action: Callable[..., T], *arguments: Any) -> T | None:
        """Run on the first rank while the others wait. They get None."""
        with self.together():
            return action(*arguments) if self.is_first else None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all ranks at the end of the block, and stop them all if one of them met a UsageError in it."""
        try:
            yield
        except UsageError:
            self.total([1])
            raise
        if self.total([0])[0]:
            raise UsageError("Another rank stopped with an error. See its message.")

    def total(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """Each value summed over the ranks. Whole numbers are exact up to 2**24."""
        if self.size == 1:
            return np.asarray(values, np.float64)
        return self._on_host(np.array(values, np.float32)).astype(np.float64)

    def largest(self, values: Sequence[float]) -> np.ndarray:
        table = np.zeros((self.size, len(values)))
        table[self.rank] = values
        return self.total(table).max(0)

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value, which must fit JSON."""
        if self.size == 1:
            return [value]
        rows = self.gather_rows({self.rank: np.frombuffer(json.dumps(value).encode(), np.uint8)}, fill=0)
        return [json.loads(row.astype(np.uint8).tobytes().rstrip(b"\0")) for row in rows]

    def first_text(self, text: str) -> str:
        """The first rank's text, on every rank."""
        return str(self.gather(text)[0])

    def gather_rows(self, own: Mapping[int, np.ndarray], fill: int) -> np.ndarray:
        """Every rank's rows of token ids, by their place in the data set, padded with `fill`."""
        shape = self.largest([max(own, default=-1) + 1, max(map(len, own.values()), default=0)])
        rows = np.zeros(shape.astype(int), np.int64)
        for place, row in own.items():
            rows[place, : len(row)] = row - fill
        return (self.total(rows).astype(np.int64) if self.size > 1 and rows.size else rows) + fill

    def share_weights(self, parameters: Sequence[Tensor]) -> None:
        """Give every rank the first one's values. Equal updates keep weights equal only if they start so."""
        with self._backend.no_grad():
            for places in self._buckets(parameters):
                own = parameters[places]
                offered = own if self.is_first else [self._backend.new_zeros(x, x.shape) for x in own]
                for parameter, value in zip(own, self._summed(offered), strict=True):
                    self._backend.assign(parameter, value)

    def sum_gradients(self, gradients: list[Tensor]) -> None:
        """Replace each gradient by its sum over the ranks, in a few large messages."""
        for places in self._buckets(gradients):
            gradients[places] = self._summed(gradients[places])

    def _buckets(self, tensors: Sequence[Tensor]) -> Iterator[slice]:
        """The tensors of each message. A process that works alone sends none."""
        sizes = [math.prod(x.shape) for x in tensors] if self.size > 1 else []
        first = 0
        for end in range(1, len(sizes) + 1):
            if end == len(sizes) or sum(sizes[first : end + 1]) > BUCKET_SIZE:
                yield slice(first, end)
                first = end

    def _summed(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        backend = self._backend
        message = self.all_reduce(backend.concat([backend.reshape(x, (-1,)) for x in tensors]))
        parts = backend.split(message, [math.prod(x.shape) for x in tensors])
        return [backend.reshape(part, x.shape) for part, x in zip(parts, tensors, strict=True)]
