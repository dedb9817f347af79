"""The words of a text that say what it is about."""

import functools
import itertools

from seqport.chinese import CHINESE_CHARACTER
from seqport.metrics.rouge import Tokenizer

_STEMS = Tokenizer(chinese_words=False, stem=True)
_FUNCTION_WORDS = (
    "a an the this that these those some any each all both such other its his her their our your my i we you he she it "
    "they me us him them who whom whose which what when where how why is are was were be been being am has have had do "
    "does did will would can could may might shall should must of in on at to for from by with as into onto about than "
    "over under between through and or but if so because while then there here also very just only more most s t ll re "
    "ve d m 的 了 是 在 和 与 及 或 对 把 被 也 都 而 就 这 那 其 之"
)


def terms_of(text: str) -> list[str]:
    """Its stemmed words in their order, without function words. In Chinese, each two neighbouring characters."""
    terms: list[str] = []
    for kind, group in itertools.groupby(_STEMS.tokenize(text), _kind):
        run = list(group)
        if kind == "chinese":
            terms += list(map("".join, itertools.pairwise(run))) or run
        elif kind == "word":
            terms += run
    return terms or _STEMS.tokenize(text)


@functools.cache
def _common() -> frozenset[str]:
    """It is made on first use, since the stemmer is slow to import."""
    return frozenset(_STEMS.tokenize(_FUNCTION_WORDS))


def _kind(token: str) -> str:
    return "common" if token in _common() else "chinese" if CHINESE_CHARACTER.match(token) else "word"
