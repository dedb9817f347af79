"""How long a summary is, as people count, and how long it may be."""

import re
from dataclasses import dataclass

from seqport.chinese import IDEOGRAPHS
from seqport.metrics.sentences import split_sentences
from seqport.wording import counted

_UNSPACED = re.compile(f"[{IDEOGRAPHS}\u3040-\u30ff]")


def length_of(text: str) -> int:
    """Its words, as spaces part them. In a line that is mostly Chinese, every character but the spaces."""
    return sum(map(_length_of_line, text.splitlines()))


def _length_of_line(line: str) -> int:
    rest, characters = _UNSPACED.subn(" ", line)
    if characters and characters >= sum(any(map(str.isalnum, word)) for word in rest.split()):
        return len("".join(line.split()))
    return characters + len(rest.split())


def sentences_in(text: str) -> int:
    return sum(1 for _ in split_sentences(text))


@dataclass(frozen=True)
class Limit:
    words: int = 0  # 0 is no limit.
    sentences: int = 0

    def __bool__(self) -> bool:
        return bool(self.words or self.sentences)

    def __str__(self) -> str:
        counts = {"sentence": self.sentences, "word": self.words}
        return " and ".join(counted(count, noun) for noun, count in counts.items() if count)

    def admits(self, text: str) -> bool:
        if self.words and length_of(text) > self.words:
            return False
        return not self.sentences or sentences_in(text) <= self.sentences

    def used_by(self, text: str) -> float:
        """The share of the room that it takes, by whichever count is nearer its limit."""
        return max(self.words and length_of(text) / self.words, self.sentences and sentences_in(text) / self.sentences)
