"""The flags that several commands share."""

import argparse
from typing import Any


def add_hub_flags(parser: argparse.ArgumentParser, revision: str | None = None) -> None:
    parser.add_argument("--cache_dir", help="where downloaded models are kept")
    parser.add_argument("--model_revision", default=revision, help="a branch, tag or commit on the hub")
    parser.add_argument("--token", help="for a private hub model")


def hub_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"cache_dir": args.cache_dir, "revision": args.model_revision, "token": args.token}


def values(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}
