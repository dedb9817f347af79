"""How runs differ: the way to check that two frameworks agree, or that a change helped. The first is the yardstick."""

import functools
import math
import string
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from seqport.errors import UsageError
from seqport.metrics import Interval, paired_interval
from seqport.metrics.base import same_judge
from seqport.reports.language import tr
from seqport.reports.replacing import MEASURES, conclusion
from seqport.reports.runs import (
    ROUGE_LABELS,
    SPLIT_TITLES,
    Prediction,
    RowScores,
    Run,
    line_up,
    mean_words,
    score_rows,
    show_setting,
    verdict,
)
from seqport.reports.support import flaws_of, kept_to, problems_of, scores_of
from seqport.runs import contents
from seqport.wording import aligned, width_of, wrapped

_JUDGED = ("faithfulness", "coverage")
_FEW = 0.05  # of the rows


class Entry:
    """One run's summaries of a split, in the order of the yardstick's."""

    def __init__(
        self, label: str, run: Run, split: str, yardstick: "Entry | None", skipped: Collection[object]
    ) -> None:
        """`skipped` has the ids of the rows that any of the runs gave no summary. None of them scores those."""
        self.label = label
        self.run = run
        self.yardstick: Entry = yardstick or self
        self.rows = run.predictions[split] if yardstick is None else _matched(yardstick, run, split)
        self.scored = [row for row in self.rows if row.references and str(row.id) not in skipped]
        self.cut_off = fmean(row.hit_limit for row in self.rows)
        self.judged = {name: scores for name in _JUDGED if (scores := scores_of(self.rows, name))}
        self.judge = run.results_of(split).get("faithfulness_signature", "")
        self.words = mean_words(row.text for row in self.rows)
        is_validation = split == "eval" or run.result("predict_runtime") is None
        self._has_model_written_references = is_validation and bool(run.result("eval_model_written_labels"))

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

    def judged_gap(self, name: str) -> tuple[Interval, int] | None:
        """With the number of rows that both have a score for. None unless one judge, asked in one way, gave them."""
        theirs, own = self.yardstick.judged.get(name, {}), self.judged.get(name, {})
        if (both := [place for place in own if place in theirs]) and same_judge(self.judge, self.yardstick.judge):
            return paired_interval([theirs[place] for place in both], [own[place] for place in both]), len(both)
        return None

    def conclusion(self) -> Iterator[str]:
        gaps = {name: gap for name in _JUDGED if (gap := self.judged_gap(name))}
        gaps |= {"rougeL": (self.gap("rougeL"), len(self.scored))} if self.scored else {}
        yield from conclusion(self.label, self.yardstick.label, gaps, self._doubt())
        if self._has_model_written_references and self.scored:
            yield tr(
                "A teacher wrote references of the validation rows. Scores against those are only agreement with it."
            )
        shorter, longer = sorted((self, self.yardstick), key=lambda entry: entry.words)
        if "coverage" in gaps and longer.words > 1.5 * shorter.words:
            lengths = (longer.label, longer.words, shorter.label, shorter.words)
            yield tr("{} writes {:.0f} words to {}'s {:.0f}, which helps it to cover more.", *lengths)

    def _doubt(self) -> str:
        """The rows that have no score may well be the hard ones."""
        lacking = sum(
            bool(own.skipped and not theirs.skipped) for theirs, own in zip(self.yardstick.rows, self.rows, strict=True)
        )
        if lacking > _FEW * len(self.rows):
            return tr("{0} has no summary for {1:,} of {2:row}", self.label, lacking, len(self.rows))
        unjudged = max(entry._unjudged for entry in (self, self.yardstick))
        return tr("The judge has not scored {:row}", unjudged) if unjudged > _FEW * len(self.rows) else ""

    @property
    def _unjudged(self) -> int:
        return sum(not row.skipped for row in self.rows) - len(self.judged.get("faithfulness", ())) if self.judge else 0

    def problems(self) -> Iterator[str]:
        """For rows that have their sources."""
        if any(row.source for row in self.rows):
            yield from problems_of(self.rows, flaws_of(self.rows, [row.source for row in self.rows]))
        if count := self._unjudged:
            yield tr("The judge has not scored {:row}, which it cannot read or gave no answer for.", count)

    def verdict(self, gap: Interval, rows: int | None = None) -> str:
        if (side := verdict(gap, rows or len(self.scored))) is None:
            return tr("too few rows to tell")
        return tr("{} is higher", (self if side > 0 else self.yardstick).label) if side else tr("no clear difference")

    def extremes(self, count: int) -> dict[str, list[tuple[float, Prediction, Prediction]]]:
        """The rows of largest gain and of largest loss in ROUGE-L, each with the yardstick's and its own summary."""
        gains = (own - other for own, other in zip(self.scores["rougeL"], self.yardstick.scores["rougeL"], strict=True))
        rows = sorted(zip(gains, self.yardstick.scored, self.scored, strict=True), key=lambda row: -row[0])
        return {"gains": [x for x in rows if x[0] > 0][:count], "losses": [x for x in rows[::-1] if x[0] < 0][:count]}


