"""What can be seen to be wrong with a summary, with no model and no reference."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from seqport.metrics.rouge import Tokenizer
from seqport.metrics.sentences import split_sentences

LOOPS, COPIES, EMPTY, CUT = "loops", "copies", "empty", "cut"
_WORDING = {
    LOOPS: ("repeats itself", "repeat themselves"),
    COPIES: ("copies its source", "copy their source"),
    EMPTY: ("is empty", "are empty"),
    CUT: ("was cut off", "were cut off"),
}

_WORDS = Tokenizer(chinese_words=False, stem=False)
_RUN = 3  # words, or Chinese characters
_LOOPING = 0.2  # of a summary's runs. A name that comes twice stays below this.
_COPIED = 0.8  # of a summary's runs
# To pick out a sentence is to summarize. A copy takes this share of its source's runs, or so many of them.
_MOST_OF_A_SOURCE, _LONG_COPY = 0.6, 60
_DANGLING = re.compile(r"(?:[,，、]|\b(?:an?|the|and|or|but|of|because))\Z")


def flaws(summary: str, source: str, hit_limit: bool) -> list[str]:
    """Which of LOOPS, COPIES, EMPTY and CUT apply. Where `hit_limit` was not recorded, `breaks_off` can guess it."""
    if not (words := words_of(summary)):
        return [EMPTY]
    found = {
        LOOPS: loops(words),
        COPIES: repeats_most_of(words_of(source), words, _LONG_COPY),
        CUT: hit_limit,
    }
    return [flaw for flaw, applies in found.items() if applies]


def wording(flaw: str, count: int = 1) -> str:
    """What is said of so many summaries with this flaw."""
    return _WORDING[flaw][count != 1]


def described(counts: Counter[str]) -> Iterator[str]:
    """A phrase for each flaw that occurs, such as "2 are empty"."""
    return (f"{counts[flaw]:,} {wording(flaw, counts[flaw])}" for flaw in _WORDING if counts[flaw])


def words_of(text: str) -> list[str]:
    """As ROUGE counts them, so each Chinese character is one."""
    return _WORDS.tokenize(text)


def runs_of(words: list[str], size: int = _RUN) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))


def repeated_share(words: list[str]) -> float:
    runs = runs_of(words)
    return (len(runs) - len(set(runs))) / max(1, len(runs))


def loops(words: list[str]) -> bool:
    return repeated_share(words) > _LOOPING


def repeats_most_of(source: list[str], words: list[str], or_so_many: float = math.inf) -> bool:
    own, theirs = (set(runs_of(side, min(_RUN, len(words)))) for side in (words, source))
    return len(own & theirs) >= max(_COPIED * len(own), min(_MOST_OF_A_SOURCE * len(theirs), or_so_many))


def breaks_off(summary: str) -> bool:
    """A title or a list's item needs no stop, so a missing one counts only after a sentence that has one."""
    if not summary:
        return False
    sentences = list(split_sentences(summary.splitlines()[-1]))
    return bool(_DANGLING.search(summary)) or (len(sentences) > 1 and summary[-1].isalnum())
