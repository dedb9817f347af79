"""`seqport export`: a run's model, without its checkpoints or its data."""

import argparse
from pathlib import Path

from seqport import console
from seqport.api.handing_over import export

HELP = "Copy what a colleague needs to use a run's model: no checkpoints, and none of your data."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run's output folder, or one of its checkpoints")
    parser.add_argument("output_dir", type=Path, help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    written = export(args.run.expanduser(), args.output_dir.expanduser())
    size = sum(path.stat().st_size for path in written)
    console.say(f"{args.output_dir} holds {size / 1e6:,.0f} MB: {', '.join(path.name for path in written)}.")