class Comparison:
    def __init__(self, runs: Sequence[Path | Run]) -> None:
        self.runs = {_label(place): run if isinstance(run, Run) else Run.load(run) for place, run in enumerate(runs)}
        self.are_runs = all(run.folder.is_dir() for run in self.runs.values())  # and no files of summaries
        for path in (path for run in self.runs.values() for path in run.unfinished):
            contents.check_whole(path)

    def settings(self) -> dict[str, list[str]]:
        """Each run's value of the settings that are not the same in all."""
        runs = [run.settings for run in self.runs.values()] * self.are_runs
        names = sorted({name for settings in runs for name in settings} - {"output_dir"})
        differing = [name for name in names if any(settings.get(name) != runs[0].get(name) for settings in runs)]
        return {name: [show_setting(own[name]) if name in own else "-" for own in runs] for name in differing}

    def entries(self, split: str) -> list[Entry]:
        """Of the runs that summarized it."""
        entries: list[Entry] = []
        skipped = {str(row.id) for run in self.runs.values() for row in run.predictions.get(split, ()) if row.skipped}
        for label, run in self.runs.items():
            if split in run.predictions:
                entries.append(Entry(label, run, split, entries[0] if entries else None, skipped))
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


WIDTH = 100


def compare_runs(*runs: Path | Run) -> Iterator[str]:
    """Lines of text. They come as they are ready, so runs on different rows still show their losses."""
    comparison = Comparison(runs)
    for label, run in comparison.runs.items():
        yield from wrapped(f"{label}: {run.folder}", WIDTH)
    if comparison.are_runs:
        yield from _section("Settings that differ", _settings(comparison))
        yield from _section("Loss", _losses(comparison.runs))
    entries: list[Entry] = []
    for split, title in SPLIT_TITLES.items():
        if found := comparison.entries(split):
            entries = found if found[1:] else entries
            yield from _section(title, _summaries(found))
    if entries:
        yield from _section("Verdict", conclusions(entries))


def conclusions(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(line for entry in entries[1:] for line in entry.conclusion()))


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return ["", title, *(part for line in lines for part in wrapped(f"  {line}", WIDTH))]


def _settings(comparison: Comparison) -> Iterator[str]:
    if unknown := [label for label, run in comparison.runs.items() if not run.settings]:
        yield f"Unknown: {unknown[0]} has no run_settings.json."
        return
    settings = comparison.settings()
    table = list(aligned([["", *comparison.runs], *([name, *values] for name, values in settings.items())]))
    if max(map(width_of, table)) <= WIDTH - 2:
        yield from table if settings else ["None."]
        return
    for name, values in settings.items():
        yield name
        for value in dict.fromkeys(values):
            owners = (label for label, own in zip(comparison.runs, values, strict=True) if own == value)
            yield f"  {', '.join(owners)}: {value}"


def _losses(runs: dict[str, Run]) -> Iterator[str]:
    keys = [key for key in ("train_loss", "eval_loss", "predict_loss") if _all_have(runs.values(), key)]
    if len(runs) > 2:
        rows = [[label, *(f"{run.result(key):.6f}" for key in keys)] for label, run in runs.items()]
        yield from aligned([["", *keys], *rows]) if keys else ["None in common."]
        return
    a, b = runs.values()
    first, second = (a.curve("loss"), b.curve("loss")) if a.curve("loss") else (a.loss_curve, b.loss_curve)
    yield f"Training: {_curve_gap(first, second)}"
    if first and second and first.keys() != second.keys():
        yield "The runs logged at different steps, and a logged loss is the mean since the log before it."
    if len(a.curve("eval_loss").keys() & b.curve("eval_loss").keys()) > 1:
        yield f"Validation: {_curve_gap(a.curve('eval_loss'), b.curve('eval_loss'))}"
    pairs = {key: (a.result(key) or 0.0, b.result(key) or 0.0) for key in keys}
    if rows := [[key, f"{x:.6f}", f"{y:.6f}", f"{y - x:+.3g}"] for key, (x, y) in pairs.items()]:
        yield from aligned([["", "A", "B", "B - A"], *rows])


