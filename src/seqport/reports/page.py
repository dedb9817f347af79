"""The pages of one run and of a comparison. They have no scripts, and fetch nothing."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from seqport.data import Example
from seqport.reports.charts import line_chart
from seqport.reports.comparison import Comparison
from seqport.reports.findings import findings
from seqport.reports.predictions import ROUGE_LABELS
from seqport.reports.rendering import render
from seqport.reports.runs import SPLIT_TITLES, Run
from seqport.reports.splits import Split
from seqport.reports.support import Support
from seqport.runs import contents
from seqport.wording import counted


def write_report(output_dir: Path, sources: Mapping[str, Sequence[Example]]) -> Path:
    """`sources` has the examples of "eval" and "predict", in the order of their predictions."""
    run = Run.load(output_dir)
    used = [name for name in SPLIT_TITLES if name in run.predictions or run.results_of(name)]
    splits = [Split(run, name, sources.get(name, [])) for name in used]
    page = render(
        "page.html",
        name=output_dir.resolve().name,
        run=run,
        splits=splits,
        facts=list(_facts(run)),
        notices=list(findings(run, splits)),
        charts=list(_charts(run)),
    )
    with contents.record_of(output_dir).placing(contents.PRIVATE, contents.REPORT) as scratch:
        _write(scratch / contents.REPORT, page)
    return output_dir / contents.REPORT


def write_comparison(folders: Sequence[Path], path: Path) -> Path:
    comparison = Comparison(folders)
    runs = comparison.runs
    charts = [line_chart("Training loss", {label: run.loss_curve for label, run in runs.items()})]
    for title, key in {"Validation loss": "eval_loss", "Validation ROUGE-L": "eval_rougeL"}.items():
        charts.append(line_chart(title, {label: run.curve(key) for label, run in runs.items()}))
    splits = {title: entries for split, title in SPLIT_TITLES.items() if (entries := comparison.entries(split))}
    page = render("comparison.html", name=f"{len(runs)} runs", comparison=comparison, splits=splits, charts=charts)
    return _write(path, page)


def write_check(name: str, support: Support, path: Path) -> Path:
    return _write(path, render("check.html", name=name, support=support))


def _write(path: Path, page: str) -> Path:
    path.write_text(page, "utf-8", errors="replace")
    return path


def _facts(run: Run) -> Iterator[str]:
    for name in ("model_name_or_path", "backend", "device"):
        if run.settings.get(name):
            yield str(run.settings[name])
    if run.last_step:
        yield counted(run.last_step, "step")
    if examples := run.results.get("train_samples"):
        yield counted(examples, "training row")
    if seconds := run.results.get("train_runtime"):
        yield f"trained in {seconds:.0f} s" if seconds < 180 else f"trained in {seconds / 60:,.0f} min"


def _charts(run: Run) -> Iterator[str]:
    objective = run.settings.get("objective", "likelihood")
    held_out = "eval_loss" if objective == "likelihood" else f"eval_{objective}_loss"
    yield line_chart("Loss", {"training": run.loss_curve, "validation": run.curve(held_out)})
    for name, curve in run.train_curves.items():
        if name != "loss":
            title = "KL" if name == "kl" else name.replace("_", " ").capitalize()
            yield line_chart(title, {"training": curve, "validation": run.curve(f"eval_{name}")})
    yield line_chart("Learning rate", {"learning rate": run.curve("learning_rate")})
    if len(run.curve("eval_rougeL") or run.curve("eval_rouge1")) > 1:  # One point is the table's.
        yield line_chart("Validation ROUGE", {label: run.curve(f"eval_{name}") for name, label in ROUGE_LABELS.items()})
    if len(judged := run.curve("eval_faithfulness")) > 1:
        yield line_chart("Validation faithfulness", {"faithfulness": judged})
