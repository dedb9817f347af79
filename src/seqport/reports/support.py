"""How well some summaries keep to their sources: by the checks that need no model, and by a judge if one was asked."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from seqport.metrics import Interval, Prediction, mean_interval
from seqport.metrics.base import FAILED, NO_ANSWER, NO_TEXT, UNREADABLE
from seqport.metrics.checks import check
from seqport.metrics.flaws import COPIES, LOOPS, described, flaws
from seqport.wording import counted

FACTS_UNCHECKED = (
    "Facts were not checked, so any of these summaries may be false. Read some beside their documents, "
    "or name a judge with --faithfulness_model."
)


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
            yield f"Summaries with a number that their source lacks: {count:,} of {len(self._written):,}."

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
    if phrases := list(described(Counter(flaw for each in row_flaws for flaw in each))):
        yield f"Of the summaries of {counted(skipped[''], 'document')}, {', '.join(phrases)}."
    causes = {NO_TEXT: "with no text", UNREADABLE: "that the model cannot read", FAILED: "whose file could not be read"}
    causes[NO_ANSWER] = "that the model did not answer for"
    for reason, cause in causes.items():
        if skipped[reason]:
            yield f"{counted(skipped[reason], 'row')} {cause} got no summary and no score."


def facts_of(rows: Sequence[Prediction]) -> str:
    """Whether a judge has checked them, and what it found."""
    if not (judged := faithfulness_of(rows)):
        was_asked = sum("faithfulness" in row.scores and not row.skipped for row in rows)
        return f"The judge has scored none of the {counted(was_asked, 'row')}." if was_asked else FACTS_UNCHECKED
    doubted = sum(bool(doubts(rows[place])) for place in judged)
    unjudged = sum(not row.skipped for row in rows) - len(judged)
    return (
        f"A judge checked the facts, and doubts {doubted:,} of {len(judged):,}. It misses many errors, and some of its "
        "doubts are wrong, so read the sources."
    ) + f" It has not scored {counted(unjudged, 'row')}, which it cannot read or gave no answer for." * bool(unjudged)


def faithfulness_of(rows: Sequence[Prediction]) -> dict[int, float]:
    return scores_of(rows, "faithfulness")


def scores_of(rows: Sequence[Prediction], name: str) -> dict[int, float]:
    """By their places, for the rows that have this score."""
    return {n: score for n, row in enumerate(rows) if (score := row.scores.get(name)) is not None}


def doubts(row: Prediction) -> list[Mapping[str, Any]]:
    return [sentence for sentence in row.scores.get("sentences", ()) if sentence["doubtful"]]
