"""How well some summaries keep to their sources: by the checks that need no model, and by a judge if one was asked."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from seqport.metrics import Interval, Prediction, mean_interval
from seqport.metrics.checks import check


class Support:
    def __init__(self, rows: Sequence[Prediction], sources: Sequence[str], signature: str | None) -> None:
        self.rows = rows
        self.sources = sources
        self.signature = signature
        self.checks = [check(row.text, source) for row, source in zip(rows, sources, strict=True)]
        self.scores = faithfulness_of(rows)

    @property
    def faithfulness(self) -> Interval:
        return mean_interval(self.scores)

    def shares(self) -> dict[str, float]:
        """By their titles."""
        found = {
            "With a number that the source lacks": fmean(bool(each.missing_numbers) for each in self.checks),
            "New word pairs": fmean(each.new_share for each in self.checks),
            "Repeating themselves": fmean(each.repeats_itself for each in self.checks),
        }
        doubtful = {"With a doubtful sentence": fmean(bool(doubts(row)) for row in self.rows)}
        return doubtful | found if self.scores else found

    def least_supported(self, count: int) -> list[int]:
        """Their places. Without a judge, only those that a check points at."""
        if self.scores:
            return sorted(range(len(self.rows)), key=self.scores.__getitem__)[:count]
        flagged = [n for n, each in enumerate(self.checks) if each.missing_numbers or each.repeats_itself]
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


def faithfulness_of(rows: Sequence[Prediction]) -> list[float]:
    """Empty unless every row was judged."""
    scores = [row.scores["faithfulness"] for row in rows if row.scores.get("faithfulness") is not None]
    return scores if len(scores) == len(rows) else []


def doubts(row: Prediction) -> list[Mapping[str, Any]]:
    return [sentence for sentence in row.scores.get("sentences", ()) if sentence["doubtful"]]
