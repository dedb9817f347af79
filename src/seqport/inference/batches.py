"""Cutting rows into batches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend
from seqport.models.protocol import Batch

T = TypeVar("T")
_FILLERS = {"labels": IGNORED_LABEL, "row_weight": 0}


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def longest_first(lengths: np.ndarray, batch_size: int) -> list[list[int]]:
    """The rows of each batch. Rows of like length waste less padding, and memory peaks at once."""
    return list(chunks(np.argsort(-lengths, kind="stable").tolist(), batch_size))


def filled(batch: Batch, batch_size: int, backend: Backend) -> Batch:
    """A short batch brought to the size that the shape policy wants, with copies of its last row that add no loss."""
    count = len(batch["input_ids"])
    rows = backend.shapes.batch_rows(count, batch_size)
    if count >= rows:
        return batch
    places = np.minimum(np.arange(rows), count - 1)
    full = {name: _rows(values, places) for name, values in batch.items()}
    for name in full.keys() & _FILLERS:
        full[name][count:] = _FILLERS[name]
    return full


def split(batch: Batch, size: int) -> Iterator[tuple[int, Batch]]:
    """Parts of so many rows at most, each with the place of its first row."""
    count = len(batch["input_ids"])
    for first in range(0, count, size):
        places = np.arange(first, min(first + size, count))
        yield first, batch if count <= size else {name: _rows(values, places) for name, values in batch.items()}


def _rows(values: Any, places: np.ndarray) -> Any:
    if isinstance(values, list):
        return [values[place] for place in places]
    return values[places] if np.ndim(values) else values
