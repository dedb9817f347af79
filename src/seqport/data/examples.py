"""A document with its reference summaries, and a compact list of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import overload


@dataclass(frozen=True, slots=True)
class Example:
    """`id` is the row's value in the id column, or else its place in its split, from 0."""

    id: str | int
    text: str
    references: tuple[str, ...] = ()


class ExampleList(Sequence[Example]):
    """Holds text as UTF-8: one curly quote doubles the size of a `str`, and one emoji quadruples it."""

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._rows = [
            (example.id, example.text.encode(), tuple(map(str.encode, example.references))) for example in examples
        ]

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "ExampleList": ...
    def __getitem__(self, index: int | slice) -> "Example | ExampleList":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        identifier, text, references = self._rows[index]
        return Example(identifier, text.decode(), tuple(map(bytes.decode, references)))

    def __repr__(self) -> str:
        return f"<{len(self):,} examples>"

    def select(self, indices: Iterable[int]) -> "ExampleList":
        """These rows, without a copy of their text."""
        chosen = ExampleList()
        chosen._rows = [self._rows[index] for index in indices]
        return chosen

    @classmethod
    def join(cls, parts: Iterable["ExampleList"]) -> "ExampleList":
        whole = cls()
        whole._rows = [row for part in parts for row in part._rows]
        return whole
