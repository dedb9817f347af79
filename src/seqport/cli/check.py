"""`seqport check`: where summaries say what their sources do not, whoever wrote them."""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from seqport import console
from seqport.api.loading import local_files
from seqport.cli import output_files
from seqport.cli.options import NO_JUDGE, add_backend_flags, add_judge_flags, add_reading_flags, load_judge, reading_of
from seqport.cli.output_files import OutputFile
from seqport.data import Example
from seqport.data.formats.pairs import with_their_targets
from seqport.data.legibility import has_words
from seqport.data.reading import collect_examples, read_tables
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.metrics import Prediction
from seqport.metrics.base import NO_TEXT
from seqport.metrics.flaws import breaks_off, wording
from seqport.reports import systems
from seqport.reports.language import LANGUAGES
from seqport.reports.page import write_check
from seqport.reports.summary_files import SourceRequest
from seqport.reports.support import Support, doubts
from seqport.runs import contents
from seqport.wording import aligned

HELP = "Score how well the sources support the summaries of a run or a table. It needs no references."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", help="A run's folder, or tables that have a source and a summary in each row.")
    add("--data", nargs="+", metavar="FILE", help="The source documents, for a file that has only summaries.")
    add("--output", type=Path, metavar="FILE", help="Also write each row's scores to this .jsonl, .csv or .tsv file.")
    add("--html", type=Path, metavar="FILE", help="Also write a web page that shows the least supported summaries.")
    add("--report_language", choices=LANGUAGES, default="auto", help="The page's language. Default: as the data's.")
    output_files.add_overwrite_flag(parser)
    add_backend_flags(parser)
    add_judge_flags(parser, f"The judge: a model, openai:NAME, or {NO_JUDGE}. Default: one for the texts' language.")
    add("--threshold", type=float, help="A sentence that scores less than this is called doubtful. Default: 0.5.")
    add_reading_flags(parser).add_argument("--prediction_column", help="The column that holds the summaries to check.")


def run(args: argparse.Namespace) -> None:
    first = Path(args.files[0])
    named = [name for name in (*args.files, *(args.data or ())) if name != args.files[0] or not first.is_dir()]
    tables = with_their_targets([path for name in named for path, _ in find_files(name)])
    for path in tables:
        contents.check_whole(path)
    own = contents.record_of(first).names() if first.is_dir() else ()
    inputs = tables + local_files(args.faithfulness_model) + [first / name for name in own]
    output_files.check_standard_output(inputs)
    with (
        output_files.claimed(args, "output", (".jsonl", ".csv", ".tsv"), lambda: inputs) as output,
        output_files.claimed(args, "html", output_files.PAGES, lambda: inputs) as page,
    ):
        is_a_system = args.data or first.is_dir() or systems.split_of(first)
        _check(args, *(_of_a_system if is_a_system else _of_tables)(args), output, page)


def _of_a_system(args: argparse.Namespace) -> tuple[Sequence[Prediction], Sequence[Example]]:
    if args.files[1:]:
        raise UsageError("A run, or a file of summaries for --data, is checked alone. `seqport compare` takes several.")
    reading = reading_of(args)
    system = reading.system(Path(args.files[0]), args.prediction_column)
    documents = reading.documents(args.data) if args.data else systems.own_documents(system, reading)
    rows = systems.beside(system, documents, args.data[0] if args.data else "the run's data")
    examples = [Example(str(x.id), x.source, (), {"id": x.id, "text": x.source, "prediction": x.text}) for x in rows]
    return [dataclasses.replace(row, scores={}) for row in rows], examples


def _of_tables(args: argparse.Namespace) -> tuple[Sequence[Prediction], Sequence[Example]]:
    column = args.prediction_column or args.summary_column
    request = SourceRequest(args.text_column, column, args.id_column, False, "sentences")
    examples = collect_examples(read_tables(args.files, request, args.encoding, args.delimiter), request)
    if not any(example.references for example in examples):
        raise UsageError(f"There are no summaries in {args.files[0]}. Give a table of sources and summaries.")
    texts = (next(iter(example.references), "") for example in examples)
    rows = [
        Prediction(row.id, text, (), breaks_off(text), source=row.text)
        for row, text in zip(examples, texts, strict=True)
    ]
    rows = [row if has_words(row.source + row.text) else dataclasses.replace(row, skipped=NO_TEXT) for row in rows]
    return rows, examples


def _check(
    args: argparse.Namespace,
    predictions: Sequence[Prediction],
    examples: Sequence[Example],
    output: OutputFile | None,
    page: OutputFile | None,
) -> None:
    sources, signature = [row.source for row in predictions], None
    if args.faithfulness_model != NO_JUDGE:
        judge = load_judge(args, threshold=args.threshold)
        judge.check(sources)
        predictions = [
            dataclasses.replace(x, scores=own) for x, own in zip(predictions, judge(predictions), strict=True)
        ]
        signature = judge.signature()
    support = Support(predictions, sources, signature)

    console.say(*_lines(support))
    if output:
        checked = [
            {"id": row.id, **row.scores, **dataclasses.asdict(each), "flaws": flaws}
            for row, each, flaws in zip(predictions, support.checks, support.flaws, strict=True)
        ]
        output_files.write(output, checked, examples)
    if page:
        with page.replacing() as path:
            write_check(Path(args.files[0]).name, support, path, args.report_language)
        console.say(f"\nThe page is {args.html}.")


def _lines(support: Support) -> Iterator[str]:
    table = [["Rows", f"{len(support.rows):,}"]]
    if support.scores:
        table.append(["Faithfulness", "{:.3f} (95% interval {:.3f} to {:.3f})".format(*support.faithfulness)])
    yield from aligned([*table, *([title, f"{share:.1%}"] for title, share in support.shares().items())])
    yield from ("", *support.problems(), support.facts())
    for place in support.least_supported(5):
        row, checks = support.rows[place], support.checks[place]
        yield from ("", f"id {row.id}" + (f": {support.scores[place]:.2f}" if place in support.scores else ""))
        yield from (f"  doubtful: {sentence['text']}" for sentence in doubts(row))
        yield from (f"  not in the source: {number}" for number in checks.missing_numbers)
        yield from (f"  {wording(flaw)}" for flaw in support.flaws[place])
    if support.signature:
        yield from ("", f"Signature: {support.signature}")
