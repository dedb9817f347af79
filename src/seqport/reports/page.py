"""report.html: one page that says what a run did, with no scripts and nothing to fetch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from seqport.data import Example
from seqport.metrics import paired_interval
from seqport.reports.charts import line_chart
from seqport.reports.predictions import ROUGE_LABELS
from seqport.reports.rendering import render
from seqport.reports.runs import SPLIT_TITLES, Run
from seqport.reports.splits import Split
from seqport.version import __version__
from seqport.wording import counted

_NOTABLE_HIT_LIMIT_SHARE = 0.1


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
        notices=list(_notices(run, splits)),
        charts=list(_charts(run)),
        version=__version__,
        ROUGE_LABELS=ROUGE_LABELS,
        fmean=fmean,
        paired_interval=paired_interval,
    )
    path = output_dir / "report.html"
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


def _notices(run: Run, splits: Sequence[Split]) -> Iterator[str]:
    if (step := run.results.get("aborted_at_step")) is not None:
        yield f"Training was ended early, at step {step:,}."
    if broken := [step for step, loss in run.curve("loss").items() if not math.isfinite(loss)]:
        yield (
            f"The training loss was not finite at {counted(len(broken), 'logged step')}, first at step "
            f"{broken[0]:,}. Lower --learning_rate, or leave out --fp16."
        )
    for split in splits:
        if (split.hit_limit_share or 0) >= _NOTABLE_HIT_LIMIT_SHARE:
            yield (
                f"{split.title}: {split.hit_limit_share:.1%} of the summaries were cut off at the length "
                "limit. Raise --generation_max_length if the references are that long."
            )
        if split.empty:
            yield f"{split.title}: {split.empty:,} of the summaries came out empty."
        if split.lead_scores and split.means["rougeL"] < fmean(split.lead_scores["rougeL"]):
            yield f"{split.title}: copying the start of each document gets a higher ROUGE-L than the model."


def _charts(run: Run) -> Iterator[str]:
    yield line_chart("Loss", {"training": run.curve("loss"), "validation": run.curve("eval_loss")})
    yield line_chart("Learning rate", {"learning rate": run.curve("learning_rate")})
    yield line_chart("Validation ROUGE", {label: run.curve(f"eval_{name}") for name, label in ROUGE_LABELS.items()})
