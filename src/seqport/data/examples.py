"""A document with its reference summaries, and a compact list of them."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from seqport.errors import UsageError


@dataclass(frozen=True, slots=True)
class Example:
    """`id` is the row's value in the id column, or else its place in its split, from 0.

    `columns` has every cell of the row under its name in the file, as text or, for a list, as that list.
    `start` is where the document begins in `text`. What comes before it begins each window or part of a long one.
    """

    id: str | int
    text: str
    references: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    start: int = field(default=0, compare=False, repr=False)


class _UnknownColumnError(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes.


class _Cells(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _UnknownColumnError(f"The rows have no column {name!r}. Choose from {list(self)}.")


class ExampleList(Sequence[Example]):
    """Holds rows pickled, since one curly quote doubles the size of a `str` and one emoji quadruples it.

    A pickle has its text as UTF-8, and a document that is both `text` and a column only once.
    """

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._rows: list[bytes] = []
        self._blank_row: dict[str, str] = {}  # a column that only other rows have is empty
        for example in examples:
            self._blank_row |= dict.fromkeys(example.columns, "")
            fields = (example.id, example.text, example.references, dict(example.columns), example.start)
            self._rows.append(pickle.dumps(fields))

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "ExampleList": ...
    def __getitem__(self, index: int | slice) -> "Example | ExampleList":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        identifier, text, references, cells, start = pickle.loads(self._rows[index])
        return Example(identifier, text, references, _Cells(self._blank_row | cells), start)

    def __repr__(self) -> str:
        return f"<{len(self):,} examples>"

    def select(self, indices: Iterable[int]) -> "ExampleList":
        """These rows, without a copy of their text."""
        chosen = ExampleList()
        chosen._rows = [self._rows[index] for index in indices]
        chosen._blank_row = self._blank_row
        return chosen

    @classmethod
    def join(cls, parts: Iterable["ExampleList"]) -> "ExampleList":
        whole = cls()
        for part in parts:
            whole._rows += part._rows
            whole._blank_row |= part._blank_row
        return whole
