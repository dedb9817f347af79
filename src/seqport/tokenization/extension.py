"""Append a corpus's missing characters and words to a tokenizer.

Every new token holds a character that the vocabulary lacked. So none can occur in text that the vocabulary
covered, and such text keeps its ids.
"""

import functools
import json
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from seqport.chinese import CHINESE_CHARACTER, IDEOGRAPHS, segment
from seqport.errors import UsageError
from seqport.tokenization.decoding import is_bert
from seqport.tokenization.wordpiece import CONTINUATION, basic_words

_MAX_WORD_LENGTH = 16
_CHINESE_RUN = re.compile(f"[{IDEOGRAPHS}]+")
# SentencePiece marks the space before a word with ▁.
_SPACED_WORD = re.compile(rf"▁?[^\W\d_{IDEOGRAPHS}]{{2,}}")


class NewTokens(NamedTuple):
    """Tokens with their counts in the corpus. Ids run on from `first_id`, characters first."""

    first_id: int
    characters: dict[str, int]
    words: dict[str, int]


def extend_tokenizer(
    tokenizer: Any, texts: Iterable[str], folder: Path, *, min_count: int, max_characters: int, max_words: int
) -> NewTokens:
    """Save to `folder` the tokenizer with the most frequent tokens that it lacks for `texts`."""
    vocabulary = _vocabulary_of(tokenizer)
    lacks = functools.cache(vocabulary.lacks)
    character_counts: Counter[str] = Counter()
    word_counts: Counter[str] = Counter()
    for text in texts:
        text = vocabulary.normalize(text)
        character_counts.update(filter(lacks, vocabulary.characters(text)))
        if max_words:
            words = (word for word in vocabulary.words(text) if 1 < len(word) <= _MAX_WORD_LENGTH)
            word_counts.update(word for word in words if word not in vocabulary.ids and any(map(lacks, word)))

    new = NewTokens(
        first_id=max(vocabulary.ids.values()) + 1,
        characters=_most_frequent(character_counts, min_count, max_characters),
        words=_most_frequent(word_counts, min_count, max_words),
    )
    vocabulary.save_with(new.characters | new.words, folder)
    return new


def _most_frequent(counts: Counter[str], min_count: int, limit: int) -> dict[str, int]:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return {token: count for token, count in ranked[:limit] if count >= min_count}


class _Vocabulary(ABC):
    """How one kind of vocabulary sees text, and how it grows."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.ids: dict[str, int] = tokenizer.get_vocab()

    def normalize(self, text: str) -> str:
        normalizer = self.tokenizer.backend_tokenizer.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def characters(self, text: str) -> Iterable[str]:
        return "".join(text.split())

    def words(self, text: str) -> Iterable[str]:
        return (word for run in _CHINESE_RUN.findall(text) for word in segment(run))

    def lacks(self, character: str) -> bool:
        return character not in self.ids

    @abstractmethod
    def save_with(self, counts: dict[str, int], folder: Path) -> None: ...

    def _added_after(self, size: int) -> list[str]:
        """Tokens once added beyond a file's `size` entries. They go into it first, to keep their ids."""
        return sorted((token for token, index in self.ids.items() if index >= size), key=self.ids.__getitem__)


class _Unigram(_Vocabulary):
    """T5 and Pegasus. `add_tokens` would put a ▁ after each new token, so they join the model itself."""

    def words(self, text: str) -> Iterable[str]:
        return [*super().words(text), *_SPACED_WORD.findall("▁" + "▁".join(text.split()))]

    def save_with(self, counts: dict[str, int], folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        # It would be stale, and cannot place pieces after T5's sentinel tokens.
        (folder / "spiece.model").unlink(missing_ok=True)
        with _editing_model(folder) as model:
            pieces = model["vocab"]
            # A score is a log probability.
            total = sum(counts.values())
            lowest = min(score for _, score in pieces)
            pieces += [[token, lowest] for token in self._added_after(len(pieces))]
            pieces += [[token, math.log(count / (total + 1))] for token, count in counts.items()]


class _WordPiece(_Vocabulary):
    """BERT's, which cuts Chinese into characters before it looks for words."""

    def characters(self, text: str) -> Iterable[str]:
        for word in basic_words(text, strip_accents=False):
            yield word[0]
            yield from (CONTINUATION + character for character in word[1:])

    def words(self, text: str) -> Iterable[str]:
        return ()

    def save_with(self, counts: dict[str, int], folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        tokens = [*self._added_after(self.tokenizer.vocab_size), *counts]
        if (folder / "vocab.txt").exists():
            with (folder / "vocab.txt").open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{token}\n" for token in tokens)
        if (folder / "tokenizer.json").exists():
            with _editing_model(folder) as model:
                first = max(model["vocab"].values()) + 1
                model["vocab"] |= {token: index for index, token in enumerate(tokens, first)}


class _JiebaWords(_WordPiece):
    def normalize(self, text: str) -> str:
        return text.lower() if self.tokenizer.do_lower_case else text

    def characters(self, text: str) -> Iterable[str]:
        unknown = " ".join(word for word in segment(text) if word not in self.ids)
        words = basic_words(unknown, strip_accents=self.tokenizer.do_lower_case)
        return super().characters(" ".join(words))

    def words(self, text: str) -> Iterable[str]:
        return filter(_CHINESE_RUN.fullmatch, segment(text))


class _ByteLevel(_Vocabulary):
    """English BART's. Nothing is unknown to it, but it spells most Chinese in two or three tokens each."""

    def lacks(self, character: str) -> bool:
        return bool(CHINESE_CHARACTER.match(character)) and len(self.tokenizer.tokenize(character)) > 1

    def save_with(self, counts: dict[str, int], folder: Path) -> None:
        self.tokenizer.add_tokens(list(counts))
        self.tokenizer.save_pretrained(folder)


def _vocabulary_of(tokenizer: Any) -> _Vocabulary:
    from seqport.tokenization.jieba_words import JiebaTokenizer

    if isinstance(tokenizer, JiebaTokenizer):
        return _JiebaWords(tokenizer)
    if tokenizer.is_fast:
        backend = tokenizer.backend_tokenizer
        if is_bert(tokenizer):
            return _WordPiece(tokenizer)
        if type(backend.model).__name__ == "Unigram":
            return _Unigram(tokenizer)
        if type(backend.decoder).__name__ == "ByteLevel":
            return _ByteLevel(tokenizer)
    raise UsageError(
        f"The vocabulary of a {type(tokenizer).__name__} cannot be extended. "
        "Choose a T5, Pegasus or BART model with its usual tokenizer."
    )


@contextmanager
def _editing_model(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / "tokenizer.json"
    definition = json.loads(path.read_text(encoding="utf-8"))
    yield definition["model"]
    path.write_text(json.dumps(definition, ensure_ascii=False), encoding="utf-8")
