"""A document with its reference summaries, and a compact list of them."""

import bisect
import copy
import hashlib
import mmap
import pickle
import tempfile
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from seqport import files
from seqport.errors import UsageError

MOST_IN_MEMORY = 4_000_000


class Spool:
    def __init__(self, records: Iterable[bytes]) -> None:
        self._ends = array("q", [0])
        with tempfile.SpooledTemporaryFile(MOST_IN_MEMORY) as file:
            for record in records:
                with files.writing(Path(tempfile.gettempdir()), "the rows"):
                    file.write(record)
                self._ends.append(self._ends[-1] + len(record))
            with files.writing(Path(tempfile.gettempdir()), "the rows"):
                file.seek(0)
                is_small = self._ends[-1] <= MOST_IN_MEMORY
                self._bytes = file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._bytes[self._ends[index] : self._ends[index + 1]]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bytes": self._bytes[:]}


T = TypeVar("T")


class Piece(NamedTuple):
    """A stretch of a document's text, as a reader finds it."""

    text: str
    place: float | None = None  # its page, or the second at which it is spoken
    begins_line: bool = True


class WholeFile(NamedTuple):
    """What is known of a file that is one document."""

    unit: str = ""  # "page" or "time", if it has places
    # Each is a character of the text, and the page or time that begins there.
    places: tuple[tuple[int, float], ...] = ()
    failure: str = ""  # why it could not be read

    def place_of(self, character: int) -> dict[str, float]:
        before = bisect.bisect_right(self.places, character, key=lambda place: place[0])
        return {self.unit: self.places[before - 1][1]} if before else {}


@dataclass(frozen=True, slots=True)
class Example:
    """`id` is the row's value in the id column, or else its place in its split, from 0.

    `columns` has every cell of the row under its name in the file, as text or, for a list, as that list.
    `start` is where the document begins in `text`. What comes before it begins each window or part of a long one.
    `tail` counts the characters that follow the document. A chat prompt that is cut keeps them.
    `images` are the paths of those that go with the text.
    `original` is the text as it was read, by which a run knows whether it has been cleaned since.
    `file` is set if the document is a whole file, and no row of one.
    """

    id: str | int
    text: str
    references: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    start: int = field(default=0, compare=False, repr=False)
    tail: int = field(default=0, compare=False, repr=False)
    images: tuple[str, ...] = field(default=(), repr=False)
    original: str | None = field(default=None, compare=False, repr=False)
    file: WholeFile | None = field(default=None, compare=False, repr=False)

    @property
    def failure(self) -> str:
        return self.file.failure if self.file else ""

    @property
    def as_read(self) -> str:
        """The document before any cleaning, without what a template has put around it."""
        read = self if self.original is None else replace(self, text=self.original)
        return read.text[slice(*read.span)]

    @property
    def span(self) -> tuple[int, int]:
        """The document's characters, within the text whatever an edit has done to it."""
        start = min(max(self.start, 0), len(self.text))
        return start, max(start, len(self.text) - max(self.tail, 0))


class _UnknownColumnError(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes.


class _Cells(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _UnknownColumnError(f"The rows have no column {name!r}. Choose from {list(self)}.")


class ExampleList(Sequence[Example]):
    """Holds rows pickled, in a spool: a pickle has a document that is both `text` and a column only once."""

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._blank_row: dict[str, str] = {}  # a column that only other rows have is empty
        self._spools = [Spool(map(self._pickled, examples))]
        self._rows = np.stack(np.broadcast_arrays(0, np.arange(len(self._spools[0]))), 1)  # a spool, and a place in it

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "ExampleList": ...
    def __getitem__(self, index: int | slice) -> "Example | ExampleList":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        spool, place = self._rows[index].tolist()
        identifier, text, references, cells, start, tail, images, file = pickle.loads(self._spools[spool][place])
        return Example(identifier, text, references, _Cells(self._blank_row | cells), start, tail, images, text, file)

    def __repr__(self) -> str:
        return f"<{len(self):,} examples>"

    def select(self, indices: Iterable[int]) -> "ExampleList":
        """These rows, without a copy of their text."""
        chosen = copy.copy(self)
        chosen._rows = self._rows[np.fromiter(indices, np.int64)]
        return chosen

    @classmethod
    def join(cls, parts: Iterable["ExampleList"]) -> "ExampleList":
        whole = cls()
        rows = [whole._rows]
        for part in parts:
            rows.append(part._rows + np.array([len(whole._spools), 0]))
            whole._spools += part._spools
            whole._blank_row |= part._blank_row
        whole._rows = np.concatenate(rows)
        return whole

    def _pickled(self, example: Example) -> bytes:
        self._blank_row |= dict.fromkeys(example.columns, "")
        rest = (example.start, example.tail, example.images, example.file)
        return pickle.dumps((example.id, example.text, example.references, dict(example.columns), *rest))


class Mapped(Sequence[T]):
    """A function of each item, applied when it is asked for, so that a corpus is never held whole."""

    def __init__(self, function: Callable[[Any], T], items: Sequence[Any]) -> None:
        self._function = function
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Mapped(self._function, self._items[index])
        return self._function(self._items[index])


def image_digest(paths: Iterable[str]) -> bytes:
    """A digest of the images' contents and not of their paths, so that their folder may move."""
    return b"".join(hashlib.sha256(Path(path).read_bytes()).digest() for path in paths)


def digest_of(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(repr((example, dict(example.columns), example.start, example.tail)).encode())
        digest.update(image_digest(example.images))
    return digest.hexdigest()
