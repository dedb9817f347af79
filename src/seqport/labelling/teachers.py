"""The two kinds of teacher."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from seqport import identity
from seqport.answers import CUT, EMPTY, Answer, KeptAnswers
from seqport.data import Example, legibility
from seqport.inference import Writer, predict, predicting
from seqport.inference.batches import chunks
from seqport.inference.endings import shortened
from seqport.inference.prompts import bare_summary
from seqport.inference.text_writer import TextWriter
from seqport.remote import estimated_tokens
from seqport.wording import counted


class Teacher(Protocol):
    name: str  # It may be shown to others, so it is no path.

    @property
    def megabytes(self) -> float | None: ...

    def key(self, row: Example) -> str:
        """A digest of all that the row's label depends on."""

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        """Each with its row's place, as they arrive. It writes none that it has written before."""

    def plan(self, rows: Sequence[Example]) -> str:
        """What `answers` would cost."""


class RemoteTeacher:
    megabytes = None

    def __init__(self, writer: TextWriter) -> None:
        self._writer, self.name = writer, writer.model.name

    def key(self, row: Example) -> str:
        return identity.digest([self._writer.model.digest, self._writer.prompt(row)])

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        """Whole sentences beyond the limit are dropped. A single one that is too long is still a sound label."""
        for place, answer in self._writer.answers(rows):
            text, is_cut = shortened(answer.text, self._writer.task.limit)
            yield place, answer if is_cut else answer._replace(text=text)

    def plan(self, rows: Sequence[Example]) -> str:
        model = self._writer.model
        tokens = [estimated_tokens(prompt) for prompt in map(self._writer.prompt, rows) if not model.kept(prompt)]
        return _plan(tokens, f"sent to {self.name} at {model.address}")


class LocalTeacher:
    def __init__(self, name: str, megabytes: float, digest: str, load: Callable[[], Writer], kept: KeptAnswers) -> None:
        """`digest` is of its files and its settings. It is loaded only if a label is missing."""
        self.name, self.megabytes = name, megabytes
        self._digest, self._load, self._kept = digest, functools.cache(load), kept

    def key(self, row: Example) -> str:
        return identity.digest([self._digest, row.text, row.span])

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        missing = []
        for place, row in enumerate(rows):
            if answer := self._kept.get(self.key(row)):
                yield place, answer
            else:
                missing.append(place)
        if not missing:
            return
        writer, plan = self._load(), predicting.Plan(is_whole_job=False)
        missing.sort(key=lambda place: -len(rows[place].text))  # Rows of like length waste less padding.
        for places in chunks(missing, writer.batch_size):  # A kill then loses one batch.
            started = time.perf_counter()
            [stretch] = predict(writer, [rows[place] for place in places], plan=plan)
            seconds = (time.perf_counter() - started) / len(places)
            for place, summary in zip(places, stretch.predictions, strict=True):
                text = bare_summary(summary.text)
                problem = summary.skipped or CUT * summary.hit_limit or EMPTY * (not legibility.has_words(text))
                self._kept.keep(self.key(rows[place]), answer := Answer(text, problem, seconds))
                yield place, answer

    def plan(self, rows: Sequence[Example]) -> str:
        tokens = [estimated_tokens(row.text) for row in rows if not self._kept.get(self.key(row))]
        return _plan(tokens, f"labelled by {self.name} on this machine")


def _plan(tokens: Sequence[int], fate: str) -> str:
    return f"{counted(len(tokens), 'row')}, about {sum(tokens):,} tokens, would be {fate}."
