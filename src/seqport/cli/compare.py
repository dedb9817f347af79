"""`seqport compare`: how runs differ, and whether one system's summaries are as good as another's."""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from seqport import console
from seqport.api.loading import local_files
from seqport.cli import output_files
from seqport.cli.options import NO_JUDGE, add_backend_flags, add_judge_flags, add_reading_flags, load_judge, reading_of
from seqport.data.formats.pairs import with_their_targets
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.faithfulness.score import Scorer, coverage_of
from seqport.metrics import Prediction
from seqport.reports import compare_runs, systems, write_comparison
from seqport.reports.language import LANGUAGES
from seqport.reports.runs import Run
from seqport.runs import contents

HELP = "Tell how runs differ, and whether one system's summaries are as good as another's."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", type=Path, metavar="A", help="A run's output folder, or any file of summaries.")
    add("others", type=Path, nargs="+", metavar="B", help="Further runs or files, each of which is compared with A.")
    add("--data", nargs="+", metavar="FILE", help="The source documents. With them, a judge scores the summaries too.")
    add(
        "--html",
        type=Path,
        nargs="?",
        const=Path("comparison.html"),
        metavar="FILE",
        help="Also write a web page with the curves and every row. Without a name, it is comparison.html.",
    )
    add("--report_language", choices=LANGUAGES, default="auto", help="The page's language. Default: as the data's.")
    output_files.add_overwrite_flag(parser)
    add_backend_flags(parser)
    add_judge_flags(parser, f"The judge: a model, openai:NAME, or {NO_JUDGE}. Default: one for the language of --data.")
    add_reading_flags(parser).add_argument(
        "--prediction_column", nargs="+", help="The column of summaries. Give one name for all files, or one for each."
    )


def run(args: argparse.Namespace) -> None:
    if args.html and args.html.suffix.lower() not in output_files.PAGES:
        raise UsageError(f"--html {args.html} must end in .html. Name the runs before the flag.")
    paths: list[Path] = [args.first, *args.others]
    if absent := next((path for path in paths if not path.exists() and "#" not in path.name), None):
        raise UsageError(f"{absent} is not a folder or a file. Give a run's output folder, or a file of summaries.")
    of_runs = [path / name for path in paths if path.is_dir() for name in contents.record_of(path).names()]
    named = [str(path) for path in paths if not path.is_dir()] + (args.data or [])
    others = with_their_targets([path for name in named for path, _ in find_files(name)])
    others += local_files(args.faithfulness_model)
    output_files.check_standard_output(of_runs + others)
    read = [path for path in of_runs if path.suffix not in output_files.PAGES] + others
    with output_files.claimed(args, "html", output_files.PAGES, lambda: read) as page:
        runs = _runs(args, paths)
        for line in compare_runs(*runs):
            console.say(line)
        if page:
            with page.replacing() as path:
                write_comparison(runs, path, args.report_language)
            console.say(f"\nThe page is {args.html}.")


def _runs(args: argparse.Namespace, paths: Sequence[Path]) -> list[Run]:
    reading, file_count = reading_of(args), sum(not path.is_dir() for path in paths)
    columns = args.prediction_column or [None]
    if len(columns) not in (1, file_count):
        raise UsageError(f"--prediction_column has {len(columns)} names for {file_count} files. Give one, or one each.")
    each = iter(columns * file_count)
    runs = systems.in_one_order([reading.system(path, None if path.is_dir() else next(each)) for path in paths])
    if args.data:
        documents, name = reading.documents(args.data), args.data[0]
    elif args.faithfulness_model in (None, NO_JUDGE):
        return runs if all(path.is_dir() for path in paths) else systems.without_documents(runs)
    else:
        owner = next((run for run in runs if run.folder.is_dir()), runs[0])
        documents, name = systems.own_documents(owner, reading), str(owner.folder)
    matched = systems.with_shared_references([systems.beside(run, documents, name) for run in runs])
    judge = None if args.faithfulness_model == NO_JUDGE else load_judge(args)
    scored = _scored([row for rows in matched for row in rows], judge)
    signature = {"predict_faithfulness_signature": judge and judge.signature()}
    return [
        dataclasses.replace(run, predictions={"predict": [next(scored) for _ in rows]}, results=run.results | signature)
        for run, rows in zip(runs, matched, strict=True)
    ]


def _scored(rows: Sequence[Prediction], judge: Scorer | None) -> Iterator[Prediction]:
    """All systems' rows are scored together, so that what they share is worked out once."""
    if judge:
        judge.check(row.source for row in rows)
    supported = judge(rows) if judge else [{}] * len(rows)
    for row, support, coverage in zip(rows, supported, coverage_of(rows, judge), strict=True):
        yield dataclasses.replace(row, scores={**support, "coverage": coverage})
