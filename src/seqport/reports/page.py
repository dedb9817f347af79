"""The pages of one run and of a comparison. They have no scripts, and fetch nothing."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
from markupsafe import Markup

from seqport.data import Example
from seqport.metrics import Prediction
from seqport.metrics.flaws import wording
from seqport.reports.comparison import Comparison, conclusions
from seqport.reports.glossary import Glossary
from seqport.reports.language import language_of, page_language, tr, written_in
from seqport.reports.replacing import MEASURES
from seqport.reports.runs import ROUGE_LABELS, SPLIT_TITLES, Run, show_setting
from seqport.reports.splits import Split
from seqport.reports.support import Support, kept_to
from seqport.reports.teacher import side_by_side
from seqport.reports.verdict import Verdict
from seqport.runs import contents
from seqport.version import __version__


def _thumbnail(path: str) -> str:
    from seqport.data.images import thumbnail

    return thumbnail(path)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqport.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"language": language_of, "show_setting": show_setting, "wording": wording}
_TEMPLATES.filters |= {"thumbnail": _thumbnail, "file_name": os.path.basename}
_TEMPLATES.globals |= {"ROUGE_LABELS": ROUGE_LABELS, "fmean": fmean, "version": __version__}
_TEMPLATES.globals |= {"kept_to": kept_to, "tr": tr, "page_language": page_language.get}
_TEMPLATES.tests["finite"] = math.isfinite


def render(template: str, /, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 304, 10, 176  # Within the view box of chart.html.
_MOST_POINTS = 400

Points = list[tuple[float, float]]


def line_chart(title: str, curves: Mapping[str, Mapping[int, float]]) -> str:
    """One line for each named curve. Empty if there is no finite value to draw."""
    lines = {tr(name): _drawable(curve) for name, curve in curves.items()}
    if not any(lines.values()):
        return ""
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    last_step = max(*steps, 1)
    spacing = _round_spacing(max(values) - min(values) or abs(max(values)) or 1)
    low = math.floor(min(values) / spacing)
    high = max(math.ceil(max(values) / spacing), low + 1)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last_step, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value / spacing - low) / (high - low), 1)

    value_ticks = {index * spacing: _label(index * spacing) for index in range(low, high + 1)}
    step_ticks = range(0, int(last_step) + 1, math.ceil(_round_spacing(last_step)))
    return render("chart.html", title=tr(title), lines=lines, value_ticks=value_ticks, step_ticks=step_ticks, x=x, y=y)


def _drawable(curve: Mapping[int, float]) -> Points:
    """The finite points. Neighbours are averaged where there are more than a chart can show."""
    points = [(step, value) for step, value in sorted(curve.items()) if math.isfinite(value)]
    size = math.ceil(len(points) / _MOST_POINTS) or 1
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]


def _round_spacing(span: float) -> float:
    """1, 2 or 5 times a power of ten, so that at most five of them cover the span."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if 5 * factor * power >= span)


def _label(value: float) -> str:
    if value and not 0.01 <= abs(value) < 100_000:
        mantissa, exponent = f"{value:.2e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:g}"


def write_report(output_dir: Path, sources: Mapping[str, Sequence[Example]], language: str = "auto") -> Path:
    """`sources` has the examples of "eval" and "predict", in the order of their predictions, or else of "train"."""
    run = Run.load(output_dir)
    used = [name for name in SPLIT_TITLES if name in run.predictions or run.results_of(name)]
    with written_in(language, _texts((sources if any(sources.values()) else run.predictions).values())):
        splits = [Split(run, name, sources.get(name, [])) for name in used]
        page = render(
            "page.html",
            name=output_dir.resolve().name,
            run=run,
            splits=splits,
            facts=list(_facts(run)),
            verdict=Verdict(run, splits),
            beside_the_teacher=side_by_side(run),
            charts={title: chart for title, curves in _curves(run) if (chart := line_chart(title, curves))},
            glossary=Glossary(),
        )
    with contents.record_of(output_dir).placing(contents.PRIVATE, contents.REPORT) as scratch:
        _write(scratch / contents.REPORT, page)
    return output_dir / contents.REPORT


def write_comparison(compared: Sequence[Path | Run], path: Path, language: str = "auto") -> Path:
    comparison = Comparison(compared)
    runs = comparison.runs
    splits = {title: entries for split, title in SPLIT_TITLES.items() if (entries := comparison.entries(split))}
    with written_in(language, _texts(entries[0].rows for entries in splits.values())):
        charts = [line_chart("Training loss", {label: run.loss_curve for label, run in runs.items()})]
        for title, key in {"Validation loss": "eval_loss", "Validation ROUGE-L": "eval_rougeL"}.items():
            charts.append(line_chart(title, {label: run.curve(key) for label, run in runs.items()}))
        values = {"comparison": comparison, "splits": splits, "charts": charts, "measures": MEASURES}
        verdict = conclusions(next((entries for entries in reversed(splits.values()) if entries[1:]), []))
        name = tr("{} runs" if comparison.are_runs else "{} systems", len(runs))
        return _write(path, render("comparison.html", name=name, verdict=verdict, glossary=Glossary(), **values))


def write_check(name: str, support: Support, path: Path, language: str = "auto") -> Path:
    with written_in(language, support.sources):
        return _write(path, render("check.html", name=name, support=support, glossary=Glossary()))


def _texts(splits: Iterable[Iterable[Example | Prediction]]) -> Iterator[str]:
    """A row's reference is in its reader's language, which its document need not be."""
    return (next(iter(row.references), row.text) for row in itertools.chain.from_iterable(splits))


def _write(path: Path, page: str) -> Path:
    path.write_text(page, "utf-8", errors="replace")
    return path


def _facts(run: Run) -> Iterator[str]:
    for name in ("model_name_or_path", "backend", "device"):
        if run.settings.get(name):
            yield str(run.settings[name])
    if run.last_step:
        yield tr("{:step}", run.last_step)
    if examples := run.results.get("train_samples"):
        yield tr("{:training row}", examples)
    if seconds := run.results.get("train_runtime"):
        yield tr("trained in {:.0f} s", seconds) if seconds < 180 else tr("trained in {:,.0f} min", seconds / 60)


def _curves(run: Run) -> Iterator[tuple[str, dict[str, dict[int, float]]]]:
    objective = run.settings.get("objective", "likelihood")
    held_out = "eval_loss" if objective == "likelihood" else f"eval_{objective}_loss"
    yield "Loss", {"training": run.loss_curve, "validation": run.curve(held_out)}
    for name, curve in run.train_curves.items():
        if name != "loss":
            title = "KL" if name == "kl" else name.replace("_", " ").capitalize()
            yield title, {"training": curve, "validation": run.curve(f"eval_{name}")}
    yield "Learning rate", {"learning rate": run.curve("learning_rate")}
    if len(run.curve("eval_rougeL") or run.curve("eval_rouge1")) > 1:  # One point is the table's.
        yield "Validation ROUGE", {label: run.curve(f"eval_{name}") for name, label in ROUGE_LABELS.items()}
    if len(judged := run.curve("eval_faithfulness")) > 1:
        yield "Validation faithfulness", {"faithfulness": judged}
