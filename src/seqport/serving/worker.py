"""The queue of waiting texts, and the one worker that summarizes them in batches."""

import contextlib
import functools
import logging
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from seqport.api.summarizer import Summarizer, cited, length_if_cut
from seqport.backends import memory
from seqport.data import Example
from seqport.errors import NotFiniteError, UsageError
from seqport.inference import Writer, predict
from seqport.inference.predicting import CHARACTERS_A_ROW, Plan, StoppedError
from seqport.metrics.base import Judge, Prediction
from seqport.serving.access import Refusal

logger = logging.getLogger(__name__)

MOST_WAITING = 256  # texts
_IDLE_SECONDS = 0.1  # The caller gets a turn this often, to see whether it should stop.
_GATHERING_SECONDS = 0.01
_KEPT_WRITERS = 32

Settings = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Served:
    name: str
    summarizer: Summarizer
    judge: Judge | None = None
    candidates: int = 1
    cite: bool = False


class Result(NamedTuple):
    prediction: Prediction
    tokens: int  # of the summary


@dataclass(eq=False)
class Job:
    """One text of a request. Cancelling its future takes it out of the queue."""

    place: int
    document: str | dict[str, str]
    settings: Settings
    cite: bool
    future: Future[Result] = field(default_factory=Future)

    @property
    def characters(self) -> int:
        return len(self.document) if isinstance(self.document, str) else sum(map(len, self.document.values()))


class Worker:
    """Any thread may submit. Only the thread that loaded the model runs batches."""

    def __init__(self) -> None:
        self._served: Served | None = None
        self._waiting: list[Job] = []
        self._arrival = threading.Condition()
        self._is_busy = False
        self._writer = functools.lru_cache(_KEPT_WRITERS)(self._new_writer)
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("seqport_waiting_texts", "Texts in the queue.", registry=registry).set_function(self._count_waiting)
        self._outcomes = Counter("seqport_texts", "Texts, by what became of them.", ["outcome"], registry=registry)
        sizes = (1, 2, 4, 8, 16, 32, 64)
        self._sizes = Histogram(
            "seqport_batch_texts", "Texts that were run together.", buckets=sizes, registry=registry
        )

    @property
    def served(self) -> Served:
        if self._served is None:
            raise Refusal(503, "The model is still loading.")
        return self._served

    def start(self, served: Served) -> None:
        """It is ready once it has summarized something, for the first call prepares the weights and may fail."""
        writer, rows = served.summarizer.writer(), [Example(0, "1")]
        list(predict(writer, rows, judge=served.judge, candidates=served.candidates, plan=Plan(is_whole_job=False)))
        cited([Prediction(0, "words")], rows, None)  # The stemmer takes a second to import.
        self._served = served

    def submit(
        self, documents: Sequence[str | dict[str, str]], settings: dict[str, Any], cite: bool
    ) -> list[Future[Result]]:
        jobs = [Job(place, each, tuple(sorted(settings.items())), cite) for place, each in enumerate(documents)]
        with self._arrival:
            if self._count_waiting() + len(jobs) > MOST_WAITING:
                message = f"The queue holds {MOST_WAITING} texts, and has no room for these. Try again later."
                raise Refusal(429, message, code="rate_limit_exceeded")
            self._waiting += jobs
            self._arrival.notify()
        return [job.future for job in jobs]

    def run_next_batch(self) -> bool:
        """False if nothing came for a moment."""
        if jobs := self._next_batch():
            self._sizes.observe(len(jobs))
            self._answer(jobs)
        return bool(jobs)

    def _count_waiting(self) -> int:
        with self._arrival:
            self._waiting = [job for job in self._waiting if not job.future.cancelled()]
            return len(self._waiting)

    def _next_batch(self) -> list[Job]:
        """The oldest text, with later ones that have its settings. `predict` then cuts these into batches by tokens."""
        size = self.served.summarizer.batch_size
        with self._arrival:
            self._arrival.wait_for(self._count_waiting, _IDLE_SECONDS)
            # Clients that were answered together come back together. One client alone is never made to wait.
            while self._is_busy and 0 < self._count_waiting() < size and self._arrival.wait(_GATHERING_SECONDS):
                pass
            jobs, room = list[Job](), size * CHARACTERS_A_ROW
            for job in self._waiting:
                if not jobs or (job.settings == jobs[0].settings and len(jobs) < size and job.characters <= room):
                    jobs.append(job)
                    room -= job.characters
            self._waiting = [job for job in self._waiting if job not in jobs]
            return jobs

    def _answer(self, jobs: Sequence[Job]) -> None:
        outcomes: Sequence[Result | Refusal]
        try:
            outcomes = self._summarize(jobs)
        except StoppedError:
            return
        except Exception as error:
            outcomes = [_refusal_for(error)] if len(jobs) == 1 else []
        if not outcomes:  # Each is run alone, so that only the one at fault fails.
            for job in jobs:
                self._answer([job])
            return
        self._is_busy = len(jobs) + self._count_waiting() > 1
        for job, outcome in zip(jobs, outcomes, strict=True):
            self._outcomes.labels("failed" if isinstance(outcome, Refusal) else _outcome_of(outcome.prediction)).inc()
            with contextlib.suppress(InvalidStateError):  # Its client has gone.
                job.future.set_exception(outcome) if isinstance(outcome, Refusal) else job.future.set_result(outcome)

    def _summarize(self, jobs: Sequence[Job]) -> list[Result]:
        served, writer = self.served, self._writer(jobs[0].settings)
        if jobs[1:] and writer.generation_config.do_sample and not writer.model.prepare_weights:
            # Another library draws the samples of a batch from one generator.
            return [result for job in jobs for result in self._summarize([job])]
        rows = [served.summarizer.examples([job.document], writer.task, job.place)[0] for job in jobs]
        examples = [row or Example(job.place, "") for row, job in zip(rows, jobs, strict=True)]
        plan = Plan(is_whole_job=False, in_stretches=False, should_stop=lambda: all(x.future.cancelled() for x in jobs))
        [stretch] = predict(writer, examples, judge=served.judge, candidates=served.candidates, plan=plan)
        lengths = np.count_nonzero(stretch.ids["predictions"][:, 1:] != writer.pad, axis=1).tolist()
        found = zip(jobs, examples, stretch.predictions, lengths, strict=True)
        return [
            Result(cited([summary], [example], served.judge)[0] if job.cite else summary, tokens)
            for job, example, summary, tokens in found
        ]

    def _new_writer(self, settings: Settings) -> Writer:
        writer = self.served.summarizer.writer(**dict(settings))
        assert isinstance(writer, Writer)
        return writer


def _outcome_of(summary: Prediction) -> str:
    return summary.skipped or ("read in part" if length_if_cut(summary) else "read whole")


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, UsageError) and not isinstance(error, NotFiniteError):
        return Refusal(422, str(error))
    # An error's message may quote the text, so only its kind and its place are logged.
    place = "".join(traceback.format_tb(error.__traceback__)).splitlines()
    logger.error("A text could not be summarized: %s.", type(error).__name__)
    for line in place:
        logger.info("%s", line)
    known = str(error) if isinstance(error, NotFiniteError) else memory.advice_in(error)
    return Refusal(
        500, known or f"The model failed on this text ({type(error).__name__}). The server's log says where."
    )
