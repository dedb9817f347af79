"""`seqport merge`: an adapter and its base as one plain model."""

import argparse
from pathlib import Path

from seqport import console, native
from seqport.api.handing_over import merge_adapter
from seqport.api.loading import SavedModel
from seqport.backends import BACKENDS, get_backend
from seqport.cli.options import add_hub_flags, hub_options

HELP = "Merge an adapter into its base model, and save a plain model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("adapter", help="The adapter's folder or hub name. It may have been saved by seqport or by peft.")
    add("output_dir", help="A new or empty folder for the merged model.")
    add("--backend", default="auto", choices=["auto", *BACKENDS], help="The framework. Default: one that is installed.")
    add_hub_flags(parser, revision="main")


def run(args: argparse.Namespace) -> None:
    source = SavedModel(args.adapter, hub_options(args)).from_source(None, args.backend)
    backend = get_backend(native.prepare(source.source, args.backend), "cpu")
    merge_adapter(source, backend, Path(args.output_dir).expanduser())
    console.say(f"The merged model is in {args.output_dir}.")
