"""ROUGE-L and ROUGE-Lsum as rouge-score defines them, with a whole column of its table in one integer.

The step is that of Crochemore, Iliopoulos, Pinzon and Reid (2001). A bit is 0 where the column's value rises.
"""

import collections
from collections.abc import Iterator, Sequence

Tokens = Sequence[str]


def rouge_l(reference: Tokens, prediction: Tokens) -> float:
    [last] = collections.deque(_columns(_places(reference), len(reference), prediction), maxlen=1)
    return _f1(len(reference) - last.bit_count(), len(reference), len(prediction))


def rouge_lsum(reference: Sequence[Tokens], prediction: Sequence[Tokens]) -> float:
    """Of sentences. Each of the reference's counts the tokens that any of the prediction's shares with it in order."""
    if len(reference) == len(prediction) == 1:
        return rouge_l(reference[0], prediction[0])
    shared: collections.Counter[str] = collections.Counter()
    for sentence in reference:
        places = _places(sentence)
        shared.update(sentence[n] for n in {n for other in prediction for n in _common(sentence, places, other)})
    hits = (shared & collections.Counter(token for sentence in prediction for token in sentence)).total()
    return _f1(hits, sum(map(len, reference)), sum(map(len, prediction)))


def _places(tokens: Tokens) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, token in enumerate(tokens):
        places[token] = places.get(token, 0) | 1 << place
    return places


def _columns(places: dict[str, int], length: int, prediction: Tokens) -> Iterator[int]:
    yield (column := (full := (1 << length) - 1))
    for token in prediction:
        if matches := column & places.get(token, 0):
            column = ((column + matches) | (column - matches)) & full
        yield column


def _common(reference: Tokens, places: dict[str, int], prediction: Tokens) -> Iterator[int]:
    """The reference's places in a longest common subsequence: the one that rouge-score chooses."""
    columns = list(_columns(places, len(reference), prediction))
    row, column = len(reference), len(prediction)
    while row and column:
        if reference[row - 1] == prediction[column - 1]:
            row, column = row - 1, column - 1
            yield row
        elif columns[column] >> (row - 1) & 1:
            row -= 1
        else:
            column -= 1


def _f1(hits: int, wanted: int, found: int) -> float:
    if not hits:
        return 0.0
    precision, recall = hits / found, hits / wanted
    return 2 * precision * recall / (precision + recall)
