"""How runs differ: the way to check that two frameworks agree, or that a change helped. The first is the yardstick."""

import functools
import string
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from seqport.errors import UsageError
from seqport.metrics import Interval, paired_interval
from seqport.metrics.base import same_judge
from seqport.reports.predictions import Prediction, RowScores, line_up, mean_words, score_rows, verdict
from seqport.reports.runs import SPLIT_TITLES, Run, show_setting
from seqport.reports.support import faithfulness_of
from seqport.runs import contents


class Entry:
    """One run's summaries of a split, in the order of the yardstick's."""

    def __init__(self, label: str, run: Run, split: str, yardstick: "Entry | None") -> None:
        self.label = label
        self.run = run
        self.yardstick: Entry = yardstick or self
        self.rows = run.predictions[split] if yardstick is None else _matched(yardstick, run, split)
        self.scored = [row for row in self.rows if row.references]
        self.cut_off = fmean(row.hit_limit for row in self.rows)
        self.faithfulness = faithfulness_of(self.rows)
        self.judge = run.results_of(split).get("faithfulness_signature", "")
        self.words = mean_words(row.text for row in self.rows)

    @functools.cached_property
    def scores(self) -> RowScores:
        return score_rows(self.yardstick.run.rouge, self.scored) if self.scored else {}

    @property
    def reference_words(self) -> float:
        return mean_words(text for row in self.scored for text in row.references)

    @property
    def changed(self) -> list[tuple[Prediction, Prediction]]:
        return [pair for pair in zip(self.yardstick.rows, self.rows, strict=True) if pair[0].text != pair[1].text]

    def gap(self, name: str) -> Interval:
        return paired_interval(self.yardstick.scores[name], self.scores[name])

    @property
    def faithfulness_gap(self) -> Interval | None:
        """None unless one judge, asked in one way, has scored both."""
        if self.faithfulness and self.yardstick.faithfulness and same_judge(self.judge, self.yardstick.judge):
            return paired_interval(self.yardstick.faithfulness, self.faithfulness)
        return None

    def verdict(self, gap: Interval, rows: int | None = None) -> str:
        if (side := verdict(gap, rows or len(self.scored))) is None:
            return "too few rows to tell"
        return f"{(self if side > 0 else self.yardstick).label} is higher" if side else "no clear difference"

    def extremes(self, count: int) -> dict[str, list[tuple[float, Prediction, Prediction]]]:
        """The rows of largest gain and of largest loss in ROUGE-L, each with the yardstick's and its own summary."""
        gains = (own - other for own, other in zip(self.scores["rougeL"], self.yardstick.scores["rougeL"], strict=True))
        rows = sorted(zip(gains, self.yardstick.scored, self.scored, strict=True), key=lambda row: -row[0])
        return {"gains": [x for x in rows if x[0] > 0][:count], "losses": [x for x in rows[::-1] if x[0] < 0][:count]}


class Comparison:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.runs = {_label(place): Run.load(folder) for place, folder in enumerate(folders)}
        for path in (path for run in self.runs.values() for path in run.unfinished):
            contents.check_whole(path)

    def settings(self) -> dict[str, list[str]]:
        """Each run's value of the settings that are not the same in all."""
        runs = [run.settings for run in self.runs.values()]
        names = sorted({name for settings in runs for name in settings} - {"output_dir"})
        differing = [name for name in names if any(settings.get(name) != runs[0].get(name) for settings in runs)]
        return {name: [show_setting(own[name]) if name in own else "-" for own in runs] for name in differing}

    def entries(self, split: str) -> list[Entry]:
        """Of the runs that summarized it."""
        entries: list[Entry] = []
        for label, run in self.runs.items():
            if split in run.predictions:
                entries.append(Entry(label, run, split, entries[0] if entries else None))
        return entries


def _label(place: int) -> str:
    return (_label(place // 26 - 1) if place >= 26 else "") + string.ascii_uppercase[place % 26]


def _matched(yardstick: Entry, run: Run, split: str) -> Sequence[Prediction]:
    what = SPLIT_TITLES[split].lower()
    first = yardstick.run.folder
    rows = line_up(yardstick.rows, run.predictions[split], f"The {what} of {first}", f"that of {run.folder}")
    for theirs, own in zip(yardstick.rows, rows, strict=True):
        if set(theirs.references) != set(own.references):
            raise UsageError(
                f"{first} and {run.folder} have different references for the id {own.id!r} of their "
                f"{what}, so they summarized different rows. Run both on the same file."
            )
    return rows
