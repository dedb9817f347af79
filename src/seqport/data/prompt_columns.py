"""A data set's sources as chat prompts. Only the document is ever cut."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.data.examples import Example
from seqport.data.token_columns import COUNTED_WHOLE, TokenColumn
from seqport.errors import UsageError
from seqport.tokenization import ChatTokenizer

_MOST_CHARACTERS_A_TOKEN = 20  # over a whole document


@dataclass(frozen=True)
class Prompt:
    head: str
    document: str
    tail: str
    images: int

    def __len__(self) -> int:
        return len(self.head) + len(self.document) + len(self.tail)


class PromptColumn(TokenColumn):
    keeps_tails = True

    def __init__(self, tokenizer: ChatTokenizer, argument: str, max_length: int, limit_name: str) -> None:
        self._tokenizer = tokenizer
        super().__init__(tokenizer, argument, max_length, limit_name)

    def text_of(self, prefix: str, row: Example) -> Prompt:
        start, end = row.span
        return Prompt(prefix + row.text[:start], row.text[start:end], row.text[end:], len(row.images))

    def tokenize(self, texts: Sequence[Any], largest_id: int) -> dict[str, np.ndarray]:
        rows, counts = [], []
        for prompt in texts:
            read = prompt.document[: max(COUNTED_WHOLE, _MOST_CHARACTERS_A_TOKEN * self.max_length)]
            ids = self._tokenizer.prompt(prompt.head + read + prompt.tail, prompt.images)
            share = len(read) / len(prompt.document) if read else 1.0
            counts.append((len(ids) / share, ids[self.leading : len(ids) - self.trailing].count(self._unknown_id)))
            rows.append(ids if len(ids) <= self.max_length else self._shortened(ids, prompt))
        return self._arrays(rows, counts, largest_id)

    def check_room(self, instruction: str) -> None:
        """Each row is checked as it is cut, with its own fields and images."""

    def _shortened(self, ids: list[int], prompt: Prompt) -> list[int]:
        if (needed := len(self._tokenizer.prompt(prompt.head + prompt.tail, prompt.images))) + 1 >= self.max_length:
            raise UsageError(
                f"The instruction and the chat template take {needed:,} tokens, which leaves the document "
                f"{prompt.document[:40]!r} no room in `{self.limit_name}={self.max_length}`. Raise that."
            )
        ending = self._tokenizer.ending(prompt.tail, prompt.images)
        return ids[: self.max_length - len(ending)] + ending

    def _count_special_tokens(self) -> tuple[int, int]:
        """A text's first token may take in the template's last space, so two texts show where the template ends."""
        first, second = self._tokenizer.prompt("a"), self._tokenizer.prompt("1 2")
        pairs = (zip(first[::way], second[::way], strict=False) for way in (1, -1))
        leading, trailing = (len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], x))) for x in pairs)
        return leading, trailing
