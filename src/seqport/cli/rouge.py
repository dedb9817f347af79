"""`seqport rouge`: score summaries that already exist."""

import argparse
import json
import logging
from statistics import fmean

from seqport.cli import output_files
from seqport.data.columns import SUMMARY_LISTS
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.metrics import Rouge, mean_interval
from seqport.reports.runs import ROUGE_LABELS, count_empty, score_rows
from seqport.reports.summary_files import PairRequest, read_summaries
from seqport.runs import contents

logger = logging.getLogger(__name__)

HELP = "Score a file of summaries against references with ROUGE."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", help="The summaries to score: a text file with one on each line, a table or predictions.jsonl.")
    add("references", nargs="*", help="Files that each hold a reference for every row. Default: those in the table.")
    add = parser.add_argument_group("scoring").add_argument
    add(
        "--rouge_chinese_tokens",
        choices=["char", "word"],
        default="char",
        help="Whether Chinese text is counted by characters or by words. Default: char.",
    )
    add("--no_stemmer", action="store_true", help="Do not stem English words. By default they are, as in a run.")
    add("--intervals", action="store_true", help="Also print a 95%% confidence interval for each score.")
    add("--seed", type=int, default=0, help="The seed with which the intervals resample the rows. Default: 0.")
    add("--json", action="store_true", help="Print the scores as one JSON object, without rounding.")
    add = parser.add_argument_group("reading files").add_argument
    add("--prediction_column", help="The column that holds the summaries to score. Default: found by its name.")
    add("--summary_column", help="The column that holds the references. Default: found by its name.")
    add("--id_column", help="The column by which the rows of several tables are matched. Default: found by its name.")
    add("--encoding", help="The encoding of text files, such as gb18030. Default: detected.")
    add("--summary_lists", choices=SUMMARY_LISTS, help="Whether a list holds several references, or one's sentences.")
    add("--delimiter", help="The character between a table's cells, or 'tab'. Default: detected.")


def run(args: argparse.Namespace) -> None:
    inputs = [path for path, _ in find_files([args.predictions, *args.references])]
    output_files.check_standard_output(inputs)
    for path in inputs:
        contents.check_whole(path)
    named = {"summary": args.summary_column, "id": args.id_column, "prediction": args.prediction_column}
    request = PairRequest(**named, summary_lists=args.summary_lists)
    every_row = read_summaries(args.predictions, args.references, request, args.encoding, args.delimiter)
    rows = [row for row in every_row if row.can_be_scored]
    if not rows:
        raise UsageError(f"No row of {args.predictions} has a reference. Give a file of references after it.")
    if skipped := sum(bool(row.skipped) for row in every_row):
        logger.warning("Rows left out because the model had no text that it could read: %s.", skipped)
    if unscored := [number for number, row in enumerate(every_row, 1) if not row.references]:
        logger.warning("Rows left out for want of a reference: %s, first row %s.", len(unscored), unscored[0])

    rouge = Rouge(args.rouge_chinese_tokens)
    use_stemmer = not args.no_stemmer
    scores = score_rows(rouge, rows, use_stemmer)
    means = {name: fmean(values) for name, values in scores.items()}
    bounds = {name: mean_interval(scores[name], seed=args.seed)[1:] for name in scores if args.intervals}
    facts = {"rows": len(rows), "empty_predictions": count_empty(rows)}
    signature = rouge.signature(use_stemmer)
    if args.json:
        intervals = {f"{name}_interval": pair for name, pair in bounds.items()}
        print(json.dumps({**means, **intervals, **facts, "signature": signature}, indent=2))
        return
    for name, mean in means.items():
        interval = "  (95% interval {:.2f} to {:.2f})".format(*bounds[name]) if bounds else ""
        print(f"{ROUGE_LABELS[name]:<10} {mean:6.2f}{interval}")
    print(f"\nRows: {facts['rows']:,}. Empty predictions: {facts['empty_predictions']:,}.")
    print(f"Signature: {signature}")
