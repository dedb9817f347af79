"""Cutting rows into batches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend
from seqport.models.protocol import Batch

T = TypeVar("T")
TOKENS_A_ROW = 1024  # A batch to be summarized has a budget of so many source tokens for each row of the batch size.
_FILLERS = {"labels": IGNORED_LABEL, "row_weight": 0}


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def longest_first(lengths: np.ndarray, batch_size: int) -> list[list[int]]:
    """The rows of each batch. Rows of like length waste less padding, and memory peaks at once."""
    return list(chunks(np.argsort(-lengths, kind="stable").tolist(), batch_size))


def by_tokens(lengths: np.ndarray, batch_size: int) -> list[list[int]]:
    """The same, but a batch of long rows has fewer of them, so that none holds many more tokens than another."""
    order, planned, first = np.argsort(-lengths, kind="stable").tolist(), [], 0
    while first < len(order):
        planned.append(order[first : first + rows_that_fit(lengths[order[first]], batch_size)])
        first += len(planned[-1])
    return planned


def rows_that_fit(width: int, batch_size: int) -> int:
    """The width counts as its next power of two, so that static shapes see few sizes of batch."""
    return max(1, batch_size * TOKENS_A_ROW // max(TOKENS_A_ROW, 1 << (int(width) - 1).bit_length()))


def filled(batch: Batch, batch_size: int, backend: Backend | None) -> Batch:
    """A short batch brought to the size that the shape policy wants, with copies of its last row that add no loss."""
    count = len(batch["input_ids"])
    rows = backend.shapes.batch_rows(count, batch_size) if backend else count
    if count >= rows:
        return batch
    places = np.minimum(np.arange(rows), count - 1)
    full = dict(some(batch, places.tolist()))
    for name in full.keys() & _FILLERS:
        full[name][count:] = _FILLERS[name]
    return full


def split(batch: Batch, size: int) -> Iterator[tuple[int, Batch]]:
    """Parts of so many rows at most, each with the place of its first row."""
    count = len(batch["input_ids"])
    for first in range(0, count, size):
        yield first, batch if count <= size else some(batch, range(first, min(first + size, count)))


def some(batch: Batch, places: Sequence[int]) -> Batch:
    return {name: _rows(values, np.asarray(places)) for name, values in batch.items()}


def _rows(values: Any, places: np.ndarray) -> Any:
    if isinstance(values, list):
        return [values[place] for place in places]
    return values[places] if np.ndim(values) else values
