"""A comparison of runs, for a terminal."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from seqport.reports.comparison import Comparison, Entry
from seqport.reports.predictions import ROUGE_LABELS
from seqport.reports.runs import SPLIT_TITLES, Run
from seqport.wording import aligned, width_of, wrapped

WIDTH = 100


def compare_runs(*folders: Path) -> Iterator[str]:
    """Lines of text. They come as they are ready, so runs on different rows still show their losses."""
    comparison = Comparison(folders)
    for label, run in comparison.runs.items():
        yield from wrapped(f"{label}: {run.folder}", WIDTH)
    yield from _section("Settings that differ", _settings(comparison))
    yield from _section("Loss", _losses(comparison.runs))
    for split, title in SPLIT_TITLES.items():
        if entries := comparison.entries(split):
            yield from _section(title, _summaries(entries))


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
    if first.scored:
        yield f"Rows scored: {len(first.scored):,}. Words a reference: {first.reference_words:.1f}."
        yield f"Signature: {first.run.rouge.signature(use_stemmer=True)}"
    if any(entry.faithfulness for entry in entries):
        yield from _faithfulness(entries)


def _faithfulness(entries: Sequence[Entry]) -> Iterator[str]:
    first = entries[0]
    rows = [["", "Faithfulness", f"Less {first.label}'s", "95% paired interval", ""]]
    for entry in entries:
        cells = ["", "", "" if entry is first or not entry.faithfulness else f"not judged as {first.label} was"]
        if entry is not first and (gap := entry.faithfulness_gap):
            cells = [f"{gap.mean:+.3f}", f"{gap.low:+.3f} to {gap.high:+.3f}", entry.verdict(gap, len(entry.rows))]
        rows.append([entry.label, f"{fmean(entry.faithfulness):.3f}" if entry.faithfulness else "not judged", *cells])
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
