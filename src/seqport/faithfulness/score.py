"""A summary scores as its weakest sentence, and a sentence as its best passage."""

import hashlib
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from seqport.backends.ranks import Ranks
from seqport.errors import UsageError
from seqport.faithfulness.judge import Questioner
from seqport.inference import batches
from seqport.inference.cutting import pieces
from seqport.metrics.base import Prediction, Scores
from seqport.metrics.sentences import sentence_spans
from seqport.version import __version__

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 32
_MOST_UNKNOWN = 0.1  # of a text's letters, before the judge is said not to read it
Span = tuple[int, int]


class Scorer:
    """A `Judge` of how well each source supports its summary."""

    score_name = "faithfulness"

    def __init__(self, name: str, questioner: Questioner) -> None:
        self.name = name
        self.threshold = questioner.question.threshold
        folder = Path(name).expanduser()
        self._public_name = folder.name if folder.is_dir() or folder.is_absolute() else name
        self._judge = questioner
        self._turn = threading.RLock()
        self._last_answers: dict[bytes, float] = {}
        self._has_warned = False

    def __call__(self, predictions: Sequence[Prediction]) -> list[Scores]:
        found = self.compute(predictions=[row.text for row in predictions], sources=[row.source for row in predictions])
        rows = zip(found["rows"], found["details"], strict=True)
        return [{self.score_name: score, "sentences": sentences} for score, sentences in rows]

    def compute(
        self, *, predictions: Iterable[str], sources: Iterable[str], ranks: Ranks | None = None
    ) -> dict[str, Any]:
        """`faithfulness` is the mean of `rows`, and `details` has each summary's sentences.

        With a backend's `ranks`, all of them must make this call, and they share its work.
        """
        rows = _checked_rows(predictions, sources)
        details: list[list[dict[str, Any]]] = []
        answers: dict[bytes, float] = {}
        with self._turn, tqdm(desc="Judging", total=len(rows), unit=" rows", delay=2, leave=False, disable=None) as bar:
            self._warn_if_unreadable(rows)
            for chunk in batches.chunks(rows, _ROWS_AT_ONCE):
                details += self._details(chunk, answers, ranks or Ranks(None))
                bar.update(len(chunk))
        self._last_answers = answers
        scores = [min((sentence["score"] for sentence in sentences), default=0.0) for sentences in details]
        return {"faithfulness": fmean(scores), "rows": scores, "details": details}

    def signature(self) -> str:
        """All that a score depends on besides the text. Scores compare only where this agrees."""
        question = self._judge.question
        asked = hashlib.sha256(repr((question.prompt, *question.answers)).encode()).hexdigest()[:8]
        return (
            f"judge:{self._public_name or 'unnamed'}|weights:{self._judge.digest[:16]}|prompt:{asked}"
            f"|passage:{self._judge.passage_length}|sentences:rules|agg:best-passage,weakest-sentence|seqport:{__version__}"
        )

    @property
    def identity(self) -> str:
        """The signature without the judge's name and seqport's version, which change no score."""
        return self.signature().partition("|weights:")[2].partition("|seqport:")[0]

    def _details(
        self, rows: Sequence[tuple[str, str]], answers: dict[bytes, float], ranks: Ranks
    ) -> Iterator[list[dict[str, Any]]]:
        judge = self._judge
        passages = {source: self._passages(source) for source in dict.fromkeys(source for _, source in rows)}
        prompts = [
            {
                sentence: [judge.prompt(source[a:b], summary[slice(*sentence)]) for a, b in passages[source]]
                for sentence in self._sentences(summary)
            }
            for summary, source in rows
        ]
        self._answer([prompt for row in prompts for each in row.values() for prompt in each], answers, ranks)
        for (summary, source), row in zip(rows, prompts, strict=True):
            yield [
                self._verdict(summary, sentence, passages[source], [answers[_key(prompt)] for prompt in each])
                for sentence, each in row.items()
            ]

    def _answer(self, prompts: Sequence[str], answers: dict[bytes, float], ranks: Ranks) -> None:
        """Nothing is asked twice in a call, or in two that follow each other."""
        keyed = {_key(prompt): prompt for prompt in prompts}
        answers |= {key: self._last_answers[key] for key in keyed if key in self._last_answers}
        if new := [key for key in keyed if key not in answers]:
            found = np.zeros(len(new))
            with ranks.together():
                if own := list(ranks.own(range(len(new)))):
                    found[own] = self._judge.probabilities([keyed[new[place]] for place in own])
            answers.update(zip(new, ranks.total(found).tolist(), strict=True))

    def _verdict(self, summary: str, sentence: Span, passages: Sequence[Span], scores: list[float]) -> dict[str, Any]:
        score, passage = max(zip(scores, passages, strict=True), key=lambda pair: pair[0], default=(0.0, (0, 0)))
        found = {"text": summary[slice(*sentence)], "span": list(sentence), "score": score}
        return found | {"doubtful": score < self.threshold, "source_span": list(passage)}

    def _passages(self, source: str) -> list[Span]:
        length = self._judge.passage_length
        return list(pieces(source, self._judge.count, length, overlap=length // 4)) if source.strip() else []

    def _sentences(self, summary: str) -> Iterator[Span]:
        for start, end in sentence_spans(summary):
            for first, last in pieces(summary[start:end], self._judge.count, self._judge.sentence_length):
                if any(map(str.isalnum, summary[start + first : start + last])):
                    yield start + first, start + last

    def _warn_if_unreadable(self, rows: Sequence[tuple[str, str]]) -> None:
        unreadable = sum(max(map(self._judge.unknown_share, row)) > _MOST_UNKNOWN for row in rows)
        if unreadable and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The judge %s cannot read %d of %d rows: its vocabulary lacks their letters, so their scores mean "
                "nothing. Choose a judge that knows their language.",
                *(self.name, unreadable, len(rows)),
            )


def _key(prompt: str) -> bytes:
    return hashlib.blake2b(prompt.encode(), digest_size=16).digest()


def _checked_rows(predictions: Iterable[str], sources: Iterable[str]) -> list[tuple[str, str]]:
    if isinstance(predictions, str) or isinstance(sources, str):
        raise UsageError("Faithfulness takes lists of predictions and sources. Put a single text in a list.")
    summaries, documents = list(predictions), list(sources)
    if len(summaries) != len(documents) or not summaries:
        raise UsageError(f"There are {len(summaries)} predictions and {len(documents)} sources. Give one for each.")
    for index, row in enumerate(zip(summaries, documents, strict=True)):
        if strays := [type(text).__name__ for text in row if not isinstance(text, str)]:
            raise UsageError(f"Faithfulness scores text, but the row at index {index} holds {strays[0]}.")
    return [(_encodable(summary), _encodable(source)) for summary, source in zip(summaries, documents, strict=True)]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
