"""An array that lies somewhere in a file, checked against the bytes that are really there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from seqport.weights.inert_pickle import ByteRange
from seqport.weights.lazy import damaged

_MAX_DIMENSIONS = 32
# Strides of zero repeat elements, so a few bytes could describe an array of any size.
_MAX_BYTES_BY_REPETITION = 1 << 24


def check_counts(values: Sequence[int]) -> None:
    if len(values) > _MAX_DIMENSIONS or not all(type(n) is int and 0 <= n < 1 << 48 for n in values):
        raise ValueError("a tensor has an impossible shape, stride or offset")


@dataclass(frozen=True)
class StoredArray:
    """`offset` and `strides` count elements of `storage`, which several arrays may share."""

    path: Path
    storage: ByteRange
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        for counts in (self.shape, self.strides, [self.offset]):
            check_counts(counts)
        reach = self._reach
        if reach and (self.offset + reach) * self.dtype.itemsize > self.storage.size:
            raise ValueError("a tensor reaches beyond its storage")
        size = math.prod(max(n, 1) for n in self.shape) * self.dtype.itemsize
        if size > max(self.storage.size, _MAX_BYTES_BY_REPETITION):
            raise ValueError("a tensor is far larger than its storage")

    @property
    def _reach(self) -> int:
        """The number of elements from the array's first to its last, gaps included."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else last + 1

    def read(self) -> np.ndarray:
        if not self._reach:
            return np.empty(self.shape, self.dtype)
        itemsize = self.dtype.itemsize
        size = self._reach * itemsize
        data = np.fromfile(self.path, np.uint8, size, offset=self.storage.start + self.offset * itemsize)
        if len(data) < size:
            raise damaged(self.path, "it ends inside a tensor")
        view = np.ndarray(self.shape, self.dtype, data, strides=[n * itemsize for n in self.strides])
        return np.asarray(view, order="C")
