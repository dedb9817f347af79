"""`seqport merge`: an adapter and its base as one plain model."""

import argparse
from pathlib import Path

from seqport.backends import BACKENDS, get_backend
from seqport.inference import SavedModel
from seqport.runs.merging import merge_adapter

HELP = "Merge an adapter into its base model, and save a plain model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("adapter", help="an adapter's folder or hub name, from seqport or from peft")
    parser.add_argument("output_dir", help="a new or empty folder for the model")
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS])
    parser.add_argument("--cache_dir", help="where downloaded models are kept")
    parser.add_argument("--model_revision", default="main", help="a branch, tag or commit of a hub adapter")
    parser.add_argument("--token", help="for a private hub model")


def run(args: argparse.Namespace) -> None:
    source = SavedModel(
        args.adapter, {"cache_dir": args.cache_dir, "revision": args.model_revision, "token": args.token}
    )
    merge_adapter(source, get_backend(args.backend, "cpu"), Path(args.output_dir).expanduser())
    print(f"The merged model is in {args.output_dir}.")
