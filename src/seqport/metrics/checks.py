"""Signs that a summary strays from its source. They need no model and no reference."""

from dataclasses import dataclass

from seqport.metrics.numbers import missing_numbers
from seqport.metrics.tokens import Tokenizer

NEW_SIZE = 2
REPEATED_SIZE = 3
_LOOPING = 0.2  # a name that comes twice stays below this
_WORDS = Tokenizer(chinese_words=False, stem=False)


@dataclass(frozen=True)
class Checks:
    missing_numbers: list[str]
    new_share: float  # of its pairs of words, or of Chinese characters, that the source lacks
    repeated_share: float  # of its runs of three that it has had before

    @property
    def repeats_itself(self) -> bool:
        return self.repeated_share > _LOOPING


def check(summary: str, source: str) -> Checks:
    words = _WORDS.tokenize(summary)
    pairs, known = _ngrams(words, NEW_SIZE), set(_ngrams(_WORDS.tokenize(source), NEW_SIZE))
    runs = _ngrams(words, REPEATED_SIZE)
    return Checks(
        missing_numbers(summary, source),
        new_share=sum(pair not in known for pair in pairs) / max(1, len(pairs)),
        repeated_share=(len(runs) - len(set(runs))) / max(1, len(runs)),
    )


def _ngrams(words: list[str], size: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))
