"""The one function that predicts: for a program, a command, a script and a trainer.

It works through the rows a stretch at a time. Each stretch is cut into batches by tokens, shared among the ranks,
judged, and kept in a journal, so that a killed job goes on where it was.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from seqport.answers import CUT, Answer
from seqport.backends import IGNORED_LABEL
from seqport.backends.memory import BatchLimit
from seqport.backends.ranks import Ranks
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import Example, TokenizedDataset, datasets, legibility
from seqport.data.datasets import Batch, Collator, Dataset
from seqport.data.examples import Mapped, digest_of
from seqport.data.legibility import Alphabet, are_examples
from seqport.data.tokenized import is_read_in_parts
from seqport.errors import NotFiniteError, UsageError
from seqport.inference import batches
from seqport.inference.text_writer import TextWriter
from seqport.inference.writer import Writer
from seqport.journal import Journal
from seqport.metrics.base import FAILED, NO_ANSWER, NO_TEXT, Judge, Metric, Part, Prediction, Scores

BATCHES_IN_A_STRETCH = 8  # on each rank. Rows are sorted by length within a stretch.
CHARACTERS_A_ROW = 4 * batches.TOKENS_A_ROW

AnyWriter = Writer | TextWriter


class StoppedError(Exception):
    """`Plan.should_stop` has asked for it."""


class BatchResult(NamedTuple):
    ids: dict[str, np.ndarray | None]  # The "predictions", and any other rows to keep, such as the "labels".
    loss: float = 0.0  # summed
    tokens: int = 0


@dataclass(frozen=True)
class Plan:
    """How the batches are run. A trainer changes these to take the loss too, with its hooks and on all its ranks."""

    step: Callable[[Writer, Batch], BatchResult] | None = None  # in place of only writing the summaries
    collate: Collator | None = None
    ranks: Ranks = field(default_factory=lambda: Ranks(None))
    writes: bool = True  # whether the step writes summaries
    in_stretches: bool = True  # If not, all rows are sorted together, which pads the least.
    is_whole_job: bool = True  # If not, more rows will come, and the caller refuses a job that is mostly unreadable.
    halving: BatchLimit | None = None
    should_stop: Callable[[], bool] = bool
    on_batch: Callable[[], None] = lambda: None


@dataclass
class Stretch:
    """The results for some rows that follow one another."""

    first: int
    rows: int = 0
    batches: int = 0
    loss: float = 0.0
    tokens: int = 0
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # padded
    predictions: list[Prediction] = field(default_factory=list)  # None are made without a tokenizer.
    scores: list[Scores] = field(default_factory=list)  # Each prediction's, from all the metrics and the judge.


def predict(
    writer: AnyWriter,
    rows: Dataset,
    *,
    metrics: Sequence[Metric] = (),
    judge: Judge | None = None,
    candidates: int = 1,
    journal: Journal | None = None,
    plan: Plan | None = None,
) -> Iterator[Stretch]:
    """The results of all ranks, in the order of the rows, which are examples or token ids.

    With `candidates`, each row gets so many predictions or, if there is a `judge`, the one that it scores highest.
    A row with no text, or one that the model cannot read, keeps its place and reaches no model and no metric.
    """
    plan = plan or Plan()
    if plan.is_whole_job:
        check_readable(writer, rows, judge)
    if isinstance(writer, TextWriter):
        yield from _from_texts(writer, rows, judge, candidates)
        return
    ranks, work = plan.ranks, _Work(writer, plan, judge, candidates)
    kept: Iterator[Any] = journal.entries() if journal and ranks.is_first else iter(())
    count = len(rows) if are_examples(rows) or datasets.is_indexed(rows) else None
    size = BATCHES_IN_A_STRETCH * writer.batch_size * ranks.size if plan.in_stretches else count or 0
    first = 0
    while count is None or first < count:
        entry = ranks.gather(next(kept, None))[0] if journal else None
        places = None if count is None else range(first, min(first + (entry["rows"] if entry else size), count))
        if places and journal and not entry:
            places = _within_reach(writer, rows, places)
        some = _Rows(writer, rows, places)
        if entry is None:
            entry = work.entry_for(some)
            if journal:
                ranks.on_first(journal.append, entry | {"ids": {name: x.tolist() for name, x in entry["ids"].items()}})
        yield work.stretch_of(entry, some, first, metrics)
        if count is None:
            return
        first += entry["rows"]


def _from_texts(writer: TextWriter, rows: Any, judge: Judge | None, candidates: int) -> Iterator[Stretch]:
    """It needs no journal, for a remote model's answers are kept."""
    if candidates > 1:
        raise UsageError(f"{writer.model.name} is asked for one summary a row, so there are no candidates.")
    for first in range(0, len(rows), size := BATCHES_IN_A_STRETCH * writer.batch_size):
        examples, found = list(rows[first : first + size]), list[Prediction]()
        obstacles = [
            FAILED if row.failure else NO_TEXT * (not legibility.has_words(row.text[slice(*row.span)]))
            for row in examples
        ]
        answers = iter(writer.summaries([row for row, why in zip(examples, obstacles, strict=True) if not why]))
        for row, obstacle in zip(examples, obstacles, strict=True):
            text, problem, _ = Answer("", row.failure) if obstacle else next(answers)
            if obstacle or (problem and not (problem == CUT and text)):
                found.append(Prediction(row.id, "", row.references, skipped=obstacle or NO_ANSWER, error=problem))
            else:
                found.append(Prediction(row.id, text, row.references, bool(problem), source=row.text))
        scores = list(judge(found)) if judge else [{}] * len(found)
        found = [replace(row, scores=own, source="") for row, own in zip(found, scores, strict=True)]
        yield Stretch(first, len(found), predictions=found, scores=scores)


