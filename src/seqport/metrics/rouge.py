"""ROUGE: the arithmetic of rouge-score, over its own tokens for plain English and sensible ones elsewhere."""

import collections
import functools
import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import regex

from seqport.chinese import segment
from seqport.errors import UsageError
from seqport.metrics.base import Prediction, Scores, cells_of
from seqport.metrics.intervals import Interval, mean_interval
from seqport.metrics.sentences import SPLITTER, split_sentences
from seqport.version import __version__

_HAN = r"[\p{Han}&&[\p{L}\p{N}]]"
# Scripts written without spaces have no words to split on, so each letter counts, with its marks.
_UNSPACED = r"[[\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&\p{L}]"
_SPACED = rf"[[\p{{L}}\p{{Nd}}]--{_HAN}--{_UNSPACED}]"
_RUN = regex.compile(rf"({_HAN}+)|({_UNSPACED}\p{{M}}*|{_SPACED}[{_SPACED}\p{{M}}]*)", regex.VERSION1)


class Tokenizer:
    """Splits a text into the words, or Chinese characters, that ROUGE counts."""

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


@functools.lru_cache(maxsize=1 << 17)
def _canonical(word: str, stem: bool) -> str:
    word = unicodedata.normalize("NFKC", word).casefold()
    # ROUGE has always left words of up to three letters unstemmed.
    return _stemmer().stem(word) if stem and len(word) > 3 and word.isascii() else word


@functools.cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer()


MOST_TOKENS = 100_000
ROUGE_TYPES = ("rouge1", "rouge2", "rougeL", "rougeLsum")

References = Iterable[str | Iterable[str]]


