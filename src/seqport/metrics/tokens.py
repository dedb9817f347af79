"""The tokens that ROUGE counts: rouge-score's own for plain English, and sensible ones elsewhere."""

import unicodedata
from functools import cache, lru_cache
from typing import Any

import regex

from seqport.chinese import segment

_HAN = r"[\p{Han}&&[\p{L}\p{N}]]"
# Scripts written without spaces have no words to split on, so each letter counts, with its marks.
_UNSPACED = r"[[\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&\p{L}]"
_SPACED = rf"[[\p{{L}}\p{{Nd}}]--{_HAN}--{_UNSPACED}]"
_RUN = regex.compile(rf"({_HAN}+)|({_UNSPACED}\p{{M}}*|{_SPACED}[{_SPACED}\p{{M}}]*)", regex.VERSION1)


class Tokenizer:
    """Has the `tokenize` method that rouge-score's scorer asks for."""

    def __init__(self, *, chinese_words: bool, stem: bool) -> None:
        self._chinese_words = chinese_words
        self._stem = stem

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for chinese, word in _RUN.findall(text):
            if word:
                tokens.append(_canonical(word, self._stem))
            else:
                chinese = unicodedata.normalize("NFKC", chinese)
                tokens.extend(segment(chinese) if self._chinese_words else chinese)
        return tokens


@lru_cache(maxsize=1 << 17)
def _canonical(word: str, stem: bool) -> str:
    word = unicodedata.normalize("NFKC", word).casefold()
    # ROUGE has always left words of up to three letters unstemmed.
    return _stemmer().stem(word) if stem and len(word) > 3 and word.isascii() else word


@cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer()
