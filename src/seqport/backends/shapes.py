"""How much to pad, which each kind of device answers differently. The results are the same under every policy."""

from collections.abc import Sequence
from dataclasses import dataclass

SMALLEST_BUCKET = 16
SMALLEST_CACHE_GROWTH = 32


@dataclass(frozen=True)
class Block:
    """Consecutive rows, padded to one width."""

    rows: range
    width: int


class ShapePolicy:
    """A GPU's: all rows padded to the longest, since one large kernel is quicker than many small ones."""

    drops_finished_rows = True  # from a batch that is being decoded
    skips_idle_operations = True  # such as adding a mask that hides nothing
    guesses_ahead = False  # in greedy search

    def blocks(self, lengths: Sequence[int]) -> list[Block]:
        """The rows that attend as one dense batch."""
        return [Block(range(len(lengths)), self.batch_width(max(lengths)))]

    def batch_width(self, longest: int) -> int:
        """The width of a dense batch whose longest row has this length."""
        return longest

    def batch_rows(self, rows: int, batch_size: int) -> int:
        """The number of rows to which a short batch is filled."""
        return self.size(rows, batch_size)

    def size(self, needed: int, most: int) -> int:
        """The size to give an axis whose need varies from call to call, up to a known bound."""
        return needed

    def cache_growth(self, beams: int, steps: int) -> int:
        """The slots by which a full decoding cache grows."""
        return max(beams * 8, SMALLEST_CACHE_GROWTH)


class RowByRow(ShapePolicy):
    """A CPU's: each row is a block of its own, so no work goes into padding."""

    guesses_ahead = True

    def __init__(self, length_multiple: int = 1) -> None:
        self._multiple = length_multiple

    def blocks(self, lengths: Sequence[int]) -> list[Block]:
        return [Block(range(row, row + 1), length + -length % self._multiple) for row, length in enumerate(lengths)]


class StaticShapes(ShapePolicy):
    """Ascend's, which may compile an operator again for each new shape: few shapes, whatever the data."""

    drops_finished_rows = False
    skips_idle_operations = False

    def batch_width(self, longest: int) -> int:
        return _bucket(longest)

    def size(self, needed: int, most: int) -> int:
        return most

    def cache_growth(self, beams: int, steps: int) -> int:
        return beams * _bucket(steps)


def _bucket(length: int) -> int:
    """The next power of two."""
    return max(SMALLEST_BUCKET, 1 << (length - 1).bit_length())
