"""What a judge says of a summary: how well its source supports it, and how much of what matters it covers."""

import functools
import hashlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from seqport.backends.ranks import Ranks
from seqport.data import legibility
from seqport.errors import UsageError
from seqport.faithfulness import JUDGE_CURE
from seqport.faithfulness.judge import Examiner
from seqport.inference import batches
from seqport.inference.cutting import pieces
from seqport.metrics.base import NO_TEXT, UNREADABLE, Prediction, Scores, cells_of
from seqport.metrics.sentences import SPLITTER, statement_spans
from seqport.metrics.terms import terms_of
from seqport.version import __version__

_ROWS_AT_ONCE = 32
Span = tuple[int, int]


class Scorer:
    """A `Judge` of support. A summary scores as its weakest sentence, and a sentence as its best passage."""

    score_name = "faithfulness"

    def __init__(self, load: Callable[[Sequence[str]], tuple[str, Examiner]]) -> None:
        """`load` gives a name and a model, for some of the first texts that are to be judged."""
        self._load = load
        self._loaded: tuple[str, Examiner] | None = None
        self._turn = threading.RLock()
        self._last_answers: dict[bytes, float] = {}

    def choose_for(self, texts: Sequence[str]) -> tuple[str, Examiner]:
        """The first choice stands, so that all scores are of one judge."""
        with self._turn:
            self._loaded = self._loaded or self._load(legibility.sample(texts))
            return self._loaded

    @property
    def name(self) -> str:
        return self.choose_for(())[0]

    @property
    def threshold(self) -> float:
        return self._judge.threshold

    @property
    def _judge(self) -> Examiner:
        return self.choose_for(())[1]

    def __call__(self, predictions: Sequence[Prediction]) -> list[Scores]:
        rows = [("", "") if row.skipped else (row.text, row.source) for row in predictions]
        found = self._judged(_checked_rows(*zip(*rows, strict=True)), Ranks(None))
        return [{self.score_name: score, "sentences": sentences} for score, sentences in found]

    def check(self, sources: Iterable[str]) -> None:
        self._refuse_unreadable([(source,) for source in sources])

    def compute(
        self, *, predictions: Iterable[str], sources: Iterable[str], ranks: Ranks | None = None
    ) -> dict[str, Any]:
        """`faithfulness` is the mean of `rows`, and `details` has each summary's sentences.

        A row scores None if it has no text, or if it or the judge's answer cannot be read.
        `unscored` counts those. With a backend's `ranks`, all of them must make this call, and they share its work.
        """
        rows = _checked_rows(predictions, sources)
        self._refuse_unreadable(rows)
        scores, details = map(list, zip(*self._judged(rows, ranks or Ranks(None)), strict=True))
        given = [score for score in scores if score is not None]
        mean = fmean(given) if given else None
        return {"faithfulness": mean, "rows": scores, "details": details, "unscored": len(scores) - len(given)}

    def signature(self) -> str:
        """All that a score depends on besides the text. Scores compare only where this agrees."""
        asked, folder = hashlib.sha256(repr(self._judge.asked).encode()).hexdigest()[:8], Path(self.name).expanduser()
        name = folder.name if folder.is_dir() or folder.is_absolute() else self.name
        return (
            f"judge:{name or 'unnamed'}|weights:{self._judge.digest[:16]}|prompt:{asked}"
            f"|passage:{self._judge.passage_length}|sentences:{SPLITTER}|agg:best-passage,weakest-sentence"
            f"|seqport:{__version__}"
        )

    @property
    def identity(self) -> str:
        """The signature without the judge's name, and without what an upgrade changes, after which a run resumes."""
        return self.signature().partition("|weights:")[2].partition("|seqport:")[0].replace(SPLITTER, "rules")

    def _obstacle(self, texts: Sequence[str]) -> str:
        if not any(map(legibility.has_words, texts)):
            return NO_TEXT
        with self._turn:
            return "" if all(map(self._judge.can_read, texts)) else UNREADABLE

    def _refuse_unreadable(self, rows: Sequence[Sequence[str]]) -> None:
        self.choose_for([row[-1] for row in rows])
        legibility.refuse_if_mostly_unreadable(map(self._obstacle, rows), "texts", f"The judge {self.name}", JUDGE_CURE)

    def _judged(self, rows: Sequence[tuple[str, str]], ranks: Ranks) -> list[tuple[float | None, list[dict[str, Any]]]]:
        """Each row's score and its sentences."""
        self.choose_for([source for _, source in rows])
        obstacles = list(map(self._obstacle, rows))
        readable = [("", "") if obstacle else row for row, obstacle in zip(rows, obstacles, strict=True)]
        details: list[list[dict[str, Any]]] = []
        answers: dict[bytes, float] = {}
        with self._turn, tqdm(desc="Judging", total=len(rows), unit=" rows", delay=2, leave=False, disable=None) as bar:
            for chunk in batches.chunks(readable, _ROWS_AT_ONCE):
                details += self._details(chunk, answers, ranks)
                bar.update(len(chunk))
        self._last_answers = answers
        scores = (np.min([sentence["score"] for sentence in sentences] or 0.0) for sentences in details)
        return [
            (None, []) if obstacle or np.isnan(score) else (float(score), sentences)
            for obstacle, score, sentences in zip(obstacles, scores, details, strict=True)
        ]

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

    def _answer(self, prompts: Sequence[object], answers: dict[bytes, float], ranks: Ranks) -> None:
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
        # An answer that cannot be read might have been a yes, so only a yes outweighs it.
        pairs = zip(scores, passages, strict=True)
        score, passage = max(pairs, key=lambda pair: np.nan_to_num(pair[0], nan=0.5), default=(0.0, (0, 0)))
        found = {"text": summary[slice(*sentence)], "span": list(sentence), "score": score}
        return found | {"doubtful": score < self.threshold, "source_span": list(passage)}

    def _passages(self, source: str) -> list[Span]:
        length = self._judge.passage_length
        return list(pieces(source, self._judge.count, length, overlap=length // 4)) if source.strip() else []

    def _sentences(self, summary: str) -> Iterator[Span]:
        for start, end in statement_spans(summary):
            for first, last in pieces(summary[start:end], self._judge.count, self._judge.sentence_length):
                if legibility.has_words(summary[start + first : start + last]):
                    yield start + first, start + last


def _key(prompt: object) -> bytes:
    return hashlib.blake2b(repr(prompt).encode(), digest_size=16).digest()


def _checked_rows(predictions: Iterable[str], sources: Iterable[str]) -> list[tuple[str, str]]:
    if isinstance(predictions, str) or isinstance(sources, str):
        raise UsageError("Faithfulness takes lists of predictions and sources. Put a single text in a list.")
    summaries, documents = cells_of(predictions), cells_of(sources)
    if len(summaries) != len(documents) or not summaries:
        raise UsageError(f"There are {len(summaries)} predictions and {len(documents)} sources. Give one for each.")
    for index, row in enumerate(zip(summaries, documents, strict=True)):
        if strays := [type(text).__name__ for text in row if not isinstance(text, str)]:
            raise UsageError(f"Faithfulness scores text, but the row at index {index} holds {strays[0]}.")
    return [(_encodable(summary), _encodable(source)) for summary, source in zip(summaries, documents, strict=True)]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


# Coverage. A judge of support alone would praise a summary that says nothing.

MAIN_SENTENCES = 3
_LONGEST_SENTENCE = 600  # characters


def coverage_of(rows: Sequence[Prediction], judge: Scorer | None) -> list[float | None]:
    """Each summary's coverage of its best reference or, for a row without one, of its source's main sentences.

    It is the mean of two shares: of their terms that the summary has, and of their sentences that a judge finds it
    to support. A judge alone gives nothing for half a sentence, and terms alone nothing for other words.
    """
    content_of = functools.cache(main_content)  # Several systems have summarized the same source.
    targets = [[] if row.skipped else list(row.references) or [content_of(row.source)] for row in rows]
    pairs = [(row.text, target) for row, own in zip(rows, targets, strict=True) for target in own]
    judged = judge([Prediction(None, target, source=summary) for summary, target in pairs]) if judge and pairs else ()
    remaining = (_share(*pair, judged[place] if judge else None) for place, pair in enumerate(pairs))
    by_row = ([next(remaining) for _ in own] for own in targets)
    return [max((score for score in own if score is not None), default=None) for own in by_row]


def _share(summary: str, target: str, judged: Scores | None) -> float | None:
    said, wanted = set(terms_of(summary)), set(terms_of(target))
    if not wanted or (judged and not judged["sentences"]):
        return None
    of_terms = len(said & wanted) / len(wanted)
    if not judged:
        return of_terms
    # A small judge finds some support in any text, so a sentence that shares no term with the summary gets none.
    supported = (row["score"] * (not said.isdisjoint(terms_of(row["text"]))) for row in judged["sentences"])
    return (of_terms + fmean(supported)) / 2


def main_content(source: str) -> str:
    """The sentences with most of the terms that the text keeps coming back to. Each next one must add new terms."""
    sentences = [source[start:end][:_LONGEST_SENTENCE] for start, end in statement_spans(source)]
    terms = [set(terms_of(sentence)) for sentence in sentences]
    weights = {term: math.log(1 + count) for term, count in Counter(term for own in terms for term in own).items()}
    left, chosen = list(range(len(sentences))), list[int]()
    while left and len(chosen) < MAIN_SENTENCES:
        best = max(left, key=lambda n: math.fsum(weights[term] for term in terms[n]) / math.sqrt(len(terms[n]) + 4))
        weights |= dict.fromkeys(terms[best], 0.0)
        chosen.append(left.pop(left.index(best)))
    return "\n".join(sentences[place] for place in sorted(chosen))
