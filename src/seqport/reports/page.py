"""report.html: one page that says what a run did, with no scripts and nothing to fetch."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from seqport.data import Example
from seqport.metrics import paired_interval
from seqport.reports.charts import line_chart
from seqport.reports.markup import Html, join, tag
from seqport.reports.predictions import ROUGE_LABELS
from seqport.reports.runs import SPLIT_TITLES, Run, show_setting
from seqport.reports.splits import Split, score_split
from seqport.version import __version__
from seqport.wording import counted

_EXAMPLES = 3
_DOCUMENT_CHARACTERS = 600
_SUMMARY_CHARACTERS = 2000
_NOTABLE_HIT_LIMIT_SHARE = 0.1
_META = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def write_report(output_dir: Path, sources: Mapping[str, Sequence[Example]]) -> Path:
    """`sources` has the examples of "eval" and "predict", in the order of their predictions."""
    run = Run.load(output_dir)
    splits = [split for name in SPLIT_TITLES if (split := score_split(run, name, sources.get(name, [])))]
    name = output_dir.resolve().name
    style = Html(Path(__file__).with_name("report.css").read_text(encoding="utf-8"))
    head = tag("head", _META, tag("title", f"{name} · seqport"), tag("style", style))
    notices = [tag("li", notice) for notice in _notices(run, splits)]
    body = tag(
        "body",
        tag("header", tag("h1", name), tag("p", " · ".join(_facts(run)), class_="quiet")),
        tag("ul", *notices, class_="notices") if notices else "",
        *map(_scores, splits),
        _training(run),
        *map(_examples, splits),
        _settings(run),
        tag("footer", f"seqport {__version__}", class_="quiet"),
    )
    path = output_dir / "report.html"
    path.write_text(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n", "utf-8", errors="replace")
    return path


def _facts(run: Run) -> Iterator[str]:
    for name in ("model_name_or_path", "backend", "device"):
        if run.settings.get(name):
            yield str(run.settings[name])
    if steps := max((row["step"] for row in run.history), default=0):
        yield counted(steps, "step")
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


def _scores(split: Split) -> Html:
    figures = {}
    if split.size is not None:
        figures["Rows"] = f"{split.size:,}"
    if len(split.scored) < len(split.rows):
        figures["With references"] = f"{len(split.scored):,}"
    if split.loss is not None:
        figures["Loss"] = f"{split.loss:.4f}" if math.isfinite(split.loss) else "not finite"
    if split.hit_limit_share is not None:
        figures["Hit the length limit"] = f"{split.hit_limit_share:.1%}"
    if split.empty is not None:
        figures["Empty summaries"] = f"{split.empty:,}"
    cells = (tag("div", tag("dt", label), tag("dd", value)) for label, value in figures.items())
    return tag("section", tag("h2", split.title), tag("dl", *cells, class_="figures"), _rouge_table(split))


def _rouge_table(split: Split) -> Html:
    if not split.means:
        return Html()

    def row(label: str, cells: Iterable[str], style: str | None = None) -> Html:
        return tag("tr", tag("th", label, scope="row"), *(tag("td", cell) for cell in cells), class_=style)

    header = tag("tr", tag("td"), *(tag("th", ROUGE_LABELS[name], scope="col") for name in split.means))
    rows = [row("Model", (f"{mean:.2f}" for mean in split.means.values()), "model")]
    if split.lead_scores:
        lead = "first sentence" if split.lead_count == 1 else f"first {split.lead_count} sentences"
        gains = (paired_interval(split.lead_scores[name], split.scores[name]) for name in split.means)
        rows.append(row(f"Baseline: {lead}", (f"{fmean(each):.2f}" for each in split.lead_scores.values())))
        cells = (join(f"{gain:+.2f} ", tag("small", f"{low:+.1f} to {high:+.1f}")) for gain, low, high in gains)
        rows.append(row(join("Difference ", tag("small", "95% paired interval")), cells))
    table = tag("table", tag("thead", header), tag("tbody", *rows), class_="scores")
    signature = tag("p", tag("code", split.signature), class_="quiet") if split.signature else ""
    return join(tag("div", table, class_="scrolls"), signature)


def _training(run: Run) -> Html:
    if not any(row["step"] for row in run.history):
        return Html()
    charts = join(
        line_chart("Loss", {"training": run.curve("loss"), "validation": run.curve("eval_loss")}),
        line_chart("Learning rate", {"learning rate": run.curve("learning_rate")}),
        line_chart("Validation ROUGE", {label: run.curve(f"eval_{name}") for name, label in ROUGE_LABELS.items()}),
    )
    hint = "" if run.curve("loss") else tag("p", "No step was logged. Lower --logging_steps.", class_="quiet")
    return tag("section", tag("h2", "Training"), hint, tag("div", charts, class_="charts"))


def _examples(split: Split) -> Html:
    """The best and the worst by ROUGE-L, never the same row twice; without references, the first."""
    scores = dict(zip(split.scored, split.scores.get("rougeL", []), strict=True))
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    best = ranked[: min(_EXAMPLES, math.ceil(len(ranked) / 2))]
    groups = {"best": best, "worst": ranked[len(best) :][::-1][:_EXAMPLES]}
    if not ranked:
        groups = {"first": list(range(len(split.rows))[:_EXAMPLES])}
    return join(
        *(
            tag(
                "section",
                tag("h2", f"{split.title}: {kind} summaries"),
                *(_example(split, place, scores.get(place)) for place in places),
            )
            for kind, places in groups.items()
            if places
        )
    )


def _example(split: Split, place: int, score: float | None) -> Html:
    row = split.rows[place]
    caption = [tag("span", f"id {row.id}")]
    if score is not None:
        caption.append(tag("strong", f"ROUGE-L {score:.1f}"))
    if row.hit_limit:
        caption.append(tag("span", "hit the length limit", class_="flag"))
    summary = _text(row.text, _SUMMARY_CHARACTERS) if row.text.strip() else tag("p", "(empty)", class_="quiet")
    parts = [tag("div", tag("h3", "Model"), summary)]
    if row.references:
        references = (_text(reference, _SUMMARY_CHARACTERS) for reference in row.references)
        parts.append(tag("div", tag("h3", "References" if row.references[1:] else "Reference"), *references))
    if split.documents:
        excerpt = _text(split.documents[place].text, _DOCUMENT_CHARACTERS)
        parts.append(tag("div", tag("h3", "Document"), excerpt, class_="document"))
    return tag("article", tag("header", *caption), *parts)


def _text(text: str, most: int) -> Html:
    # Chinese and Japanese share characters but draw them differently, and a browser must be told which.
    language = "ja" if re.search("[ぁ-ヺ]", text) else "zh" if re.search("[一-鿿]", text) else None
    shown = text if len(text) <= most else f"{text[:most].rstrip()}…"
    return tag("p", shown, class_="text", dir="auto", lang=language)


def _settings(run: Run) -> Html:
    if not run.settings:
        return Html()
    rows = (
        tag("tr", tag("th", name, scope="row"), tag("td", show_setting(value)))
        for name, value in sorted(run.settings.items())
    )
    return tag("details", tag("summary", "Settings in force"), tag("table", *rows, class_="settings"))
