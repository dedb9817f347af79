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


_READING_HELP = {
    "text_column": "The column that holds the documents. Default: found by its name.",
    "summary_column": "The column that holds the reference summaries. Default: found by its name.",
    "id_column": "The column that holds each row's id. Default: found by its name, or else the row's place.",
    "encoding": "The encoding of text files, such as gb18030. Default: detected.",
    "delimiter": "The character between a table's cells, or 'tab'. Default: detected.",
    "summary_lists": "Whether a list in the summary column holds several references, or the sentences of one.",
}


def add_hub_flags(parser: argparse.ArgumentParser, revision: str | None = None) -> None:
    parser.add_argument("--cache_dir", help="The folder where downloaded models are kept.")
    parser.add_argument("--model_revision", default=revision, help="A branch, tag or commit of a model on the hub.")
    parser.add_argument("--token", help="An access token for a private model on the hub.")


def hub_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"cache_dir": args.cache_dir, "revision": args.model_revision, "token": args.token}


def values(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def add_backend_flags(parser: argparse.ArgumentParser, batch_size: int = 8) -> None:
    add = parser.add_argument
    add("--backend", default="auto", choices=["auto", *BACKENDS], help="The framework. Default: one that is installed.")
    add(
        "--device", default="auto", choices=list(DEVICES), help="Where the model runs. Default: a card if there is one."
    )
    add("--portable_kernels", action="store_true", help="On a CPU, use the framework's operators and not our kernels.")
    add("--batch_size", type=int, default=batch_size, help="The most rows in a batch. Default: %(default)s.")


def add_judge_flags(parser: argparse.ArgumentParser, what_it_does: str) -> None:
    parser.add_argument("--cache_dir", help="The folder where downloaded models and remote answers are kept.")
    add = parser.add_argument_group("faithfulness").add_argument
    add("--faithfulness_model", metavar="NAME", help=what_it_does)
    add("--faithfulness_prompt", help="The judge's question, with {passage} and {sentence}. Default: its preset's.")
    add("--faithfulness_answers", nargs=2, metavar=("YES", "NO"), help="The judge's words for yes and for no.")


def load_judge(args: argparse.Namespace, backend: Backend | None = None, **options: Any) -> Scorer:
    from seqport.api.faithfulness import Faithfulness

    if not is_remote(args.faithfulness_model):  # A remote judge needs no framework.
        options["backend"] = backend or get_backend(args.backend, args.device, portable_kernels=args.portable_kernels)
    options |= {"prompt": args.faithfulness_prompt, "answers": args.faithfulness_answers}
    return Faithfulness(args.faithfulness_model, batch_size=args.batch_size, cache_dir=args.cache_dir, **options)


def add_reading_flags(parser: argparse.ArgumentParser, *names: str) -> argparse._ArgumentGroup:
    """Without names, it adds every field of `Reading`."""
    reading = parser.add_argument_group("reading files")
    for name in names or (field.name for field in dataclasses.fields(Reading)):
        choices = SUMMARY_LISTS if name == "summary_lists" else None
        reading.add_argument(f"--{name}", choices=choices, help=_READING_HELP[name])
    return reading


def reading_of(args: argparse.Namespace) -> Reading:
    return Reading(**values(args, *(field.name for field in dataclasses.fields(Reading))))
