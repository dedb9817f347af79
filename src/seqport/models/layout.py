"""Where the rows of a batch lie on the one token axis that every layer works on."""

import itertools
from collections.abc import Sequence

import numpy as np

from seqport.backends.shapes import ShapePolicy


class Layout:
    def __init__(self, lengths: Sequence[int], shapes: ShapePolicy) -> None:
        self.lengths = np.array(lengths)
        self.blocks = shapes.blocks(lengths)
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
