"""How much of what matters a summary says. A judge of support alone would praise one that says nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from seqport.faithfulness.score import Scorer
from seqport.metrics.base import Prediction, Scores
from seqport.metrics.sentences import statement_spans
from seqport.metrics.terms import terms_of

MAIN_SENTENCES = 3
_LONGEST_SENTENCE = 600  # characters


def coverage_of(rows: Sequence[Prediction], judge: Scorer | None) -> list[float | None]:
    """Each summary's coverage of its best reference or, for a row without one, of its source's main sentences.

    It is the mean of two shares: of their terms that the summary has, and of their sentences that a judge finds it
    to support. A judge alone gives nothing for half a sentence, and terms alone nothing for other words.
    """
    targets = [[] if row.skipped else list(row.references) or [main_content(row.source)] for row in rows]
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
