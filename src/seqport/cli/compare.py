"""`seqport compare`: how runs differ."""

import argparse
from pathlib import Path

from seqport.errors import UsageError
from seqport.reports import compare_runs, write_comparison
from seqport.wording import printable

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


def run(args: argparse.Namespace) -> None:
    if args.html and args.html.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--html {args.html} must end in .html. Name the runs before the flag.")
    folders = [args.run_a, args.run_b, *args.more]
    for line in compare_runs(*folders):
        print(printable(line))
    if args.html:
        print(f"\nThe page is {write_comparison(folders, args.html)}.")
