"""Agreement among data-parallel processes, built on one collective: a float32 sum, which every framework has."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.errors import UsageError

BUCKET_SIZE = 2**23  # values in one gradient message: 32 MB


def total(backend: Backend, values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Each value summed over the ranks. Whole numbers are exact up to 2**24."""
    if backend.world_size == 1:
        return np.asarray(values, np.float64)
    return backend.to_numpy(backend.all_reduce(backend.asarray(np.array(values, np.float32)))).astype(np.float64)


def largest(backend: Backend, values: Sequence[float]) -> np.ndarray:
    table = np.zeros((backend.world_size, len(values)))
    table[backend.rank] = values
    return total(backend, table).max(0)


def first_text(backend: Backend, text: str) -> str:
    """The first rank's text, on every rank."""
    own = {0: np.array([ord(character) for character in text], np.int64)} if backend.rank == 0 else {}
    return "".join(map(chr, gather_rows(backend, own, fill=0)[0]))


def share_weights(backend: Backend, parameters: Sequence[Tensor]) -> None:
    """Give every rank the first one's values. Equal updates keep weights equal only if they start so."""
    if backend.world_size == 1:
        return
    with backend.no_grad():
        for places in _buckets(parameters):
            own = [parameters[place] for place in places]
            offered = own if backend.rank == 0 else [backend.new_zeros(x, x.shape) for x in own]
            for parameter, value in zip(own, _summed(backend, offered), strict=True):
                backend.assign(parameter, value)


def sum_gradients(backend: Backend, gradients: list[Tensor]) -> None:
    """Replace each gradient by its sum over the ranks, in a few large messages."""
    if backend.world_size == 1:
        return
    for places in _buckets(gradients):
        gradients[places.start : places.stop] = _summed(backend, gradients[places.start : places.stop])


def gather_rows(backend: Backend, own: Mapping[int, np.ndarray], fill: int) -> np.ndarray:
    """Every rank's rows of token ids, by their place in the data set, padded with `fill`."""
    count, width = largest(backend, [max(own, default=-1) + 1, max(map(len, own.values()), default=0)]).astype(int)
    rows = np.zeros((count, width), np.int64)
    for place, row in own.items():
        rows[place, : len(row)] = row - fill
    return (total(backend, rows).astype(np.int64) if backend.world_size > 1 and rows.size else rows) + fill


@contextmanager
def together(backend: Backend) -> Iterator[None]:
    """Wait for all ranks at the end of the block, and stop them all if one of them met a UsageError in it."""
    try:
        yield
    except UsageError:
        total(backend, [1])
        raise
    if total(backend, [0])[0]:
        raise UsageError("Another rank stopped with an error. See its message.")


def _buckets(tensors: Sequence[Tensor]) -> Iterator[range]:
    sizes, first = [math.prod(x.shape) for x in tensors], 0
    for end in range(1, len(sizes) + 1):
        if end == len(sizes) or sum(sizes[first : end + 1]) > BUCKET_SIZE:
            yield range(first, end)
            first = end


def _summed(backend: Backend, tensors: Sequence[Tensor]) -> list[Tensor]:
    message = backend.all_reduce(backend.concat([backend.reshape(x, (-1,)) for x in tensors]))
    parts = backend.split(message, [math.prod(x.shape) for x in tensors])
    return [backend.reshape(part, x.shape) for part, x in zip(parts, tensors, strict=True)]
