"""A document with its reference summaries, and a compact list of them."""

import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from seqport.errors import UsageError


@dataclass(frozen=True, slots=True)
class Example:
    """`id` is the row's value in the id column, or else its place in its split, from 0.

    `columns` has every cell of the row under its name in the file, as text or, for a list, as that list.
    """

    id: str | int
    text: str
    references: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


class _UnknownColumnError(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes.


class _Cells(Mapping[str, Any]):
    """A row's cells. A column that only other rows of its split have is empty."""

    def __init__(self, cells: Mapping[str, Any], names: Collection[str]) -> None:
        self._cells = cells
        self._names = names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise _UnknownColumnError(f"The rows have no column {name!r}. Choose from {list(self._names)}.")
        return self._cells.get(name, "")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


class ExampleList(Sequence[Example]):
    """Holds rows pickled, since one curly quote doubles the size of a `str` and one emoji quadruples it.

    A pickle has its text as UTF-8, and a document that is both `text` and a column only once.
    """

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._rows: list[bytes] = []
        self._names: dict[str, None] = {}
        for example in examples:
            self._names.update(dict.fromkeys(example.columns))
            self._rows.append(pickle.dumps((example.id, example.text, example.references, dict(example.columns))))

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "ExampleList": ...
    def __getitem__(self, index: int | slice) -> "Example | ExampleList":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        identifier, text, references, cells = pickle.loads(self._rows[index])
        return Example(identifier, text, references, _Cells(cells, self._names))

    def __repr__(self) -> str:
        return f"<{len(self):,} examples>"

    def select(self, indices: Iterable[int]) -> "ExampleList":
        """These rows, without a copy of their text."""
        chosen = ExampleList()
        chosen._rows = [self._rows[index] for index in indices]
        chosen._names = self._names
        return chosen

    @classmethod
    def join(cls, parts: Iterable["ExampleList"]) -> "ExampleList":
        whole = cls()
        for part in parts:
            whole._rows += part._rows
            whole._names |= part._names
        return whole
