"""`seqport compare`: how two runs differ."""

import argparse
from pathlib import Path

from seqport.reports import compare_runs

HELP = "Show how two runs differ in settings, losses, ROUGE and summaries."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_a", type=Path, metavar="RUN_A", help="The --output_dir of a run.")
    parser.add_argument("run_b", type=Path, metavar="RUN_B", help="That of another. Differences are B - A.")


def run(args: argparse.Namespace) -> None:
    for line in compare_runs(args.run_a, args.run_b):
        print(line)
