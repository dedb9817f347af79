"""How two runs differ: the way to check that two frameworks agree, or that a change helped."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from seqport.errors import UsageError
from seqport.metrics import Interval, paired_interval
from seqport.reports.predictions import ROUGE_LABELS, Prediction, line_up, score_rows
from seqport.reports.runs import SPLIT_TITLES, Run, show_setting
from seqport.wording import aligned

_FEWEST_ROWS = 10  # A bootstrap of fewer is far too sure of itself: that of one row has no width.


def compare_runs(folder_a: Path, folder_b: Path) -> Iterator[str]:
    """Lines of text. They come as they are ready, so runs on different rows still show their losses."""
    a = Run.load(folder_a)
    b = Run.load(folder_b)
    yield f"A: {a.folder}"
    yield f"B: {b.folder}"
    yield from _section("Settings that differ", _settings(a, b))
    yield from _section("Loss", _losses(a, b))
    for split, title in SPLIT_TITLES.items():
        if split in a.predictions and split in b.predictions:
            yield from _section(title, _summaries(a, b, split))
        elif split in a.predictions or split in b.predictions:
            yield from _section(title, iter([f"Only {'A' if split in a.predictions else 'B'} has summaries."]))


def _section(title: str, lines: Iterator[str]) -> list[str]:
    return ["", title, *(f"  {line}" for line in lines)]


def _settings(a: Run, b: Run) -> Iterator[str]:
    if not (a.settings and b.settings):
        yield f"Unknown: {'B' if a.settings else 'A'} has no run_settings.json."
        return
    names = sorted((a.settings.keys() | b.settings.keys()) - {"output_dir"})
    rows = [
        [name, *(show_setting(run.settings[name]) if name in run.settings else "-" for run in (a, b))]
        for name in names
        if a.settings.get(name) != b.settings.get(name)
    ]
    yield from aligned([["", "A", "B"], *rows]) if rows else ["None."]


def _losses(a: Run, b: Run) -> Iterator[str]:
    yield f"Training: {_curve_gap(a.curve('loss'), b.curve('loss'))}"
    if a.curve("loss") and b.curve("loss") and a.curve("loss").keys() != b.curve("loss").keys():
        yield "The runs logged at different steps, and a logged loss is the mean since the log before it."
    if len(a.curve("eval_loss").keys() & b.curve("eval_loss").keys()) > 1:
        yield f"Validation: {_curve_gap(a.curve('eval_loss'), b.curve('eval_loss'))}"
    rows = []
    for key in ("train_loss", "eval_loss", "predict_loss"):
        first = a.result(key)
        second = b.result(key)
        if first is not None and second is not None:
            rows.append([key, f"{first:.6f}", f"{second:.6f}", f"{second - first:+.3g}"])
    if rows:
        yield from aligned([["", "A", "B", "B - A"], *rows])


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


def _summaries(a: Run, b: Run, split: str) -> Iterator[str]:
    first = a.predictions[split]
    what = SPLIT_TITLES[split].lower()
    second = line_up(first, b.predictions[split], f"The {what} of {a.folder}", f"that of {b.folder}")
    pairs = list(zip(first, second, strict=True))
    for row_a, row_b in pairs:
        if set(row_a.references) != set(row_b.references):
            raise UsageError(
                f"{a.folder} and {b.folder} have different references for the id {row_a.id!r} of their "
                f"{what}, so they summarized different rows. Run both on the same file."
            )
    changed = [(row_a, row_b) for row_a, row_b in pairs if row_a.text != row_b.text]
    yield f"Identical summaries: {len(pairs) - len(changed):,} of {len(pairs):,}."
    if changed:
        yield f"The first that differs has the id {changed[0][0].id!r}:"
        for label, row in zip("AB", changed[0], strict=True):
            yield f"  {label}: {row.text!r}"
    yield from _rouge(a, [row for row in first if row.references], [row for row in second if row.references])


def _rouge(a: Run, first: Sequence[Prediction], second: Sequence[Prediction]) -> Iterator[str]:
    if not first:
        yield "No ROUGE: the rows have no references."
        return
    scores_a = score_rows(a.rouge, first)
    scores_b = score_rows(a.rouge, second)
    rows = [["", "A", "B", "B - A", "95% paired interval", ""]]
    for name, label in ROUGE_LABELS.items():
        gap = paired_interval(scores_a[name], scores_b[name])
        verdict = _verdict(gap, len(first))
        means = (f"{fmean(scores[name]):.2f}" for scores in (scores_a, scores_b))
        rows.append([label, *means, f"{gap.mean:+.2f}", f"{gap.low:+.2f} to {gap.high:+.2f}", verdict])
    yield from aligned(rows)
    yield f"Rows scored: {len(first):,}. Signature of both: {a.rouge.signature(use_stemmer=True)}"


def _verdict(gap: Interval, rows: int) -> str:
    if gap.low <= 0 <= gap.high:
        return "no clear difference"
    if rows < _FEWEST_ROWS:
        return "too few rows to tell"
    return "B is higher" if gap.low > 0 else "A is higher"
