"""A user's cleaning of each row, which must be the same when a model is tuned and when it is used."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqport import user_code
from seqport.data.converting import Template
from seqport.data.examples import Example
from seqport.errors import UsageError, explained

Preprocess = Callable[[Example], Example | None]
NO_CLEANING = "none"
ROLE = "`preprocess` function"


def load(given: Preprocess | str | None, template: Template | None) -> Preprocess | None:
    """A function, or its name as module:function, for rows that were made with this template."""
    if given is None or given == NO_CLEANING:
        return None
    function = given if callable(given) else _named(given)
    # Which of several fields is the document may differ from row to row, so the function then sees them all.
    sees_all = template is not None and len(template.fields) > 1

    def preprocess(row: Example) -> Example | None:
        if row.failure:
            return row
        start, end = (0, len(row.text)) if sees_all else row.span
        if (cleaned := function(replace(row, text=row.text[start:end], start=0, tail=0))) is None:
            return None
        if not (isinstance(cleaned, Example) and isinstance(cleaned.text, str)):
            raise UsageError(
                f"`preprocess` must return an Example with a text, or None, and not {cleaned!r:.80}. "
                "Return dataclasses.replace(row, text=...)."
            )
        text = row.text[:start] + cleaned.text + row.text[end:]
        head, tail = row.text[: row.span[0]], row.text[row.span[1] :]
        return replace(
            cleaned,
            text=text,
            columns=cleaned.columns or row.columns,
            start=len(head) * text.startswith(head) + cleaned.start,
            tail=len(tail) * text.endswith(tail) + cleaned.tail,
            file=row.file,
            original=row.text if row.original is None else row.original,
        )

    return preprocess


def is_named(function: Preprocess | None, name: str | None) -> bool:
    """Whether the name is that of this function. A script that is imported by its name has a second copy of each."""
    if function is None or name in (None, NO_CLEANING):
        return False
    both = (getattr(each, "__code__", None) for each in (function, user_code.function_named(str(name), ROLE)))
    places = [code and (Path(code.co_filename).resolve(), code.co_firstlineno) for code in both]
    return places[0] is not None and places[0] == places[1]


def _named(name: str) -> Preprocess:
    function = user_code.function_named(name, ROLE)

    def explaining(row: Example) -> Example | None:
        with explained(f"The {ROLE} {name} failed on the row with id {row.id!r}", "Mend it, or the row."):
            return function(row)

    return explaining


def applied(examples: Sequence[Example], preprocess: Preprocess | None) -> Sequence[Example]:
    if preprocess is None:
        return examples
    rows = Preprocessed(examples, preprocess)
    for _ in rows.scan():
        pass
    return rows


class Preprocessed(Sequence[Example]):
    """Each row is made afresh when it is asked for, so that a corpus is not held twice."""

    def __init__(self, examples: Sequence[Example], preprocess: Preprocess) -> None:
        self._examples = examples
        self._preprocess = preprocess
        self._kept = array("q")

    def scan(self) -> Iterator[Example]:
        """Finds out which rows are kept."""
        self._kept = array("q")
        for place, example in enumerate(self._examples):
            if (result := self._result(example)) is not None:
                self._kept.append(place)
                yield result
        if self._examples and not self._kept:
            raise UsageError("`preprocess` returned None for every row. Return an Example for each row to keep.")

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        example = self._examples[self._kept[index]]
        if (result := self._result(example)) is None:
            raise UsageError(f"`preprocess` kept the row {example.id!r} once, but not again. Make it repeatable.")
        return result

    def _result(self, example: Example) -> Example | None:
        result = self._preprocess(example)
        if isinstance(result, Example) and isinstance(example, Example) and result.original is None:
            return replace(result, original=example.text if example.original is None else example.original)
        return result
