"""How well some summaries keep to their sources: by the checks that need no model, and by a judge if one was asked."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from seqport.metrics import Interval, Prediction, mean_interval
from seqport.metrics.base import FAILED, NO_ANSWER, NO_TEXT, UNREADABLE
from seqport.metrics.flaws import COPIES, CUT, EMPTY, LOOPS, check, flaws, wording
from seqport.metrics.length import Limit
from seqport.reports.language import tr

FACTS_UNCHECKED = (
    "Facts were not checked, so any of these summaries may be false. Read some beside their documents, "
    "or name a judge with --faithfulness_model."
)
_SKIPPED = {
    NO_TEXT: "{:row} with no text got no summary and no score.",
    UNREADABLE: "{:row} that the model cannot read got no summary and no score.",
    FAILED: "{:row} whose file could not be read got no summary and no score.",
    NO_ANSWER: "{:row} that the model did not answer for got no summary and no score.",
}


class Support:
    def __init__(self, rows: Sequence[Prediction], sources: Sequence[str], signature: str | None) -> None:
        self.rows = rows
        self.sources = sources
        self.signature = signature
        self.checks = [check(row.text, source) for row, source in zip(rows, sources, strict=True)]
        self.flaws = flaws_of(rows, sources)
        self.scores = faithfulness_of(rows)
        self._written = [place for place, row in enumerate(rows) if not row.skipped]

    @property
    def faithfulness(self) -> Interval:
        return mean_interval(list(self.scores.values()))

    def shares(self) -> dict[str, float]:
        """By their titles."""
        if not self._written:
            return {}
        found = {
            "With a number that the source lacks": fmean(bool(self.checks[n].missing_numbers) for n in self._written),
            "New word pairs": fmean(self.checks[n].new_share for n in self._written),
            "Repeating themselves": fmean(LOOPS in self.flaws[n] for n in self._written),
            "Copying their source": fmean(COPIES in self.flaws[n] for n in self._written),
        }
        if not self.scores:
            return found
        return {"With a doubtful sentence": fmean(bool(doubts(self.rows[n])) for n in self.scores)} | found

    def problems(self) -> Iterator[str]:
        yield from problems_of(self.rows, self.flaws)
        if count := sum(bool(each.missing_numbers) for each in self.checks):
            rows = len(self._written)
            yield tr("Summaries with a number that their source lacks: {count:,} of {rows:,}.", count=count, rows=rows)

    def facts(self) -> str:
        return facts_of(self.rows)

    def least_supported(self, count: int) -> list[int]:
        """Their places. Without a judge, only those that a check points at."""
        if self.scores:
            return sorted(self.scores, key=self.scores.__getitem__)[:count]
        flagged = [n for n in self._written if self.checks[n].missing_numbers or {LOOPS, COPIES} & {*self.flaws[n]}]
        return sorted(flagged, key=lambda n: -len(self.checks[n].missing_numbers))[:count]

    def runs_of_text(self, place: int) -> Iterator[tuple[str, bool]]:
        """The whole summary, piece by piece, and whether each piece is doubtful."""
        text, end = self.rows[place].text, 0
        for start, stop in (sentence["span"] for sentence in doubts(self.rows[place])):
            yield from ((text[end:start], False), (text[start:stop], True))
            end = stop
        yield text[end:], False

    def evidence(self, place: int) -> Iterator[tuple[list[Mapping[str, Any]], str]]:
        """Each best passage with its sentences: the doubtful ones or, if there are none, the weakest."""
        row = self.rows[place]
        weakest = sorted(row.scores.get("sentences", ()), key=lambda sentence: sentence["score"])[:1]
        by_span: dict[tuple[int, int], list[Mapping[str, Any]]] = {}
        for sentence in doubts(row) or weakest:
            by_span.setdefault(tuple(sentence["source_span"]), []).append(sentence)
        return ((sentences, self.sources[place][start:end].strip()) for (start, end), sentences in by_span.items())


def flaws_of(rows: Sequence[Prediction], sources: Sequence[str]) -> list[list[str]]:
    return [
        [] if row.skipped else flaws(row.text, source, row.hit_limit) for row, source in zip(rows, sources, strict=True)
    ]


def problems_of(rows: Sequence[Prediction], row_flaws: Sequence[Sequence[str]]) -> Iterator[str]:
    skipped = Counter(row.skipped for row in rows)
    counts = Counter(flaw for each in row_flaws for flaw in each)
    found = [tr("{:,} {}", n, tr(wording(flaw, n))) for flaw in (LOOPS, COPIES, EMPTY, CUT) if (n := counts[flaw])]
    if found:
        yield tr("Of the summaries of {rows:document}, {flaws}.", rows=skipped[""], flaws=tr(", ").join(found))
    yield from (tr(sentence, skipped[reason]) for reason, sentence in _SKIPPED.items() if skipped[reason])


def facts_of(rows: Sequence[Prediction]) -> str:
    """Whether a judge has checked them, and what it found."""
    if not (judged := faithfulness_of(rows)):
        was_asked = sum("faithfulness" in row.scores and not row.skipped for row in rows)
        return tr("The judge has scored none of the {:row}.", was_asked) if was_asked else tr(FACTS_UNCHECKED)
    unjudged = sum(not row.skipped for row in rows) - len(judged)
    return tr(
        "A judge checked the facts, and doubts {doubted:,} of {rows:,}. It misses many errors, and some of its "
        "doubts are wrong, so read the sources.",
        doubted=sum(bool(doubts(rows[place])) for place in judged),
        rows=len(judged),
    ) + tr(" It has not scored {:row}, which it cannot read or gave no answer for.", unjudged) * bool(unjudged)


def kept_to(limit: Limit, predictions: Sequence[Prediction]) -> str:
    """How these summaries met it."""
    counts = {"{:sentence}": limit.sentences, "{:word}": limit.words}
    named = tr(" and ").join(tr(noun, count) for noun, count in counts.items() if count)
    if not (rows := [row for row in predictions if not row.skipped]):
        return tr("No summary was written under the limit of {}.", named)
    return tr(
        "The limit was {limit}. Of {rows:,} summaries, {within:,} keep to it and {whole:,} end as whole sentences. "
        "On average they use {used:.0%} of the room.",
        limit=named,
        rows=len(rows),
        within=sum(limit.admits(row.text) for row in rows),
        whole=sum(not row.hit_limit for row in rows),
        used=fmean(limit.used_by(row.text) for row in rows),
    )


def faithfulness_of(rows: Sequence[Prediction]) -> dict[int, float]:
    return scores_of(rows, "faithfulness")


def scores_of(rows: Sequence[Prediction], name: str) -> dict[int, float]:
    """By their places, for the rows that have this score."""
    return {n: score for n, row in enumerate(rows) if (score := row.scores.get(name)) is not None}


def doubts(row: Prediction) -> list[Mapping[str, Any]]:
    return [sentence for sentence in row.scores.get("sentences", ()) if sentence["doubtful"]]
