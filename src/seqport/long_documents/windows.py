"""Encoding long rows in overlapping windows, for a decoder that attends to them all (SLED, arXiv 2208.00748)."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqport.backends import Backend
from seqport.models.dropout import Dropout
from seqport.models.sequences import Layout, Sequences

WINDOWS_AT_ONCE = 8  # This bounds the memory of encoding, however long the rows are.


class Window(NamedTuple):
    row: int
    number: int
    tokens: np.ndarray  # their places in the row
    kept: slice  # those of them whose state is taken from this window


def windows_of(row: int, repeated: np.ndarray, length: int) -> list[Window]:
    """`repeated` marks the tokens at the row's start and end that frame every window. They get half of it at most.

    Each window begins halfway through the one before, and the last ends with the row. A token is kept from the
    window whose middle is nearest, where it has most context on its shorter side.
    """
    size = len(repeated)
    if size <= length:
        return [Window(row, 0, np.arange(size), slice(0, size))]
    tail = min(int(repeated[::-1].argmin()), length // 2)
    head = min(int(repeated.argmin()), length // 2 - tail)
    width = length - head - tail
    last = size - tail - width
    starts = [*range(head, last, max(width // 2, 1)), last]
    borders = [0, *((a + b + width + 1) // 2 for a, b in itertools.pairwise(starts)), size]
    return [
        Window(
            row,
            number,
            np.r_[:head, start : start + width, size - tail : size],
            slice(borders[number] - start + head, borders[number + 1] - start + head),
        )
        for number, start in enumerate(starts)
    ]


@dataclass(eq=False)
class Windows(Sequences):
    """To the decoder, this is a pass over the whole rows: one state for each token."""

    repeated: Sequence[np.ndarray] = field(kw_only=True)
    length: int = field(kw_only=True)

    def forward(self) -> "Windows":
        self.layout = Layout([len(row) for row in self.rows], self.backend.shapes)
        windows = [each for row, marks in enumerate(self.repeated) for each in windows_of(row, marks, self.length)]
        outputs = []
        places: list[list[np.ndarray]] = [[] for _ in self.rows]  # of each row's states, among all the outputs
        offset = 0
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            group = windows[first : first + WINDOWS_AT_ONCE]
            encoded = self._encode(group)
            for window, start in zip(group, encoded.layout.starts, strict=False):
                places[window.row].append(offset + start + np.arange(window.kept.start, window.kept.stop))
            outputs.append(encoded.output)
            offset += encoded.layout.size
        kept = self.layout.pack(list(map(np.concatenate, places)), fill=0)
        self.output = self.backend.take(self.backend.concat(outputs), kept)  # [tokens, width]
        return self

    def _encode(self, group: list[Window]) -> Sequences:
        group = group + group[-1:] * (self.backend.shapes.size(len(group), WINDOWS_AT_ONCE) - len(group))
        ids = [self.rows[window.row][window.tokens] for window in group]
        dropout = self.dropout and _WindowDropout(**dataclasses.asdict(self.dropout), windows=group)
        return Sequences(self.backend, self.stack, ids, None, dropout, self.recompute).forward()


@dataclass(frozen=True)
class _WindowDropout(Dropout):
    """A window's masks follow from its row and its number, and not from the windows that it is encoded with."""

    windows: Sequence[Window] = ()

    def draw(self, keep: np.ndarray, row: int, site: str, rate: float) -> None:
        window = self.windows[row]
        super().draw(keep, window.row, f"{site} of window {window.number}" if window.number else site, rate)

    def reseed(self, backend: Backend, site: str = "") -> None:
        super().reseed(backend, f"{site} from window {self.windows[0].number} of row {self.windows[0].row}")
