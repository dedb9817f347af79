"""`seqport summarize`: files, folders or standard input through a model, with the settings that it was saved with."""

import argparse
import dataclasses
import functools
import logging
import signal
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from seqport import citations
from seqport.api.loading import SavedModel, local_files
from seqport.api.summarizer import Summarizer, check_cleaning, cited, combined, length_if_cut, warn_of_cuts
from seqport.cli import model_flags, output_files
from seqport.cli.options import add_reading_flags, values
from seqport.cli.output_files import GrowingFile, OutputFile
from seqport.combining import COMBINED, Combination
from seqport.data import Example, cleaning, legibility, pipes
from seqport.data.cleaning import Preprocess
from seqport.data.converting import RowRequest
from seqport.data.formats.pairs import with_their_targets
from seqport.data.reading import check_all_were_read
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.faithfulness import JUDGE_CURE
from seqport.inference import Task, predict, predicting
from seqport.journal import Journal
from seqport.metrics import flaws
from seqport.metrics.base import NO_TEXT, Judge, Prediction, as_lines
from seqport.remote import is_remote
from seqport.reports.cited import cited_page
from seqport.wording import counted

logger = logging.getLogger(__name__)

HELP = "Summarize files, a folder or standard input with a tuned model."
_UNJUDGED = "unjudged"
_ENDINGS = (".jsonl", ".csv", ".tsv", ".txt", *output_files.PAGES)

Stretches = Iterator[tuple[Sequence[Prediction], Sequence[Example]]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="A run's output folder, an export, a model on the hub, or openai:NAME.")
    parser.add_argument(
        "files", nargs="*", help="Documents, folders of them, tables, or text files. Default: standard input."
    )
    writing = parser.add_mutually_exclusive_group()
    writing.add_argument("--jsonl", action="store_true", help="Print a JSON object for each row, with its id.")
    writing.add_argument("--output", type=Path, metavar="FILE", help="Write a .jsonl, .csv, .tsv, .txt or .html file.")
    output_files.add_overwrite_flag(parser)
    parser.add_argument("--combine", action="store_true", help="Write one summary of all the documents.")
    parser.add_argument("--cite", action="store_true", help="Show which sentences each sentence of a summary rests on.")

    reading = add_reading_flags(parser, "text_column", "id_column", "encoding", "delimiter")
    unit = reading.add_mutually_exclusive_group()
    for name, text in {"file": "Read each file as one document.", "line": "Read each line as one document."}.items():
        unit.add_argument(f"--one_per_{name}", dest="unit", action="store_const", const=name, help=text)
    reading.add_argument("--image_column", help="The column of image paths, which start from the table's folder.")
    model_flags.add(parser)


def run(args: argparse.Namespace) -> None:
    args.files = args.files or [pipes.PIPE]
    settings = model_flags.settings(args)
    inputs_of = functools.cache(functools.partial(_inputs, args))
    with output_files.claimed(args, "output", _ENDINGS, inputs_of) as output:
        output_files.check_standard_output(inputs_of())
        _summarize(args, settings, output)


def _inputs(args: argparse.Namespace) -> output_files.Inputs:
    paths = with_their_targets([path for name in args.files if name != pipes.PIPE for path, _ in find_files(name)])
    paths += local_files(args.model, args.faithfulness_model, args.generation_config)
    return [*paths, sys.stdin]


def _summarize(args: argparse.Namespace, settings: dict[str, Any], output: OutputFile | None) -> None:
    config = {} if is_remote(args.model) else SavedModel(args.model, values(args, "cache_dir")).config
    check_cleaning(config, args.preprocess)
    task = Task.resolve(config, can_grow=True, **values(args, "source_template", "image_column"))
    arrivals = _read(args, task, is_live=output is None and not args.combine)

    summarizer = Summarizer(args.model, preprocess=cleaning.NO_CLEANING, **settings)  # `_read` has cleaned.
    judge = model_flags.judge(args, summarizer)
    job = _Job(args, summarizer, judge, output)
    if isinstance(arrivals, list):  # Those of a pipe can be counted only at its end.
        predicting.check_readable(job.writer, arrivals[0], judge)
    try:
        for examples in arrivals:
            job.run(examples)
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        raise SystemExit(128 + signal.SIGPIPE) from None
    job.give_account()


