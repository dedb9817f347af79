"""How a model is loaded, reads and writes: the flags that `seqport summarize` and `seqport serve` share."""

import argparse
import dataclasses
from typing import Any, get_type_hints

from seqport import native
from seqport.api.summarizer import Summarizer
from seqport.backends.base import CAPTURES
from seqport.cli.options import add_backend_flags, add_judge_flags, load_judge, values
from seqport.data.tokenized import LONG_DOCUMENTS
from seqport.errors import check_counts
from seqport.generation.config import check_settings, overlaid
from seqport.generation.flags import GenerationArguments, given_settings
from seqport.metrics.base import Judge

_LOADING = ("backend", "device", "portable_kernels", "dtype", "model_source", "capture", "cache_dir", "batch_size")
_READING = ("source_prefix", "source_template", "system_prompt", "max_source_length", "long_documents", "window_length")
_WRITING = ("max_words", "sentences", "whole_sentences", "seed")
_AS_ARGPARSE: dict[Any, dict[str, Any]] = {
    int | None: {"type": int},
    float | None: {"type": float},
    str | None: {},
    bool | None: {"action": argparse.BooleanOptionalAction},
    list[int] | None: {"type": int, "nargs": "+"},
}


def add(parser: argparse.ArgumentParser, batch_size: int = 8) -> None:
    add_backend_flags(parser, batch_size)
    flag = parser.add_argument
    flag("--model_source", choices=["builtin", *native.SOURCES], help="Whose implementation runs. Default: as tuned.")
    flag("--dtype", choices=["float32", "bfloat16", "float16"], help="The precision of the weights. Default: float32.")
    flag("--capture", default="decoding", choices=CAPTURES, help="Pass none to use no CUDA graphs on a GPU.")

    flag = parser.add_argument_group("what the model reads (by default, as it was saved)").add_argument
    flag("--preprocess", metavar="MODULE:FUNCTION", help="The function that cleaned each row in tuning, or none.")
    flag("--source_prefix", help="Text that goes before every document.")
    flag("--source_template", help="Makes each document from columns, as in '{query} {text}'.")
    flag("--system_prompt", help="The system prompt of a chat model.")
    flag("--max_source_length", type=int, help="The most tokens that the model reads at once.")
    flag("--long_documents", choices=LONG_DOCUMENTS, help="Whether a longer text is cut, or read in windows or parts.")
    flag("--window_length", type=int, help="The number of tokens in a window or a part.")

    flag = parser.add_argument_group("what the model writes (by default, as it was saved)").add_argument
    flag("--max_words", type=int, help="The most words of a summary or, in Chinese, characters.")
    flag("--sentences", type=int, help="The most sentences of a summary.")
    flag("--generation_max_length", type=int, help="The length limit of summaries, in tokens.")
    flag("--num_beams", type=int, help="The number of beams. 1 is greedy search.")
    flag("--whole_sentences", **_AS_ARGPARSE[bool | None], help="Drop a last sentence that the length limit has cut.")
    flag("--generation_config", help="Generation settings: JSON, a file of it, or a model to take them from.")
    flag("--seed", type=int, help="The seed for sampling.")
    types = get_type_hints(GenerationArguments)  # The fields' own types are rewritten by run.py's parser.
    for field in dataclasses.fields(GenerationArguments):
        flag(f"--{field.name}", help=field.metadata["help"], **_AS_ARGPARSE[types[field.name]])

    add_judge_flags(parser, "A judge that scores each summary against its source: a model, auto or openai:NAME.")
    parser.add_argument("--rerank", type=int, metavar="N", help="Write N candidates, and keep the best supported one.")


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments for a `Summarizer`, apart from `preprocess`. They are checked before any model is loaded."""
    check_counts(**values(args, "rerank", "batch_size", "max_words", "sentences", "generation_max_length", "num_beams"))
    flags = GenerationArguments(**values(args, *(field.name for field in dataclasses.fields(GenerationArguments))))
    given = given_settings(args.generation_config, args.generation_max_length, args.num_beams)
    check_settings(search := overlaid(given, flags.settings(args.generation_max_length)))
    return values(args, *_LOADING, *_READING, *_WRITING) | search


def judge(args: argparse.Namespace, summarizer: Summarizer) -> Judge | None:
    is_wanted = args.faithfulness_model or args.rerank
    return load_judge(args, getattr(summarizer.model, "backend", None)) if is_wanted else None
