"""ROUGE-L and ROUGE-Lsum as rouge-score defines them, with a whole column of its table in one integer.

The step is that of Crochemore, Iliopoulos, Pinzon and Reid (2001). A bit is 0 where the column's value rises.
"""

import collections
import functools
import itertools
from collections.abc import Container, Iterator, Sequence

Tokens = Sequence[str]
_COLUMNS_HELD = 512
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def rouge_l(reference: Tokens, prediction: Tokens) -> float:
    table = _Table([reference], set(prediction))
    [last] = collections.deque(table.columns(table.rows, prediction), maxlen=1)
    return _f1(len(reference) - last.bit_count(), len(reference), len(prediction))


def rouge_lsum(reference: Sequence[Tokens], prediction: Sequence[Tokens]) -> float:
    """Of sentences. Each of the reference's counts the tokens that any of the prediction's shares with it in order."""
    if len(reference) == len(prediction) == 1:
        return rouge_l(reference[0], prediction[0])
    predicted = collections.Counter(token for sentence in prediction for token in sentence)
    table, common = _Table(reference, predicted), 0
    for sentence in dict.fromkeys(map(tuple, prediction)):
        common |= table.common(sentence)
    shared = collections.Counter(table.tokens_at(common))
    return _f1((shared & predicted).total(), sum(map(len, reference)), predicted.total())


class _Table:
    """The tables of all a reference's sentences, one above the other, so that a column costs a few operations.

    A spare bit lies before each sentence. It stops a carry from passing into the next.
    """

    def __init__(self, sentences: Sequence[Tokens], wanted: Container[str]) -> None:
        self._tokens = [token for sentence in sentences for token in (None, *sentence)]
        self._bytes = len(self._tokens) // 8 + 1
        self._places: dict[str | None, int] = collections.defaultdict(int)
        for place, token in enumerate(self._tokens):
            if token is None or token in wanted:
                self._places[token] |= 1 << place
        everything = (1 << len(self._tokens)) - 1
        self.rows = everything ^ self._places[None]
        self._last_rows = (self._places[None] | (everything + 1)) >> 1 & self.rows
        self._mirrored_places = functools.lru_cache(2048)(lambda token: self._mirrored(self._places.get(token, 0)))

    def columns(self, column: int, prediction: Tokens) -> Iterator[int]:
        """This column, and the one after each token."""
        yield column
        for token in prediction:
            if matches := column & self._places.get(token, 0):
                column = ((column + matches) | (column - matches)) & self.rows
            yield column

    def common(self, prediction: Tokens) -> int:
        """The rows of each sentence's longest subsequence in common with this: the one that rouge-score chooses.

        Its walk goes back from the table's last cell. In each column it climbs to the nearest row that matches, or
        where the value rises. A sum's carry does that for all sentences at once, on bits in the opposite order.
        """
        walkers, found = self._mirrored(self._last_rows), 0
        for token, column in self._backwards(prediction):
            matches = self._mirrored_places(token)
            passed = (self._mirrored(column) | matches) ^ matches
            landed = ((passed + walkers) | passed) ^ passed
            hits = landed & matches
            found |= hits
            walkers = landed + hits
        return self._mirrored(found)

    def tokens_at(self, rows: int) -> Iterator[str]:
        marks = f"{rows:b}"[::-1]
        return (token for token, mark in zip(self._tokens, marks, strict=False) if mark == "1" and token is not None)

    def _backwards(self, prediction: Tokens) -> Iterator[tuple[str, int]]:
        """Each token with its column, the last first. Most columns are made twice, so that few are held."""
        firsts = range(0, len(prediction), _COLUMNS_HELD)
        before_the_last = prediction[: max(firsts, default=0)]
        starts = list(itertools.islice(self.columns(self.rows, before_the_last), 0, None, _COLUMNS_HELD))
        for first, start in reversed(list(zip(firsts, starts, strict=False))):
            tokens = prediction[first : first + _COLUMNS_HELD]
            yield from zip(reversed(tokens), reversed(list(self.columns(start, tokens))), strict=False)

    def _mirrored(self, bits: int) -> int:
        return int.from_bytes(bits.to_bytes(self._bytes, "little").translate(_MIRRORED_BYTES), "big")


def _f1(hits: int, wanted: int, found: int) -> float:
    if not hits:
        return 0.0
    precision, recall = hits / found, hits / wanted
    return 2 * precision * recall / (precision + recall)
