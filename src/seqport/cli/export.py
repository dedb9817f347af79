"""`seqport export`: a run's model without its checkpoints or its data, as it is or converted and checked."""

import argparse
import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from seqport import console, ctranslate, hub
from seqport.api.handing_over import export, export_to_ctranslate2
from seqport.api.loading import SavedModel, run_folder_of
from seqport.api.summarizer import Summarizer, check_cleaning
from seqport.cli.options import add_reading_flags, values
from seqport.data import Example, cleaning, legibility, read_examples
from seqport.errors import UsageError, check_counts
from seqport.generation.config import check_settings
from seqport.generation.flags import given_settings
from seqport.inference import Task
from seqport.metrics import Prediction, Rouge, paired_interval
from seqport.reports.runs import FEWEST_ROWS, ROUGE_LABELS, Run, score_rows
from seqport.reports.systems import Reading, beside, own_documents
from seqport.wording import counted

logger = logging.getLogger(__name__)

HELP = "Copy a run's model for others to use, without its checkpoints or your data. It can also be made small and fast."
_READING = ("text_column", "summary_column", "encoding", "delimiter", "summary_lists")
_OF_CTRANSLATE2 = ("quantization", "generation_config", "check_file", "max_check_samples", "preprocess", *_READING)
_CHECKED_ROWS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("run", help="A run's output folder, or one of its checkpoints. For CTranslate2, any model will do.")
    flag("output_dir", type=Path, help="A new or empty folder.")
    flag("--format", choices=["safetensors", "ctranslate2"], help="Default: safetensors, which transformers opens too.")
    flag = parser.add_argument_group("with --format ctranslate2").add_argument
    flag("--quantization", choices=ctranslate.QUANTIZATIONS, help="The precision of the weights. Default: int8.")
    flag("--generation_config", help="Generation settings to save in place of the run's, as JSON or a file of it.")
    flag("--check_file", nargs="+", help="Rows to compare the export and the original on. Default: the run's own.")
    flag("--max_check_samples", type=int, help=f"Compare them on the first so many rows. Default: {_CHECKED_ROWS}.")
    flag("--preprocess", metavar="MODULE:FUNCTION", help="The function that cleaned each row in tuning, or none.")
    add_reading_flags(parser, *_READING)


def run(args: argparse.Namespace) -> None:
    folder = args.output_dir.expanduser()
    if args.format == "ctranslate2":
        return _convert_and_check(args, folder)
    _refuse_without("--format ctranslate2", args, *_OF_CTRANSLATE2)
    written = export(Path(args.run).expanduser(), folder)
    console.say(f"{args.output_dir} holds {_megabytes(written):,.1f} MB: {', '.join(path.name for path in written)}.")


def _refuse_without(needed: str, args: argparse.Namespace, *names: str) -> None:
    if given := [name for name, value in values(args, *names).items() if value is not None]:
        raise UsageError(f"--{given[0]} has no effect without {needed}.")


def _convert_and_check(args: argparse.Namespace, folder: Path) -> None:
    check_counts(max_check_samples=args.max_check_samples)
    check_settings(search := given_settings(args.generation_config))
    source = SavedModel(args.run)
    rows = _rows_to_check(args, source)[: args.max_check_samples or _CHECKED_ROWS]
    legibility.check(rows, source.load_tokenizer())
    quantization = args.quantization or "int8"
    export_to_ctranslate2(source, folder, quantization, search)

    before = _megabytes([path for each in source.folders() for path in hub.model_files(each)])
    after = _megabytes(hub.model_files(folder))
    console.say(f"{args.output_dir} holds {after:,.1f} MB in {quantization}, {after / before:.0%} of {before:,.1f} MB.")
    if not rows:
        console.say("The export is unchecked, and its summaries may differ. To check it, export with --check_file.")
        return
    logger.info("Summarizing %s with the original and with the export.", counted(len(rows), "row"))
    rouge = Rouge(source.run_settings.get("rouge_chinese_tokens") or "char")
    original, seconds_before = _timed(args.run, rows, backend="torch", **search)
    exported, seconds_after = _timed(str(folder), rows)
    console.say(
        f"Speed: {seconds_before / seconds_after:.1f} times the original's on this CPU "
        f"(export {seconds_after:.1f} s, original {seconds_before:.1f} s).",
        *_agreement(original, exported, rouge),
    )


