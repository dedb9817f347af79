"""The flags that several commands share."""

import argparse
import dataclasses
from typing import Any

from seqport.backends import BACKENDS, DEVICES, Backend, get_backend
from seqport.data.columns import SUMMARY_LISTS
from seqport.faithfulness.score import Scorer
from seqport.remote import is_remote
from seqport.reports.systems import Reading

NO_JUDGE = "none"


def add_hub_flags(parser: argparse.ArgumentParser, revision: str | None = None) -> None:
    parser.add_argument("--cache_dir", help="where downloaded models are kept")
    parser.add_argument("--model_revision", default=revision, help="a branch, tag or commit on the hub")
    parser.add_argument("--token", help="for a private hub model")


def hub_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"cache_dir": args.cache_dir, "revision": args.model_revision, "token": args.token}


def values(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def add_backend_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS])
    parser.add_argument("--device", default="auto", choices=list(DEVICES))
    parser.add_argument("--portable_kernels", action="store_true", help="on a CPU, use only the framework's operators")
    parser.add_argument("--batch_size", type=int, default=8)


def add_judge_flags(parser: argparse.ArgumentParser, what_it_does: str) -> None:
    parser.add_argument("--cache_dir", help="where downloaded models and remote answers are kept")
    judging = parser.add_argument_group("faithfulness")
    judging.add_argument("--faithfulness_model", metavar="NAME", help=what_it_does)
    judging.add_argument("--faithfulness_prompt", help="with {passage} and {sentence}; default: the judge's preset")
    judging.add_argument("--faithfulness_answers", nargs=2, metavar=("YES", "NO"), help="default: the preset's")


def load_judge(args: argparse.Namespace, backend: Backend | None = None, **options: Any) -> Scorer:
    from seqport.api.faithfulness import Faithfulness

    if not is_remote(args.faithfulness_model):  # A remote judge needs no framework.
        options["backend"] = backend or get_backend(args.backend, args.device, portable_kernels=args.portable_kernels)
    options |= {"prompt": args.faithfulness_prompt, "answers": args.faithfulness_answers}
    return Faithfulness(args.faithfulness_model, batch_size=args.batch_size, cache_dir=args.cache_dir, **options)


def add_reading_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    reading = parser.add_argument_group("reading (each is detected unless given)")
    for field in dataclasses.fields(Reading):
        reading.add_argument(f"--{field.name}", choices=SUMMARY_LISTS if field.name == "summary_lists" else None)
    return reading


def reading_of(args: argparse.Namespace) -> Reading:
    return Reading(**values(args, *(field.name for field in dataclasses.fields(Reading))))
