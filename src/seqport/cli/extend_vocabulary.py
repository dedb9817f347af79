"""`seqport extend-vocabulary`: a copy of a model that knows the characters and words of a corpus."""

import argparse

from seqport import console
from seqport.cli import output_files
from seqport.cli.options import add_hub_flags, hub_options, values
from seqport.data import read_examples
from seqport.data.sources import find_files
from seqport.vocabulary import extend_vocabulary

HELP = "Give a model the frequent characters and words of your data that its vocabulary lacks."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model_name_or_path", required=True, help="The model to extend: a folder or a hub name.")
    add("--train_file", required=True, nargs="+", help="Your training data. Its documents and summaries both count.")
    add("--output_dir", required=True, help="A new or empty folder for the extended model.")
    add("--text_column", help="The column that holds the documents. Default: found by its name.")
    add("--summary_column", help="The column that holds the summaries. Default: found by its name.")
    add("--encoding", help="The encoding of the data, such as gb18030. Default: detected.")
    add("--min_count", type=int, default=2, help="Add only tokens that occur at least so often. Default: %(default)s.")
    add("--max_characters", type=int, default=8000, help="Add at most this many characters. Default: %(default)s.")
    add("--max_words", type=int, default=2000, help="Add at most this many words. Default: %(default)s.")
    add("--seed", type=int, default=42, help="The seed for the new tokens' embeddings. Default: %(default)s.")
    add_hub_flags(parser)


def run(args: argparse.Namespace) -> None:
    output_files.check_standard_output([path for path, _ in find_files(args.train_file)])
    reading = values(args, "text_column", "summary_column", "encoding")
    examples = read_examples(args.train_file, need_summaries=False, summary_lists="references", **reading)
    texts = (text for example in examples for text in (example.text, *example.references))
    options = values(args, "min_count", "max_characters", "max_words", "seed") | hub_options(args)
    added = extend_vocabulary(args.model_name_or_path, texts, args.output_dir, **options)
    console.say(
        f"New characters: {len(added.characters):,}\n"
        f"New words: {len(added.words):,}\n"
        f"Vocabulary: {added.old_size:,} -> {added.new_size:,}\n"
        f"Unknown tokens: {added.unknown_share_before:.1%} -> {added.unknown_share_after:.1%}\n"
        f"Fine-tune it with --model_name_or_path {args.output_dir}"
    )
