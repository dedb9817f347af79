"""`seqport summarize`: files, folders or standard input through a model, with the settings that it was saved with."""

import argparse
import dataclasses
import functools
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_type_hints

from seqport.cli import output_files, output_formats
from seqport.cli.options import add_backend_flags, add_judge_flags, load_judge, model_files, values
from seqport.data import Example, documents
from seqport.data.converting import RowRequest
from seqport.data.examples import digest_of
from seqport.data.formats.pairs import with_their_targets
from seqport.data.pipes import read_as_it_comes
from seqport.data.tokenized import LONG_DOCUMENTS
from seqport.errors import check_counts
from seqport.flags import first_set
from seqport.inference import SavedModel, Summarizer, inputs
from seqport.models import native
from seqport.models.config import task_settings
from seqport.summarization import summaries
from seqport.summarization.generation_flags import GenerationArguments, overlaid
from seqport.summarization.streaming import Stream
from seqport.training.arguments import Seq2SeqTrainingArguments

HELP = "Summarize files, a folder or standard input with a tuned model."

_AS_ARGPARSE: dict[Any, dict[str, Any]] = {
    int | None: {"type": int},
    float | None: {"type": float},
    str | None: {},
    bool | None: {"action": argparse.BooleanOptionalAction},
    list[int] | None: {"type": int, "nargs": "+"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a run's output folder, or any model")
    parser.add_argument("files", nargs="*", help="tables, text with one document a line, or folders of text files")
    add_backend_flags(parser)
    parser.add_argument("--model_source", choices=["builtin", *native.SOURCES], help="default: as it was tuned")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], help="to hold and multiply the weights in"
    )
    writing = parser.add_mutually_exclusive_group()
    writing.add_argument("--jsonl", action="store_true", help="print an object with an id for each row")
    writing.add_argument("--output", type=Path, metavar="FILE", help="write .jsonl, .csv, .tsv or .txt instead")
    output_files.add_overwrite_flag(parser)

    reading = parser.add_argument_group("reading (each is detected or as saved, unless given)")
    unit = reading.add_mutually_exclusive_group()
    unit.add_argument("--one_per_file", dest="unit", action="store_const", const="file", help="a file is a document")
    unit.add_argument("--one_per_line", dest="unit", action="store_const", const="line", help="and never a table")
    for name in ("text_column", "id_column", "encoding", "delimiter", "source_prefix", "source_template"):
        reading.add_argument(f"--{name}")
    reading.add_argument("--system_prompt", help="for a chat model")
    reading.add_argument("--image_column", help="of paths from the table's folder, for a model that sees")
    reading.add_argument("--max_source_length", type=int)
    reading.add_argument("--long_documents", choices=LONG_DOCUMENTS, help="cut them, or read them whole")
    reading.add_argument("--window_length", type=int, help="the tokens of a window or a part")

    search = parser.add_argument_group("generation (each is as saved, unless given)")
    search.add_argument("--generation_max_length", type=int, help="The length limit of summaries, in tokens.")
    search.add_argument("--num_beams", type=int)
    search.add_argument("--whole_sentences", action=argparse.BooleanOptionalAction, help="Drop a cut last sentence.")
    search.add_argument("--generation_config", help="Settings as JSON, their file or a model.")
    search.add_argument("--seed", type=int, help="For sampling. Default: 42.")
    types = get_type_hints(GenerationArguments)  # not the fields' own, which run.py's parser rewrites
    for field in dataclasses.fields(GenerationArguments):
        search.add_argument(f"--{field.name}", help=field.metadata["help"], **_AS_ARGPARSE[types[field.name]])

    add_judge_flags(parser, "a judge, such as google/flan-t5-base: adds each summary's score")
    parser.add_argument("--rerank", type=int, metavar="N", help="write the best supported of N candidates")


def run(args: argparse.Namespace) -> None:
    names = args.files or [documents.PIPE]
    check_counts(rerank=args.rerank, batch_size=args.batch_size)
    settings = _generation_settings(args)
    inputs_of = functools.cache(functools.partial(_inputs, args))
    with output_files.claimed(args, "output", output_formats.ENDINGS, inputs_of) as output:
        output_files.check_standard_output(inputs_of())
        _summarize(args, names, settings, output)


def _inputs(args: argparse.Namespace) -> output_files.Inputs:
    names = args.files or [documents.PIPE]
    paths = with_their_targets([path for name in names for path in documents.files_of(name)])
    paths += model_files(args.model, args.faithfulness_model, args.generation_config)
    return [*paths, sys.stdin]


def _summarize(
    args: argparse.Namespace, names: list[str], settings: dict[str, Any], output: output_files.OutputFile | None
) -> None:
    saved = SavedModel(args.model)
    template = first_set(args.source_template, inputs.default_template(saved.config))
    images = first_set(args.image_column, task_settings(saved.config).get("image_column"))
    settings["source_prefix"] = inputs.default_prefix(saved.config, saved.run_settings, template)
    request = RowRequest(args.text_column, None, args.id_column, False, "references", template, images)
    reading = (request, args.encoding, args.delimiter, args.unit)
    if names == [documents.PIPE] and output is None:
        documents.standard_input()  # which refuses a terminal
        arrivals: Iterable[Sequence[Example]] = read_as_it_comes(*reading)
    else:
        arrivals = [examples := documents.read_named(names, *reading)]

    options = values(args, "backend", "device", "portable_kernels", "dtype", "batch_size", "seed", "model_source")
    options |= values(args, "system_prompt")
    options |= values(args, "source_prefix", "max_source_length", "long_documents", "window_length", "whole_sentences")
    settings |= {name: value for name, value in options.items() if value is not None}
    summarizer = Summarizer(args.model, source_template="", **settings)  # it was filled as the rows were read
    inputs.check_room(summarizer.tokenizer, settings["source_prefix"], template, summarizer.reading.max_source_length)
    judge = load_judge(args, summarizer.model.backend) if args.faithfulness_model or args.rerank else None
    stream = Stream(summarizer, judge, args.rerank or 1)
    if output:
        _write(stream, examples, output)
    else:
        _print(stream, arrivals, summaries.as_json_lines if args.jsonl else summaries.as_lines)
    stream.warn_of_cuts()


def _write(stream: Stream, examples: Sequence[Example], output: output_files.OutputFile) -> None:
    file = output_formats.GrowingFile(output, [digest_of(examples), stream.identity])
    for rows, stretch in stream.stretches(examples, file.rows):
        file.append(rows, stretch)
    file.finish()


def _print(stream: Stream, arrivals: Iterable[Sequence[Example]], as_text: Callable[[Any], str]) -> None:
    try:
        for examples in arrivals:
            for rows, _ in stream.stretches(examples, quiet=sys.stdout.isatty() or isinstance(examples, list)):
                sys.stdout.buffer.write(as_text(rows).encode())
                sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        raise SystemExit(128 + signal.SIGPIPE) from None


def _generation_settings(args: argparse.Namespace) -> dict[str, Any]:
    flags = GenerationArguments(**values(args, *(field.name for field in dataclasses.fields(GenerationArguments))))
    as_in_a_run = Seq2SeqTrainingArguments(
        generation_num_beams=args.num_beams, **values(args, "generation_config", "generation_max_length")
    )
    return overlaid(as_in_a_run.generation_settings(), flags.settings(args.generation_max_length))
