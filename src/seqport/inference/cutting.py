"""Where to cut a text so that a piece fits a number of tokens."""

import bisect
import re
from collections.abc import Callable, Iterator

from seqport.metrics.sentences import split_sentences

Count = Callable[[str], int]  # of a text's tokens
_PARAGRAPH_ENDS = (re.compile(r"\n\s*\n"), re.compile(r"\n"))
_PAUSE = re.compile(r"[\s，、；：]")


def pieces(text: str, count: Count, limit: int, overlap: int = 0) -> Iterator[tuple[int, int]]:
    """Spans that cover every character. Each repeats `overlap` tokens or more of the last, if it can get further."""
    start = covered = 0
    while covered < len(text):
        if (end := end_of_piece(text, start, count, limit)) <= covered:
            start = covered
            continue
        yield start, end
        covered = end
        unshared = count(text[start:end]) - overlap if overlap and end < len(text) else 0
        start = min(end, end_of_piece(text, start, count, unshared)) if unshared > 0 else end


def end_of_piece(text: str, start: int, count: Count, limit: int) -> int:
    """The best place to cut, among those that leave no more than `limit` tokens since `start`."""
    end = fitting(text, start, count, limit)
    if end == len(text):
        return end
    piece = text[start:end]
    cuts = (start + length for length in _cuts(piece) if length)
    return next((cut for cut in cuts if count(text[start:cut]) <= limit), end)  # less text can be more tokens


def _cuts(piece: str) -> Iterator[int]:
    """Best first: a paragraph's end in the second half, any sentence's end, a pause between words."""
    for pattern in _PARAGRAPH_ENDS:
        yield _last_match(pattern, piece, len(piece) // 2)
    *whole, last = list(split_sentences(piece)) or [""]
    yield piece.rindex(last) if whole else 0
    yield _last_match(_PAUSE, piece, len(piece) // 2)


def _last_match(pattern: re.Pattern[str], piece: str, first: int) -> int:
    return max((match.end() for match in pattern.finditer(piece, first)), default=0)


def fitting(text: str, start: int, count: Count, limit: int) -> int:
    """The end of a longest stretch from `start` that has no more than `limit` tokens. It holds a character at least."""
    reach = limit
    while count(text[start : start + reach]) <= limit:
        if start + reach >= len(text):
            return len(text)
        reach *= 2
    too_long = bisect.bisect_right(range(reach), limit, key=lambda size: count(text[start : start + size]))
    return min(start + max(too_long - 1, 1), len(text))
