"""Which sentences of the documents each sentence of a summary rests on, by the words that they share."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from seqport.data import Example
from seqport.data.legibility import has_words
from seqport.inference.cutting import pieces
from seqport.metrics.base import Citation, Judge, Prediction
from seqport.metrics.flaws import runs_of
from seqport.metrics.sentences import statement_spans
from seqport.metrics.terms import terms_of
from seqport.wording import printable

MOST_SOURCES = 3
LONGEST_SOURCE = 500  # characters. Automatic captions have no stops, and would be one sentence.
_ENOUGH = 0.4  # of a sentence's terms must be in its sources
_WORTH_ADDING = 0.15  # of a sentence's weight must be new in a second or third source
_WRAPPED = re.compile(r"(?<![.!?:\n])\n(?=[a-z])")

Span = tuple[int, int]
Feature = str | tuple[str, ...]  # a term, or two that follow each other


class _Source(NamedTuple):
    citation: Citation  # It does not yet say which sentence of the summary cites it.
    shared: set[Feature]  # what it has in common with the summary
    terms: int


def claims_of(summary: str) -> list[Span]:
    """Its sentences, which citations number from 1."""
    return [span for span in statement_spans(summary) if has_words(summary[slice(*span)])]


def cited(summary: Prediction, shares: Sequence[tuple[str, Iterable[Example]]]) -> Prediction:
    """With its citations, and the numbers of the sentences that nothing supports.

    Each share is a part of its text, in order, with the documents which that part was written from.
    """
    claims = list(enumerate(claims_of(summary.text), 1))
    citations: list[Citation] = []
    end = 0
    for text, documents in shares:
        end = (start := summary.text.index(text, end)) + len(text)
        own = [
            (number, span, terms_of(summary.text[slice(*span)])) for number, span in claims if start <= span[0] < end
        ]
        sources, weights = _sources(documents, {feature for *_, terms in own for feature in _features(terms)})
        for number, span, terms in own:
            found = _best(terms, sources, weights)
            citations += ({"sentence": number, "summary_span": list(span), **source.citation} for source in found)
    unsupported = {number for number, _ in claims} - {citation["sentence"] for citation in citations}
    return replace(summary, citations=tuple(citations), unsupported=tuple(sorted(unsupported)))


def with_support(summaries: Sequence[Prediction], judge: Judge) -> list[Prediction]:
    """Each citation also says how well all that its sentence cites supports that, by the judge."""
    groups = [[list(own) for _, own in _by_sentence(summary)] for summary in summaries]
    asked = [
        Prediction(None, summary.text[slice(*own[0]["summary_span"])], source="\n".join(x["text"] for x in own))
        for summary, sentences in zip(summaries, groups, strict=True)
        for own in sentences
    ]
    scores = (row[judge.score_name] for row in (judge(asked) if asked else ()))
    scored = ([(own, next(scores)) for own in sentences] for sentences in groups)
    return [
        replace(summary, citations=tuple(x | {"support": score} for own, score in sentences for x in own))
        for summary, sentences in zip(summaries, scored, strict=True)
    ]


def _by_sentence(summary: Prediction) -> Iterator[tuple[int, Iterator[Citation]]]:
    return itertools.groupby(summary.citations or (), key=lambda citation: citation["sentence"])


def _features(terms: list[str]) -> set[Feature]:
    return {*terms, *runs_of(terms, 2)}


def _sources(documents: Iterable[Example], wanted: set[Feature]) -> tuple[list[_Source], dict[Feature, float]]:
    """The sentences that share anything with the summary, and the weight of each feature: more if it is rare."""
    sources, total = [], 0
    for document in documents if wanted else ():
        text = document.as_read
        for start, end in _sentences(text):
            total += 1
            if shared := _features(terms := terms_of(text[start:end])) & wanted:
                place = document.file.place_of(start) if document.file else {}
                citation = {"id": document.id, "span": [start, end], "text": text[start:end], **place}
                sources.append(_Source(citation, shared, len(terms)))
    counts = Counter(feature for source in sources for feature in source.shared)
    return sources, defaultdict(float, {feature: math.log(1 + total / count) for feature, count in counts.items()})


def _sentences(text: str) -> Iterator[Span]:
    for start, end in statement_spans(_WRAPPED.sub(" ", text)):
        for first, last in pieces(text[start:end], len, LONGEST_SOURCE):
            piece = text[start + first : start + last]
            yield start + last - len(piece.lstrip()), start + first + len(piece.rstrip())


def _best(terms: list[str], sources: Sequence[_Source], weights: dict[Feature, float]) -> list[_Source]:
    """Sources are chosen one by one, each to cover most of what is left. In a tie, the shorter one wins."""
    left, chosen = _features(terms), list[_Source]()
    whole = math.fsum(weights[feature] for feature in left)

    def gain(source: _Source) -> float:
        is_elsewhere = chosen and source.citation["id"] != chosen[0].citation["id"]
        return math.fsum(weights[feature] for feature in source.shared & left) / (2 if is_elsewhere else 1)

    while sources and len(chosen) < MOST_SOURCES:
        best = max(sources, key=lambda source: (gain(source), -source.terms))
        if gain(best) <= _WORTH_ADDING * whole * bool(chosen):
            break
        chosen.append(best)
        left -= best.shared
    return chosen if len(set(terms) - left) >= _ENOUGH * len(set(terms)) else []


# For people to read


class Sentence(NamedTuple):
    before: str  # what lies between it and the last one
    text: str
    references: list[int]  # none if nothing supports it


def numbered(summary: Prediction) -> tuple[list[Sentence], list[Citation]]:
    """Its sentences, and its references, which are numbered from 1. A source that is cited twice has one number."""
    numbers: dict[tuple[object, ...], tuple[int, Citation]] = {}
    references = defaultdict(list)
    for citation in summary.citations or ():
        number, _ = numbers.setdefault((citation["id"], *citation["span"]), (len(numbers) + 1, citation))
        references[citation["sentence"]].append(number)
    spans = [(0, 0), *claims_of(summary.text)]
    sentences = [
        Sentence(summary.text[earlier[1] : span[0]], summary.text[slice(*span)], references[number])
        for number, (earlier, span) in enumerate(itertools.pairwise(spans), 1)
    ]
    return sentences, [citation for _, citation in numbers.values()]


def place_of(citation: Citation) -> str:
    name = citation["id"] if isinstance(citation["id"], str) else f"row {citation['id']}"
    if "time" in citation:
        minutes, seconds = divmod(int(citation["time"]), 60)
        clock = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
        return f"{name}, at {clock}:{seconds:02}"
    return f"{name}, page {citation['page']}" if "page" in citation else name


def omissions(summary: Prediction) -> Iterator[str]:
    for each in summary.left_out:
        is_named = each["error"].startswith(str(each["id"]))
        yield f"Left out: {each['error']}" if is_named else f"Left out: {place_of(each)} ({each['error']})."


def as_text(summary: Prediction) -> str:
    """The summary, then a line for each reference and for each file that failed, then an empty one."""
    sentences, references = numbered(summary)
    support = {citation["sentence"]: citation.get("support") for citation in summary.citations or ()}
    line = ""
    for number, sentence in enumerate(sentences, 1):
        marks = "".join(f"[{reference}]" for reference in sentence.references) or "[no source found]"
        judged = "" if support.get(number) is None else f" (support {support[number]:.2f})"
        line += f"{sentence.before}{sentence.text} {marks}{judged}"
    lines = list(filter(None, line.splitlines())) or [f"({summary.error or summary.skipped or 'an empty summary'})"]
    lines += (f"  [{number}] {place_of(each)}: {each['text']}" for number, each in enumerate(references, 1))
    lines += (f"  {notice}" for notice in omissions(summary))
    return "".join(printable(" ".join(line.splitlines())) + "\n" for line in lines) + "\n"
