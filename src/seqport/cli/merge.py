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
    parser.add_argument("adapter", help="an adapter's folder or hub name, from seqport or from peft")
    parser.add_argument("output_dir", help="a new or empty folder for the model")
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS])
    add_hub_flags(parser, revision="main")


def run(args: argparse.Namespace) -> None:
    source = SavedModel(args.adapter, hub_options(args)).from_source(None, args.backend)
    backend = get_backend(native.prepare(source.source, args.backend), "cpu")
    merge_adapter(source, backend, Path(args.output_dir).expanduser())
    console.say(f"The merged model is in {args.output_dir}.")
