"""Examples as token ids, stored end to end."""

import functools
import hashlib
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from seqport.data.examples import Example
from seqport.errors import UsageError

# A fast tokenizer holds some hundred bytes a token while it works, so a batch is bounded by its size too.
_BATCH_ROWS = 256
_BATCH_CHARACTERS = 1_000_000

LONG_DOCUMENTS = ("truncate", "windows", "parts")
IN_EVERY_WINDOW = 2  # in an attention mask, as Longformer marks its global tokens

Features = dict[str, np.ndarray]


class TokenColumn:
    """The sources or the targets of a data set: truncated ids, and counts taken before truncation."""

    def __init__(self, tokenizer: Any, argument: str, max_length: int, limit_name: str) -> None:
        self.max_length = max_length
        self.limit_name = limit_name
        self._encode = functools.partial(_encode, tokenizer, argument)
        self._unknown_id = tokenizer.unk_token_id
        self._cuts_left = tokenizer.truncation_side == "left"
        self.leading, self.trailing = self._count_special_tokens()
        self.special_tokens = self.leading + self.trailing
        if max_length <= self.special_tokens:
            raise UsageError(
                f"`{limit_name}={max_length}` leaves no room for text beside the tokenizer's special tokens. "
                f"Raise it above {self.special_tokens}."
            )
        self._ids = array("H")
        self.offsets = array("q", [0])
        self.full_lengths = array("q")
        self.unknown_counts = array("q")

    def __getitem__(self, index: int) -> np.ndarray:
        return np.array(self._ids[self.offsets[index] : self.offsets[index + 1]], dtype=np.int64)

    def extend(self, texts: Sequence[str | None]) -> None:
        """None stands for a row without this side."""
        present = [text for text in texts if text is not None]
        encoded = iter(self._encode(present) if present else [])
        for text in texts:
            self._append([] if text is None else next(encoded))

    def ids_of(self, text: str) -> list[int]:
        """As a row would hold them."""
        return self._cut(self._encode([text])[0])

    def count(self, text: str) -> int:
        """Its tokens, with the special ones."""
        return len(self._encode([text])[0])

    def head_length(self, index: int, head: str) -> int:
        """How many of a row's first tokens are special, or belong to this beginning of its text."""
        [own] = self._encode([head.rstrip()], add_special_tokens=False)
        pairs = zip(own, self[index][self.leading :], strict=False)
        return self.leading + sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def digest(self) -> bytes:
        digest = hashlib.sha256(np.asarray(self.offsets, dtype="<i8").tobytes())
        for start in range(0, len(self._ids), 1 << 20):
            digest.update(np.asarray(self._ids[start : start + (1 << 20)], dtype="<u4").tobytes())
        return digest.digest()

    def _append(self, ids: list[int]) -> None:
        body_end = len(ids) - self.trailing
        self.full_lengths.append(len(ids))
        self.unknown_counts.append(ids[self.leading : body_end].count(self._unknown_id))
        ids = self._cut(ids)
        try:
            self._ids.fromlist(ids)
        except OverflowError:  # Two bytes an id serve until a larger one comes.
            self._ids = array("I", self._ids)
            self._ids.fromlist(ids)
        self.offsets.append(len(self._ids))

    def _cut(self, ids: list[int]) -> list[int]:
        """Cutting here, not in the tokenizer, gives both lengths for one pass and leaves it no settings."""
        if (excess := len(ids) - self.max_length) > 0:
            start = self.leading if self._cuts_left else len(ids) - self.trailing - excess
            del ids[start : start + excess]
        return ids

    def _count_special_tokens(self) -> tuple[int, int]:
        """How many the tokenizer puts before a text, and how many after it."""
        [framed], [bare] = self._encode(["a b"]), self._encode(["a b"], add_special_tokens=False)
        added = len(framed) - len(bare)
        leading = next(start for start in range(added + 1) if framed[start : start + len(bare)] == bare)
        return leading, added - leading


def _encode(tokenizer: Any, argument: str, texts: list[str], **options: Any) -> list[list[int]]:
    quiet = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
    return tokenizer(**{argument: texts}, **quiet, **options)["input_ids"]


