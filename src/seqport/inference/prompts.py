"""The words that seqport itself puts before a document: a chat model's instruction, and a length."""

import re
from dataclasses import dataclass

from seqport import seeding
from seqport.data import Example
from seqport.metrics.length import Limit, length_of, sentences_in

_ASKING = "What is the main point of the text above? Summarize it in {}, in the same language.\n\n"
_ANY_INSTRUCTION = re.compile(r"[\w ]+".join(map(re.escape, _ASKING.split("{}"))))
# A chat model's prefix by default. Tuned models store these very words, so other words would need a name of their own.
INSTRUCTION = _ASKING.format("one or two short sentences")
EARLIER_INSTRUCTION = "Summarize the following in a few sentences, in its own language.\n\n"


def around_a_document(text: str) -> tuple[str, str]:
    """A chat prompt's start, and what follows its document: the default instruction, or a small model would copy."""
    found = _ANY_INSTRUCTION.match(text)
    return (text[found.end() :], f"\n\n{found[0].strip()}") if found else (text, "")


def asking_for(limit: Limit, prefix: str, is_taught: bool) -> str:
    """Only the default instruction, and the prefix of a model that was taught lengths, name one."""
    if limit and prefix.startswith(INSTRUCTION):
        return _ASKING.format(f"at most {limit}") + prefix.removeprefix(INSTRUCTION)
    return f"In {limit}: {prefix}" if limit and is_taught else prefix


@dataclass(frozen=True)
class LengthPrompt:
    """Gives each row its prefix, with the length that is asked for or, when it `teaches`, that of the row's summary."""

    limit: Limit
    is_taught: bool
    teaches: bool = False

    def __call__(self, prefix: str, row: Example) -> str:
        if not (self.teaches and row.references):
            return asking_for(self.limit, prefix, self.is_taught)
        summary = row.references[0]
        # Half of the rows name their sentences too, so that the model knows a prompt with those and without.
        sentences = sentences_in(summary) * (seeding.derive_seed(0, summary) % 2)
        return asking_for(Limit(length_of(summary), sentences), prefix, is_taught=True)
