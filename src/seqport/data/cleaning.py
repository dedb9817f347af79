"""A user's cleaning of each row, which must be the same when a model is tuned and when it is used."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from seqport import user_code
from seqport.data.examples import Example
from seqport.errors import UsageError, explained

Preprocess = Callable[[Example], Example | None]
NO_CLEANING = "none"
ROLE = "`preprocess` function"


def load(given: Preprocess | str | None) -> Preprocess | None:
    """A function, or its name as module:function."""
    if given is None or given == NO_CLEANING:
        return None
    if callable(given):
        return on_documents(given)
    function = user_code.function_named(given, ROLE)

    def preprocess(row: Example) -> Example | None:
        with explained(f"The {ROLE} {given} failed on the row with id {row.id!r}", "Mend it, or the row."):
            return function(row)

    return on_documents(preprocess)


def on_documents(preprocess: Preprocess) -> Preprocess:
    """The function sees the document alone. What a template has put around that is then put back."""

    def around(row: Example) -> Example | None:
        start, end = row.span
        original = row.text if row.original is None else row.original
        if (cleaned := preprocess(replace(row, text=row.text[start:end], start=0, tail=0))) is None:
            return None
        if not (isinstance(cleaned, Example) and isinstance(cleaned.text, str)):
            raise UsageError(
                f"`preprocess` must return an Example with a text, or None, and not {cleaned!r:.80}. "
                "Return dataclasses.replace(row, text=...)."
            )
        frame = {"start": start + cleaned.start, "tail": len(row.text) - end + cleaned.tail, "original": original}
        return replace(cleaned, text=row.text[:start] + cleaned.text + row.text[end:], **frame)  # type: ignore[arg-type]

    return around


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