def _rows_to_check(args: argparse.Namespace, source: SavedModel) -> Sequence[Example]:
    task = Task.resolve(source.config, can_grow=True)
    if args.check_file:
        check_cleaning(source.config, args.preprocess)
        reading = values(args, *_READING) | {"source_template": task.source_template}
        rows = read_examples(args.check_file, need_summaries=False, **reading)
        return cleaning.applied(rows, cleaning.load(args.preprocess, task.template))
    _refuse_without("--check_file", args, "preprocess", *_READING)
    rows = _held_out_rows(run_folder_of(Path(args.run).expanduser())) if source.run_settings else []
    if not task.template:
        return rows
    if len(task.template.fields) > 1:  # A run keeps its documents, but not the other columns.
        return []
    filled = (task.template.fill_and_locate(row.text) for row in rows)
    return [replace(row, text=text, start=a, tail=b) for row, (text, a, b) in zip(rows, filled, strict=True)]


def _held_out_rows(folder: Path) -> list[Example]:
    """Those that the run has summarized and kept, already cleaned. A split with references comes first."""
    run = Run.load(folder)
    for split, rows in sorted(run.predictions.items(), key=lambda each: not any(row.references for row in each[1])):
        one_split = replace(run, predictions={split: rows})
        with contextlib.suppress(UsageError):  # An earlier release kept no documents, and their file may be gone.
            found = beside(one_split, own_documents(one_split, Reading()), str(folder))
            return [Example(place, row.source, row.references) for place, row in enumerate(found)]
    return []


def _timed(model: str, rows: Sequence[Example], **settings: Any) -> tuple[list[Prediction], float]:
    summarizer = Summarizer(model, device="cpu", preprocess=cleaning.NO_CLEANING, **settings)
    summarizer.summarize(Example(0, "1"), max_new_tokens=2, min_length=0)  # The first call prepares the weights.
    started = time.perf_counter()
    return summarizer.summarize(rows), time.perf_counter() - started


def _agreement(original: Sequence[Prediction], exported: Sequence[Prediction], rouge: Rouge) -> Iterator[str]:
    if not (pairs := [(old, new) for old, new in zip(original, exported, strict=True) if not old.skipped]):
        yield "The export is unchecked, for no row has a text to summarize."
        return
    equal = sum(old.text == new.text for old, new in pairs)
    yield f"Equal summaries: {equal} of {len(pairs)} ({equal / len(pairs):.0%})."
    if not (scored := [(old, new) for old, new in pairs if old.references]):
        likeness = score_rows(rouge, [replace(new, references=(old.text,)) for old, new in pairs])["rougeL"]
        yield f"ROUGE-L against the original's summaries: {fmean(likeness):.1f}."
        yield "These rows have no reference summaries, so this does not show which model is better."
        return
    before, after = (score_rows(rouge, rows) for rows in zip(*scored, strict=True))
    yield f"Against the references of {counted(len(scored), 'row')}, with the 95% interval of the difference:"
    for name in ("rouge1", "rouge2", "rougeL"):
        gap = paired_interval(before[name], after[name])
        means = f"original {fmean(before[name]):.1f}, export {fmean(after[name]):.1f}"
        yield f"  {ROUGE_LABELS[name]}: {means}, difference {gap.mean:+.1f} ({gap.low:+.1f} to {gap.high:+.1f})"
    if len(scored) < FEWEST_ROWS:
        yield "These are too few rows for the intervals to be trusted."


def _megabytes(paths: Sequence[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6