class _Job:
    def __init__(
        self, args: argparse.Namespace, summarizer: Summarizer, judge: Judge | None, output: OutputFile | None
    ) -> None:
        self.writer = summarizer.writer()
        self._args, self._summarizer, self._judge, self._output = args, summarizer, judge, output
        self._ending = output.ending if output else ".jsonl" if args.jsonl else ".txt"
        self._cites = args.cite or self._ending in output_files.PAGES
        self._candidates = args.rerank or 1
        self._lengths = array("q")
        self._obstacles, self._flaws = Counter[str](), Counter[str]()
        self._failures: list[Example] = []

    def run(self, examples: Sequence[Example]) -> None:
        combination = self._summarizer.combination(examples) if self._args.combine else None
        writer = combination.writer if combination else self.writer
        file = None
        if self._output:
            file = GrowingFile(self._output, predicting.job_of(writer, examples, self._judge, self._candidates))
        stretches = self._stretches(writer, examples, file.journal if file else None)
        for text in (
            self._combined(combination, stretches, examples) if combination else self._each(stretches, examples)
        ):
            if file:
                file.append(text)
            else:
                sys.stdout.buffer.write(text.encode(errors="replace"))
                sys.stdout.buffer.flush()
        if file:
            file.finish()

    def _each(self, stretches: Stretches, examples: Sequence[Example]) -> Iterator[str]:
        if self._cites:
            stretches = ((cited(rows, own, self._judge), own) for rows, own in stretches)
        if self._ending in output_files.PAGES:
            summaries = (row for rows, _ in stretches for row in rows)
            yield cited_page("Summaries", zip(summaries, ([each] for each in examples), strict=True))
            return
        # A table's header must have the column from the start.
        has_errors = self._ending in (".csv", ".tsv") and (
            is_remote(self._args.model) or any(row.failure for row in examples)
        )
        for number, (rows, own) in enumerate(stretches):
            yield self._as_text(rows, own, number == 0, {"error": ""} if has_errors else {})

    def _combined(self, combination: Combination, stretches: Stretches, examples: Sequence[Example]) -> Iterator[str]:
        summaries = [dataclasses.replace(row, parts=()) for rows, _ in stretches for row in rows]
        legibility.refuse_if_mostly_unreadable(row.skipped for row in summaries)
        whole = combined(combination, summaries, self._cites, self._judge)
        if self._ending in output_files.PAGES:
            title = f"Summary of {counted(len(examples) - len(whole.left_out), 'document')}"
            yield cited_page(title, [(whole, examples)])
        else:
            yield self._as_text([whole], [Example(COMBINED, "")], True, {})

    def _as_text(
        self, rows: Sequence[Prediction], examples: Sequence[Example], is_first: bool, columns: dict[str, str]
    ) -> str:
        if self._cites and self._ending == ".txt":
            return "".join(map(citations.as_text, rows))
        text = output_files.as_rows(self._ending, [columns | row.as_row() for row in rows], examples, is_first)
        omissions = [{"prediction": line} for row in rows for line in citations.omissions(row)]
        return text + as_lines(omissions) if self._ending == ".txt" else text

    def _stretches(
        self, writer: predicting.AnyWriter, examples: Sequence[Example], journal: Journal | None
    ) -> Stretches:
        is_printed = self._output is None and not self._args.combine
        is_quiet = is_printed and (sys.stdout.isatty() or isinstance(examples, list))
        options: dict[str, Any] = {"judge": self._judge, "candidates": self._candidates, "journal": journal}
        with tqdm(desc="Summarizing", total=len(examples), unit=" rows", delay=2, disable=is_quiet or None) as bar:
            for stretch in predict(writer, examples, **options, plan=predicting.Plan(is_whole_job=False)):
                own = examples[stretch.first : stretch.first + stretch.rows]
                for row, example in zip(stretch.predictions, own, strict=True):
                    self._note(row, example)
                yield stretch.predictions, own
                bar.update(stretch.rows)

    def _note(self, row: Prediction, example: Example) -> None:
        self._lengths.append(length_if_cut(row))
        self._obstacles[row.skipped] += 1
        self._failures += [example] * bool(example.failure)
        if not row.skipped:
            self._flaws.update(flaws.flaws(row.text, example.text[slice(*example.span)], row.hit_limit))
            self._flaws[_UNJUDGED] += bool(self._judge and row.scores[self._judge.score_name] is None)

    def give_account(self) -> None:
        obstacles = self._obstacles
        warn_of_cuts(self._lengths, self.writer.task)
        legibility.account(obstacles)
        if obstacles[NO_TEXT]:
            logger.warning("No text, and so no summary: %s.", counted(obstacles[NO_TEXT], "row"))
        if (unjudged := self._flaws[_UNJUDGED]) > obstacles[""] / 2:
            raise UsageError(f"The judge cannot read {counted(unjudged, 'row')}, or gave no answer. {JUDGE_CURE}")
        if unjudged:
            logger.warning(
                "The judge has not scored %s, which it cannot read or gave no answer for.", counted(unjudged, "row")
            )
        if phrases := list(flaws.described(self._flaws)):
            logger.warning("Of the summaries of %s, %s.", counted(obstacles[""], "document"), ", ".join(phrases))
        check_all_were_read(self._failures)


def _read(args: argparse.Namespace, task: Task, is_live: bool) -> Iterable[Sequence[Example]]:
    """The rows, cleaned. Those of a pipe come a few at a time if the summaries are printed."""
    preprocess = cleaning.load(args.preprocess, task.template)
    request = RowRequest(
        args.text_column, None, args.id_column, False, "references", task.source_template, task.image_column
    )
    reading = (request, args.encoding, args.delimiter, args.unit)
    if args.files == [pipes.PIPE] and is_live:
        pipes.standard_input()  # This refuses a terminal.
        return _cleaned_as_they_come(pipes.read_as_it_comes(*reading), preprocess or (lambda row: row))
    kept = cleaning.applied(rows := pipes.read_named(args.files, *reading), preprocess)
    _warn_of_dropped(len(rows) - len(kept))
    return [kept]


def _cleaned_as_they_come(arrivals: Iterable[Sequence[Example]], preprocess: Preprocess) -> Iterator[list[Example]]:
    dropped = 0
    for rows in arrivals:
        yield (kept := list(filter(None, map(preprocess, rows))))
        dropped += len(rows) - len(kept)
    _warn_of_dropped(dropped)


def _warn_of_dropped(count: int) -> None:
    if count:
        logger.warning("--preprocess has left out %s. --jsonl gives each summary its row's id.", counted(count, "row"))