def _within_reach(writer: Writer, rows: Any, places: range) -> range:
    """A document that is read in parts takes as long as many rows, so a stretch of such has fewer. A kill loses one."""
    examples, way = legibility.rows_of(rows), getattr(rows, "long_documents", writer.task.long_documents)
    if way not in ("auto", "parts") or not are_examples(examples):
        return places
    sizes = (len(row.text) * is_read_in_parts(row, way) for row in map(examples.__getitem__, places))
    most = CHARACTERS_A_ROW * BATCHES_IN_A_STRETCH * writer.batch_size
    return places[: next((n for n, total in enumerate(itertools.accumulate(sizes), 1) if total > most), len(places))]


def check_readable(writer: AnyWriter, rows: Dataset, judge: Judge | None) -> None:
    """Refuse rows most of which the model, or the judge, cannot read."""
    if isinstance(writer, Writer):
        with writer.weights.turn:
            legibility.check(rows, writer.tokenizer, writer.task.source_prefix)
    if judge and are_examples(texts := legibility.rows_of(rows)):
        judge.check(row.text for row in legibility.sample(texts))


def job_of(writer: AnyWriter, rows: Dataset, judge: Judge | None, *settings: Any) -> list[Any]:
    """All that decides the entries of a journal. A metric does not, for its scores are never kept."""
    if are_examples(rows):
        data: Any = digest_of(rows)
    else:  # Parts and judges read whole texts, beyond the tokens that are held.
        reads_texts = isinstance(rows, TokenizedDataset) and (judge or any(rows.in_parts))
        data = [datasets.fingerprint(rows), reads_texts and digest_of(rows.examples)]
    return [data, writer.digest(), judge and judge.identity, *settings]


class _Rows:
    """One stretch of whatever kind of rows was given. A stream is one stretch, with no `places`."""

    def __init__(self, writer: Writer, rows: Any, places: range | None) -> None:
        self._writer = writer
        self._rows = rows
        self._places = places
        self.are_examples = are_examples(rows)

    @functools.cached_property
    def reads_parts(self) -> bool:
        if self.are_examples:
            return any(is_read_in_parts(row, self._writer.task.long_documents) for row in self.examples)
        places = self._places or range(0)
        return isinstance(self._rows, TokenizedDataset) and any(self._rows.in_parts[places.start : places.stop])

    def tokenized(self) -> tuple[Dataset, list[int] | None, list[int] | None]:
        """With each source's tokens before and after it was cut, where those are known."""
        rows, places = self._rows, self._places
        if places is None:
            return rows, None, None
        if self.are_examples:
            rows, places = self._writer.rows(self.examples), range(len(places))
        elif self.reads_parts:
            rows, places = rows.with_examples(rows.examples[places.start : places.stop]), range(len(places))
        some = rows if len(places) == len(rows) else Mapped(rows.__getitem__, places)
        if not isinstance(rows, TokenizedDataset):
            return some, None, None
        return some, rows.sources.full_lengths[places].tolist(), rows.source_lengths[places].tolist()

    @functools.cached_property
    def skipped(self) -> dict[int, str]:
        """Why some rows get no summary, by their places in the stretch."""
        writer, rows = self._writer, legibility.rows_of(self._rows)
        if self._places is None or writer.tokenizer is None:
            return {}
        alphabet = Alphabet(writer.tokenizer)
        with writer.weights.turn:
            obstacles = [alphabet.obstacle(rows[place], writer.task.source_prefix) for place in self._places]
        return {row: obstacle for row, obstacle in enumerate(obstacles) if obstacle}

    @functools.cached_property
    def examples(self) -> list[Example]:
        """Rows of token ids are decoded. There are none for a stream, or for rows that only the collator can read."""
        if self._places is None:
            return []
        if self.are_examples:
            return list(self._rows[self._places.start : self._places.stop])
        if "input_ids" not in self._rows[0]:
            return []
        prefix, tokenizer = self._writer.task.source_prefix, self._writer.tokenizer
        return [datasets.example_at(self._rows, place, tokenizer, prefix) for place in self._places]


