"""`seqport compare`: how runs differ."""

import argparse
from pathlib import Path

from seqport import console
from seqport.cli import output_files
from seqport.errors import UsageError
from seqport.reports import compare_runs, write_comparison
from seqport.runs import contents

HELP = "Show how two or more runs differ in settings, losses, ROUGE and summaries."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_a", type=Path, metavar="RUN_A", help="The --output_dir of a run.")
    parser.add_argument("run_b", type=Path, metavar="RUN_B", help="That of another. Differences are B - A.")
    parser.add_argument("more", type=Path, nargs="*", metavar="RUN", help="Further runs, each compared with A.")
    parser.add_argument(
        "--html",
        type=Path,
        nargs="?",
        const=Path("comparison.html"),
        metavar="FILE",
        help="Also write a page, with the curves and the rows of largest gain and loss. Default: comparison.html.",
    )
    output_files.add_overwrite_flag(parser)


def run(args: argparse.Namespace) -> None:
    if args.html and args.html.suffix.lower() not in output_files.PAGES:
        raise UsageError(f"--html {args.html} must end in .html. Name the runs before the flag.")
    folders = [args.run_a, args.run_b, *args.more]
    inputs = [folder / name for folder in folders for name in contents.record_of(folder).names()]
    output_files.check_standard_output(inputs)
    read = [path for path in inputs if path.suffix not in output_files.PAGES]
    with output_files.claimed(args, "html", output_files.PAGES, lambda: read) as page:
        for line in compare_runs(*folders):
            console.say(line)
        if page:
            with page.replacing() as path:
                write_comparison(folders, path)
            console.say(f"\nThe page is {args.html}.")