def _all_have(runs: Iterable[Run], key: str) -> bool:
    return all(key in run.results for run in runs)


def _curve_gap(first: dict[int, float], second: dict[int, float]) -> str:
    gaps = {step: abs(second[step] - first[step]) for step in first if step in second}
    if not gaps:
        return "no logged step in common."
    # max() would pass over a NaN, and call two runs equal though one diverged.
    for step, gap in gaps.items():
        if not math.isfinite(gap):
            return f"not finite at step {step} (A {first[step]:.6f}, B {second[step]:.6f})."
    worst = max(gaps, key=gaps.__getitem__)
    return (
        f"largest gap {gaps[worst]:.3g} (step {worst}), mean gap {fmean(gaps.values()):.3g}; "
        f"logged steps in common: {len(gaps):,}."
    )


def _summaries(entries: Sequence[Entry]) -> Iterator[str]:
    first = entries[0]
    if len(entries) == 1:
        yield f"Only {first.label} has summaries."
        return
    yield from _two(*entries) if len(entries) == 2 else _many(entries)
    yield from (f"{entry.label}: {kept_to(entry.run.limit, entry.rows)}" for entry in entries if entry.run.limit)
    if first.scored:
        yield f"Rows scored: {len(first.scored):,}. Words a reference: {first.reference_words:.1f}."
        yield f"Signature: {first.run.rouge.signature(use_stemmer=True)}"
    for name in _JUDGED:
        yield from _judged(entries, name) if any(name in entry.judged for entry in entries) else ()
    yield from (f"{entry.label}: {problem}" for entry in entries for problem in entry.problems())
    yield from (f"Signature: {judge}" for judge in dict.fromkeys(entry.judge for entry in entries) if judge)


def _judged(entries: Sequence[Entry], name: str) -> Iterator[str]:
    first = entries[0]
    rows = [["", MEASURES[name].title, f"Difference from {first.label}", "95% paired interval", ""]]
    for entry in entries:
        scores = entry.judged.get(name)
        cells = ["", "", "" if entry is first or not scores else f"not judged as {first.label} was"]
        if entry is not first and (found := entry.judged_gap(name)):
            cells = [f"{found[0].mean:+.3f}", f"{found[0].low:+.3f} to {found[0].high:+.3f}", entry.verdict(*found)]
        rows.append([entry.label, f"{fmean(scores.values()):.3f}" if scores else "not judged", *cells])
    yield from aligned(rows)


def _two(a: Entry, b: Entry) -> Iterator[str]:
    yield f"Identical summaries: {len(b.rows) - len(b.changed):,} of {len(b.rows):,}."
    for pair in b.changed[:1]:
        yield f"The first that differs has the id {pair[0].id!r}:"
        yield from (f"  {entry.label}: {row.text!r}" for entry, row in zip((a, b), pair, strict=True))
    if not a.scored:
        yield "No ROUGE: the rows have no references."
    rows = [["", a.label, b.label, f"{b.label} - {a.label}", "95% paired interval" * bool(a.scored), ""]]
    for name in a.scores:
        rows.append([ROUGE_LABELS[name], *(f"{fmean(x.scores[name]):.2f}" for x in (a, b)), *_gap(b, name)])
    rows.append(["Cut off", f"{a.cut_off:.1%}", f"{b.cut_off:.1%}", f"{b.cut_off - a.cut_off:+.1%}", "", ""])
    rows.append(["Words", f"{a.words:.1f}", f"{b.words:.1f}", f"{b.words - a.words:+.1f}", "", ""])
    yield from aligned(rows)


def _many(entries: Sequence[Entry]) -> Iterator[str]:
    first = entries[0]
    rows = [["", *map(ROUGE_LABELS.__getitem__, first.scores), "Cut off", "Words", f"Identical to {first.label}"]]
    for entry in entries:
        means = (f"{fmean(scores):.2f}" for scores in entry.scores.values())
        same = f"{len(entry.rows) - len(entry.changed):,} of {len(entry.rows):,}"
        rows.append([entry.label, *means, f"{entry.cut_off:.1%}", f"{entry.words:.1f}", same])
    yield from aligned(rows)
    if first.scored:
        gaps = [[f"{entry.label} - {first.label}", *_gap(entry, "rougeL")] for entry in entries[1:]]
        yield from aligned([["", "ROUGE-L", "95% paired interval", ""], *gaps])


def _gap(entry: Entry, name: str) -> list[str]:
    gap = entry.gap(name)
    return [f"{gap.mean:+.2f}", f"{gap.low:+.2f} to {gap.high:+.2f}", entry.verdict(gap)]