@dataclass
class _Work:
    writer: Writer
    plan: Plan
    judge: Judge | None
    candidates: int

    def entry_for(self, rows: _Rows) -> dict[str, Any]:
        """All that is slow to make, in a form that a journal can hold."""
        dataset, source_tokens, read_tokens = rows.tokenized()
        parts: list[list[Part]] = []
        if rows.reads_parts and self.plan.writes:
            assert self.writer.condense is not None and isinstance(dataset, TokenizedDataset)
            originals = rows.examples if rows.are_examples else dataset.examples
            read_tokens = np.where(
                list(dataset.in_parts), dataset.sources.full_lengths, dataset.source_lengths
            ).tolist()
            dataset, parts = self.writer.condense(dataset, self._texts_of, originals)
        stretch = self._run(dataset, self.plan, self.candidates, rows.skipped)
        entry = vars(stretch) | {"source_tokens": source_tokens, "read_tokens": read_tokens, "parts": parts}
        return entry | {"scores": self._judged(entry, rows)}

    def stretch_of(self, entry: dict[str, Any], rows: _Rows, first: int, metrics: Sequence[Metric]) -> Stretch:
        ids = {name: np.asarray(values, np.int64) for name, values in entry["ids"].items()}
        stretch = Stretch(first, entry["rows"], entry["batches"], entry["loss"], entry["tokens"], ids)
        predictions = self._predictions(entry | {"ids": ids}, rows)
        if self.judge and predictions:
            scores = np.array([row[self.judge.score_name] for row in entry["scores"]], float)  # None becomes NaN.
            by_row = np.nan_to_num(scores, nan=-np.inf).reshape(-1, self.candidates)
            best = by_row.argmax(1) + np.arange(0, len(predictions), self.candidates)  # A tie goes to the first.
            predictions = [replace(predictions[place], scores=entry["scores"][place]) for place in best]
            ids["predictions"] = ids["predictions"][best]
        stretch.scores = [dict(prediction.scores) for prediction in predictions]
        scored = [place for place, prediction in enumerate(predictions) if not prediction.skipped]
        for metric in metrics if scored else ():
            found = metric([predictions[place] for place in scored])
            is_one_each = isinstance(found, Sequence) and len(found) == len(scored)
            if not (is_one_each and all(isinstance(row, Mapping) for row in found)):
                raise UsageError(f"A metric must give a dict of scores for each prediction, not {found!r:.80}.")
            for place, new in zip(scored, found, strict=True):
                stretch.scores[place] = {**stretch.scores[place], **new}
        stretch.predictions = [replace(prediction, source="") for prediction in predictions]
        return stretch

    def _predictions(self, entry: dict[str, Any], rows: _Rows) -> list[Prediction]:
        if (ids := entry["ids"].get("predictions")) is None or self.writer.tokenizer is None:
            return []
        examples = rows.examples or datasets.examples_of(
            None, entry["ids"].get("labels"), entry["rows"], self.writer.tokenizer
        )
        found = []
        for number, (text, is_cut) in enumerate(zip(self.writer.texts(ids), self.writer.hit_limit(ids), strict=True)):
            example = examples[row := number // self.candidates]
            if row in rows.skipped:
                why: dict[str, Any] = {"skipped": rows.skipped[row], "error": example.failure}
                found.append(Prediction(example.id, "", example.references, **why))
                continue
            tokens = [entry[name] and entry[name][row] for name in ("source_tokens", "read_tokens")]
            parts = tuple(Part(*part) for part in entry["parts"][row]) if entry["parts"] else ()
            if len(parts) == 1 and not parts[0].summary:  # A document that fits is its own only part.
                parts = (parts[0]._replace(summary=text),)
            details = (bool(is_cut), tokens[0], tokens[1], parts)
            found.append(Prediction(example.id, text, example.references, *details, source=example.text))
        return found

    def _judged(self, entry: dict[str, Any], rows: _Rows) -> list[Scores]:
        """The ranks share this work too."""
        if not (self.judge and (predictions := self._predictions(entry, rows))):
            return []
        if not rows.examples:
            raise UsageError("A judge needs to find each row's source again. Evaluate a list of rows with input_ids.")
        ranks = self.plan.ranks
        with ranks.together():
            scores = self.judge(own) if (own := ranks.own(predictions)) else []
        by_rank = ranks.gather(scores)
        return [by_rank[place % ranks.size][place // ranks.size] for place in range(len(predictions))]

    def _texts_of(self, parts: TokenizedDataset) -> list[str]:
        plan = replace(self.plan, step=None, on_batch=lambda: None)
        # A limit on words is for the last summary alone.
        writer = replace(self.writer, task=replace(self.writer.task, max_words=0, sentences=0))
        ids = replace(self, writer=writer)._run(parts, plan, 1).ids["predictions"]
        return replace(writer, tokenizer=parts.tokenizer).texts(ids)

    def _run(self, dataset: Dataset, plan: Plan, count: int, skipped: Collection[int] = ()) -> Stretch:
        """One pass. Only token ids and two sums outlive a batch."""
        own, kept = Stretch(0), dict[str, dict[int, np.ndarray]]()
        if plan.ranks.is_first and skipped:
            own.rows = len(skipped)
            blank = {row * count + n: np.array([self.writer.pad]) for row in skipped for n in range(count)}
            kept |= {"predictions": blank} if plan.writes else {}
        for places, batch in self._own_batches(dataset, skipped):
            if plan.should_stop():
                break
            try:
                results = self._results(batch, plan, count)
            except NotFiniteError:
                if plan.ranks.size == 1:
                    raise
                own.loss = math.nan  # Every rank must hear of it.
                break
            own.rows, own.batches = own.rows + len(places), own.batches + 1
            for first, result in results:
                own.loss, own.tokens = own.loss + result.loss, own.tokens + result.tokens
                for name, rows in result.ids.items():
                    each = count if name == "predictions" else 1
                    numbers = (place * each + n for place in places[first:] for n in range(each))
                    if rows is not None:  # A collator may have added rows, which are left out here.
                        kept.setdefault(name, {}).update(zip(numbers, np.array(rows), strict=False))
            plan.on_batch()
        return self._of_all_ranks(own, kept, count)

    def _results(self, batch: Batch, plan: Plan, count: int) -> list[tuple[int, BatchResult]]:
        """Of the batch or, once memory has run out, of its parts, each with the place of its first row."""

        def in_parts(size: int) -> list[tuple[int, BatchResult]]:
            is_halved = size < self.writer.batch_size
            writer = replace(self.writer, batch_size=size) if is_halved else self.writer
            step = plan.step or (lambda writer, part: BatchResult({"predictions": writer.generate(part, count)}))
            parts = batches.split(batch, size) if is_halved else [(0, batch)]
            return [(first, step(writer, part)) for first, part in parts]

        return plan.halving.attempt(in_parts) if plan.halving else in_parts(self.writer.batch_size)

    def _of_all_ranks(self, own: Stretch, kept: dict[str, dict[int, np.ndarray]], count: int) -> Stretch:
        ranks = self.plan.ranks
        stopped, loss, *counts = ranks.total([self.plan.should_stop(), own.loss, own.rows, own.batches, own.tokens])
        if stopped:
            raise StoppedError
        if not math.isfinite(loss):
            backend = self.writer.model.backend
            raise NotFiniteError.of("The model's output", backend.compute_dtype if backend else "float32")
        rows, batches_run, tokens = map(int, counts)
        if rows == 0:
            raise UsageError("The data to evaluate gave no rows. A generator can be read only once.")
        ids = {}
        for name in ("predictions", "labels", "inputs"):
            fill, wanted = fill_of(name, self.writer), rows * count if name == "predictions" else rows
            if len(gathered := ranks.gather_rows(kept.get(name, {}), fill)):
                ids[name] = np.pad(gathered, [(0, wanted - len(gathered)), (0, 0)], constant_values=fill)
        return Stretch(0, rows, batches_run, float(loss), tokens, ids)

    def _own_batches(self, dataset: Dataset, skipped: Collection[int]) -> Iterator[tuple[Sequence[int], Batch]]:
        """This rank's, each with the places of its rows."""
        ranks, size = self.plan.ranks, self.writer.batch_size
        collate = self.plan.collate or DataCollatorForSeq2Seq(self.writer.tokenizer)
        if datasets.is_indexed(dataset):
            wanted = np.delete(np.arange(len(dataset)), list(skipped))
            for planned in ranks.own(batches.by_tokens(datasets.source_lengths(dataset)[wanted], size)):
                rows = wanted[planned].tolist()
                yield rows, datasets.as_arrays(collate([dataset[row] for row in rows]))
            return
        places = range(0)
        for number, batch in enumerate(datasets.stream(dataset, size, collate)):
            places = range(places.stop, places.stop + len(batch["input_ids"]))
            if number % ranks.size == ranks.rank:
                yield places, batch


def fill_of(name: str, writer: Writer) -> int:
    """What pads the rows of this name in a stretch's `ids`."""
    return IGNORED_LABEL if name == "labels" else writer.pad