class TokenizedDataset(Sequence[Features]):
    """Rows of `input_ids`, `attention_mask` and, from the first reference if there is one, `labels`.

    `preprocess` turns each example into the one to use, or into None to leave it out; `examples` are its results.
    `source_lengths` and `target_lengths` are taken after truncation; a row without labels has 0.
    With `long_documents="windows"` the mask marks the tokens of every window. With "parts", whoever summarizes the
    rows reads their whole texts, and leaves what it wrote for each in `parts`.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: Any,
        *,
        prefix: str = "",
        preprocess: Callable[[Example], Example | None] | None = None,
        max_source_length: int,
        max_target_length: int,
        long_documents: str | None = None,
    ) -> None:
        from tqdm import tqdm

        if long_documents not in (None, *LONG_DOCUMENTS):
            raise UsageError(f"`long_documents` must be one of {', '.join(LONG_DOCUMENTS)}, not {long_documents!r}.")
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.long_documents = long_documents or "truncate"
        self.parts: Sequence[Sequence[Any]] = ()
        self._head_lengths = array("q")
        self.sources = TokenColumn(tokenizer, "text", max_source_length, "max_source_length")
        self.targets = TokenColumn(tokenizer, "text_target", max_target_length, "max_target_length")
        view = None if preprocess is None else _Preprocessed(examples, preprocess)
        self.examples = examples if view is None else view
        rows = examples if view is None else view.first_pass()
        for batch in _batches(tqdm(rows, "Tokenizing", len(examples), unit=" rows", delay=2, disable=None)):
            self.sources.extend([prefix + example.text for example in batch])
            self.targets.extend([next(iter(example.references), None) for example in batch])
            for example in batch if long_documents == "windows" else ():
                head = prefix + example.text[: max(example.start, 0)]
                self._head_lengths.append(self.sources.head_length(len(self._head_lengths), head))
        self.source_lengths = np.diff(self.sources.offsets)
        self.target_lengths = np.diff(self.targets.offsets)

    def __len__(self) -> int:
        return len(self.source_lengths)

    @overload
    def __getitem__(self, index: int) -> Features: ...
    @overload
    def __getitem__(self, index: slice) -> list[Features]: ...
    def __getitem__(self, index: int | slice) -> Features | list[Features]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        input_ids = self.sources[row]
        features = {"input_ids": input_ids, "attention_mask": np.ones_like(input_ids)}
        if self._head_lengths:
            frame = np.r_[: self._head_lengths[row], len(input_ids) - self.sources.trailing : len(input_ids)]
            features["attention_mask"][frame] = IN_EVERY_WINDOW
        if self.target_lengths[row]:
            features["labels"] = self.targets[row]
        return features

    def with_examples(self, examples: Sequence[Example], long_documents: str | None = None) -> "TokenizedDataset":
        """Other rows, tokenized as these are."""
        return TokenizedDataset(
            examples,
            self.tokenizer,
            prefix=self.prefix,
            max_source_length=self.sources.max_length,
            max_target_length=self.targets.max_length,
            long_documents=long_documents or self.long_documents,
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of every row's ids, the same on every machine."""
        return hashlib.sha256(self.sources.digest() + self.targets.digest()).hexdigest()


class _Preprocessed(Sequence[Example]):
    """Made afresh when asked for, so that a corpus is not held twice."""

    def __init__(self, examples: Sequence[Example], preprocess: Callable[[Example], Example | None]) -> None:
        self._examples = examples
        self._preprocess = preprocess
        self._kept = array("q")

    def first_pass(self) -> Iterator[Example]:
        for place, example in enumerate(self._examples):
            if (result := self._preprocess(example)) is not None:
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
        if (result := self._preprocess(example)) is None:
            raise UsageError(f"`preprocess` kept the row {example.id!r} once, but not again. Make it repeatable.")
        return result


def _batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    batch = []
    characters = 0
    for example in examples:
        if not isinstance(getattr(example, "text", None), str) or isinstance(example.references, str):
            raise UsageError(f"A row must be an Example with a text and a tuple of references, not {example!r:.200}.")
        batch.append(example)
        characters += len(example.text)
        if len(batch) == _BATCH_ROWS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch
