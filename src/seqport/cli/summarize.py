"""`seqport summarize`: files or standard input through a tuned model, with the settings that it was saved with."""

import argparse
import sys

from seqport.backends import BACKENDS, DEVICES
from seqport.cli.options import values
from seqport.data import read_documents, read_examples
from seqport.errors import UsageError
from seqport.inference import SavedModel, Summarizer, inputs
from seqport.summarization import summaries

HELP = "Summarize files, or each line of standard input, with a tuned model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a run's output folder, or any model")
    parser.add_argument("files", nargs="*", help="tables, or text with one document a line")
    parser.add_argument("--backend", default="auto", choices=["auto", *BACKENDS])
    parser.add_argument("--device", default="auto", choices=list(DEVICES))
    parser.add_argument("--portable_kernels", action="store_true", help="on a CPU, use only the framework's operators")
    parser.add_argument("--jsonl", action="store_true", help="print an object with an id for each row")
    parser.add_argument("--batch_size", type=int, default=8)
    for name in ("source_prefix", "max_source_length", "generation_max_length", "num_beams"):
        parser.add_argument(f"--{name}", type=str if name == "source_prefix" else int, help="default: as saved")
    parser.add_argument("--source_template", help="such as '{query} {text}'; default: as saved")
    for name in ("text_column", "id_column", "encoding", "delimiter"):
        parser.add_argument(f"--{name}", help="default: detected")


def run(args: argparse.Namespace) -> None:
    template = args.source_template
    if template is None:
        template = inputs.default_template(SavedModel(args.model).config)
    if args.files:
        options = values(args, "text_column", "id_column", "encoding", "delimiter")
        options["summary_lists"] = "references"  # they are only passed on
        examples = read_examples(args.files, need_summaries=False, source_template=template, **options)
    elif sys.stdin.isatty():
        raise UsageError("There is nothing to summarize. Name some files, or pipe in one document a line.")
    else:
        examples = read_documents(sys.stdin.buffer.read(), encoding=args.encoding, source_template=template)

    names = ("backend", "device", "portable_kernels", "batch_size", "source_prefix", "max_source_length", "num_beams")
    settings = values(args, *names) | {"max_length": args.generation_max_length}
    settings["source_template"] = ""  # it was filled as the rows were read
    summarizer = Summarizer(args.model, **{name: value for name, value in settings.items() if value is not None})
    rows = summaries.prediction_rows(summarizer.summarize(example.text for example in examples), examples)
    sys.stdout.buffer.write((summaries.as_json_lines(rows) if args.jsonl else summaries.as_lines(rows)).encode())
