"""A remote chat model, ready to turn documents into summaries. It takes texts, where a `Writer` takes token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from seqport import identity
from seqport.answers import CUT, EMPTY, Answer
from seqport.data import Example
from seqport.data.legibility import has_words
from seqport.errors import UsageError
from seqport.inference.endings import shortened
from seqport.inference.prompts import bare_summary, with_limit
from seqport.inference.task import Task
from seqport.metrics.length import Limit
from seqport.remote import RemoteModel, as_quoted

_INSTRUCTION = "Summarize the document above in its own language, using only what it says."
_USUAL_LENGTH = " Write one to three sentences."
_ALONE = " Reply with the summary alone."


@dataclass(frozen=True)
class TextWriter:
    model: RemoteModel
    task: Task  # Its prefix is the instruction. Of the rest, only the template and the limit apply.
    batch_size: int = 8

    def within(self, limit: Limit) -> "TextWriter":
        return replace(self, task=self.task.within(limit))

    def digest(self) -> str:
        return identity.digest([self.model.digest, self.prompt(Example(0, ""))])

    def prompt(self, row: Example) -> str:
        if row.images:
            raise UsageError(f"{self.model.name} is sent only text, and these rows have images.")
        own, limit = self.task.source_prefix.strip(), self.task.limit
        usual = with_limit(_INSTRUCTION, limit) + _USUAL_LENGTH * (not limit) + _ALONE
        return f"<document>\n{as_quoted(row.text)}\n</document>\n\n{with_limit(own, limit) if own else usual}"

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        """Each with its row's place, as they arrive."""
        for place, answer in self.model.answers(map(self.prompt, rows)):
            text = bare_summary(answer.text)
            yield place, answer._replace(text=text, problem=answer.problem or EMPTY * (not has_words(text)))

    def summaries(self, rows: Sequence[Example]) -> list[Answer]:
        """In their order. A model may not count, so one that has passed the limit is shortened."""
        found = [answer for _, answer in sorted(self.answers(rows))]
        for place, answer in enumerate(found):
            text, is_cut = shortened(answer.text, self.task.limit)
            found[place] = answer._replace(text=text, problem=answer.problem or CUT * is_cut)
        return found
