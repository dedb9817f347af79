"""Where the rows of a batch lie on the one token axis that every layer works on."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqport.backends import Backend

SMALLEST_BUCKET = 16


def bucket(length: int) -> int:
    """The width that static shapes give to a length: the next power of two."""
    return max(SMALLEST_BUCKET, 1 << (length - 1).bit_length())


@dataclass(frozen=True)
class Block:
    """Consecutive rows, padded to one width."""

    rows: range
    width: int


class Layout:
    """On a CPU each row is a block of its own, so no work goes into padding.

    An accelerator would rather run one large kernel than many small ones, so there all rows share one block.
    """

    def __init__(self, lengths: Sequence[int], backend: Backend) -> None:
        self.lengths = np.array(lengths)
        if backend.static_shapes:
            self.blocks = [Block(range(len(lengths)), bucket(max(lengths)))]
        elif backend.device == "cpu":
            widths = (length + -length % backend.length_multiple for length in lengths)
            self.blocks = [Block(range(row, row + 1), width) for row, width in enumerate(widths)]
        else:
            self.blocks = [Block(range(len(lengths)), max(lengths))]
        *self.starts, self.size = itertools.accumulate((b.width for b in self.blocks for _ in b.rows), initial=0)
        # A pad takes position 0, so rounding a width up never overruns a position table.
        self.positions = self.pack([np.arange(length) for length in lengths], fill=0)

    def pack(self, rows: Sequence[np.ndarray], fill: int) -> np.ndarray:
        packed = np.full(self.size, fill, np.int64)
        for start, length, row in zip(self.starts, self.lengths, rows, strict=True):
            packed[start : start + length] = row[:length]
        return packed

    def places(self, width: int) -> np.ndarray:
        """[rows, width] places on the token axis. Past its end, a row repeats its last token."""
        return np.array(self.starts)[:, None] + np.minimum(np.arange(width), self.lengths[:, None] - 1)

    def is_real(self, rows: range, width: int) -> np.ndarray:
        return np.arange(width) < self.lengths[rows, None]