class Rouge:
    """ROUGE F1 with the interface of `evaluate`'s rouge. Chinese counts by "char" or by "word"."""

    def __init__(self, chinese_tokens: str = "char") -> None:
        if chinese_tokens not in ("char", "word"):
            raise UsageError(f"ROUGE counts Chinese by 'char' or by 'word', not by {chinese_tokens!r}.")
        self.chinese_tokens = chinese_tokens

    def __call__(self, predictions: Sequence[Prediction]) -> list[Scores]:
        """As a `Metric`: stemmed and times 100, as in run_summarization.py. A row without references gets none."""
        scored = [row for row in predictions if row.can_be_scored]
        texts: dict[str, Any] = {
            "predictions": [row.text for row in scored],
            "references": [x.references for x in scored],
        }
        columns = self.compute(**texts, use_stemmer=True, use_aggregator=False) if scored else {}
        found = ({name: 100 * values[n] for name, values in columns.items()} for n in range(len(scored)))
        signature = {"rouge_signature": self.signature(use_stemmer=True)}
        return [next(found) | signature if row.can_be_scored else {} for row in predictions]

    def compute(
        self,
        *,
        predictions: Iterable[str],
        references: References,
        use_stemmer: bool = False,
        use_aggregator: bool = True,
        rouge_types: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Each type's mean score in 0..1, or its list of row scores if `use_aggregator` is false.

        A row with several references gets, for each type, its best score against any of them.
        """
        from rouge_score.rouge_scorer import RougeScorer

        types = _checked_types(ROUGE_TYPES if rouge_types is None else rouge_types)
        tokenizer = Tokenizer(chinese_words=self.chinese_tokens == "word", stem=use_stemmer)
        # The scorer of n-grams is handed tokens in place of texts, so that nothing is tokenized twice.
        counting = RougeScorer([name for name in types if name[-1].isdigit()], tokenizer=SimpleNamespace(tokenize=list))

        def scores_against(reference: str, prediction: str) -> dict[str, float]:
            sides = [list(map(tokenizer.tokenize, split_sentences(text))) for text in (reference, prediction)]
            wholes = [list(itertools.chain.from_iterable(side)) for side in sides]
            if (longest := max(map(len, wholes))) > MOST_TOKENS:
                raise UsageError(f"ROUGE takes texts of {MOST_TOKENS:,} words at most, and one has {longest:,}.")
            found = {name: float(score.fmeasure) for name, score in counting.score(*wholes).items()}
            if "rougeL" in types:
                found["rougeL"] = rouge_l(*wholes)
            if "rougeLsum" in types:
                found["rougeLsum"] = rouge_lsum(*sides)
            return found

        rows = [
            [scores_against(each, text) for each in targets] for text, targets in _checked_rows(predictions, references)
        ]
        scores = {name: [max(each[name] for each in row) for row in rows] for name in types}
        return {name: fmean(values) for name, values in scores.items()} if use_aggregator else scores

    def intervals(
        self,
        *,
        predictions: Iterable[str],
        references: References,
        use_stemmer: bool = False,
        rouge_types: Sequence[str] | None = None,
        confidence: float = 0.95,
        seed: int = 0,
    ) -> dict[str, Interval]:
        """The means of `compute`, each with its bootstrap confidence interval."""
        texts: dict[str, Any] = {"predictions": predictions, "references": references}
        scores = self.compute(**texts, use_stemmer=use_stemmer, use_aggregator=False, rouge_types=rouge_types)
        return {name: mean_interval(rows, confidence=confidence, seed=seed) for name, rows in scores.items()}

    def signature(self, use_stemmer: bool = False) -> str:
        """All that a score depends on besides the text. Scores compare only where this agrees."""
        stemmer = "porter" if use_stemmer else "none"
        return (
            f"tokens:unicode+zh-{self.chinese_tokens}|stem:{stemmer}|sentences:{SPLITTER}"
            f"|refs:best|agg:mean-f1|seqport:{__version__}"
        )


def words_beyond_the_limit(text: str) -> int | None:
    """The number of its words, if ROUGE would refuse that many."""
    if len(text) <= MOST_TOKENS:
        return None

    count = len(Tokenizer(chinese_words=False, stem=False).tokenize(text))
    return count if count > MOST_TOKENS else None


def _checked_types(types: Sequence[str]) -> list[str]:
    names = [types] if isinstance(types, str) else list(types)
    for name in names:
        if not re.fullmatch(r"rouge([1-9]|L|Lsum)", name):
            raise UsageError(f"{name!r} is not a ROUGE type. Use rouge1 to rouge9, rougeL or rougeLsum.")
    return names


def _checked_rows(predictions: Iterable[str], references: References) -> list[tuple[str, list[str]]]:
    if isinstance(predictions, str) or isinstance(references, str):
        raise UsageError("ROUGE takes lists of predictions and references. Put a single text in a list.")
    outputs = cells_of(predictions)
    targets = [_as_list(row) for row in cells_of(references)]
    if len(outputs) != len(targets):
        raise UsageError(
            f"There are {len(outputs)} predictions but {len(targets)} references. "
            "Give one reference, or one list of references, for each prediction."
        )
    if not outputs:
        raise UsageError("There is nothing to score: ROUGE needs at least one prediction.")
    rows = list(zip(outputs, targets, strict=True))
    for index, (output, texts) in enumerate(rows):
        if not texts:
            raise UsageError(f"The row at index {index} has no reference. Leave such rows out.")
        for text in (output, *texts):
            if not isinstance(text, str):
                raise UsageError(
                    f"ROUGE scores text, but the row at index {index} holds {type(text).__name__}. "
                    "Decode token ids first, and give a missing prediction as ''."
                )
    return rows


def _as_list(references: str | Iterable[str]) -> list[str]:
    several = isinstance(references, Iterable) and not isinstance(references, str)
    return list(references) if several else [references]  # type: ignore[list-item]


# ROUGE-L and ROUGE-Lsum as rouge-score defines them, with a whole column of its table in one integer.
# The step is that of Crochemore, Iliopoulos, Pinzon and Reid (2001). A bit is 0 where the column's value rises.

Tokens = Sequence[str]
_COLUMNS_HELD = 512
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def rouge_l(reference: Tokens, prediction: Tokens) -> float:
    table = _Table([reference], set(prediction))
    [last] = collections.deque(table.columns(table.rows, prediction), maxlen=1)
    return _f1(len(reference) - last.bit_count(), len(reference), len(prediction))


def rouge_lsum(reference: Sequence[Tokens], prediction: Sequence[Tokens]) -> float:
    """Both are lists of sentences. A reference's token counts if any predicted sentence shares it in order."""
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
