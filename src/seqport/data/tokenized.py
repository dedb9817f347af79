"""Examples as token ids."""

import functools
import hashlib
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from seqport.data.examples import Example, image_digest
from seqport.data.prompt_columns import PromptColumn
from seqport.data.token_cache import TokenCache, joined
from seqport.data.token_columns import TokenColumn
from seqport.errors import UsageError
from seqport.tokenization import ChatTokenizer
from seqport.tokenization.identity import tokenizer_digest

# A fast tokenizer holds some hundred bytes a token while it works, so a batch is bounded by its size too.
_BATCH_ROWS = 256
_BATCH_CHARACTERS = 1_000_000

LONG_DOCUMENTS = ("truncate", "windows", "parts")
IN_EVERY_WINDOW = 2  # in an attention mask, as Longformer marks its global tokens
BLIND = "This model cannot see images. Use a vision-language model, with `model_source='transformers'`."

Features = dict[str, Any]  # arrays, and the paths of `images` for a model that sees


class TokenizedDataset(Sequence[Features]):
    """Rows of `input_ids`, `attention_mask` and, from the first reference if there is one, `labels`.

    `preprocess` turns each example into the one to use, or into None to leave it out; `examples` are its results.
    With a `cache`, the ids are mapped from the disk, and texts that were tokenized before are not again.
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
        cache: TokenCache | None = None,
    ) -> None:
        if long_documents not in (None, *LONG_DOCUMENTS):
            raise UsageError(f"`long_documents` must be one of {', '.join(LONG_DOCUMENTS)}, not {long_documents!r}.")
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.long_documents = long_documents or "truncate"
        self.parts: Sequence[Sequence[Any]] = ()
        kind = PromptColumn if isinstance(tokenizer, ChatTokenizer) else TokenColumn
        self._sees_images = isinstance(tokenizer, ChatTokenizer) and tokenizer.sees_images
        self.sources = kind(tokenizer, "text", max_source_length, "max_source_length")
        self.targets = TokenColumn(tokenizer, "text_target", max_target_length, "max_target_length")
        self.sources.check_room(prefix)
        self._given_rows = len(examples)
        self.examples = examples if preprocess is None else _Preprocessed(examples, preprocess)

        if cache is None:
            arrays = joined(self._pieces)
        else:  # whose files need one width of id from their start
            arrays = cache.arrays(*self._key(), lambda: self._pieces(max(tokenizer.get_vocab().values())))
        for side, column in self._columns.items():
            column.hold({name.removeprefix(side): x for name, x in arrays.items() if name.startswith(side)})
        self._head_lengths = arrays["head_lengths"]
        self.source_lengths = self.sources.lengths
        self.target_lengths = self.targets.lengths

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
        if len(self._head_lengths):
            frame = np.r_[: self._head_lengths[row], len(input_ids) - self.sources.trailing : len(input_ids)]
            features["attention_mask"][frame] = IN_EVERY_WINDOW
        if self.target_lengths[row]:
            features["labels"] = self.targets[row]
        return features | {"images": self.examples[row].images} if self._sees_images else features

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
        """A digest of every row's ids and images, the same on every machine."""
        images = b"".join(image_digest(row.images) for row in self.examples) if self._sees_images else b""
        return hashlib.sha256(self.sources.digest() + self.targets.digest() + images).hexdigest()

    @property
    def _columns(self) -> dict[str, TokenColumn]:
        return {"source_": self.sources, "target_": self.targets}

    def _texts(self, title: str) -> Iterator[list[tuple[Any, str | None, str]]]:
        """In batches: each row's source, its target, and the source's beginning that every window has."""
        from tqdm import tqdm

        rows = self.examples.scan() if isinstance(self.examples, _Preprocessed) else self.examples
        for batch in _batches(tqdm(rows, title, self._given_rows, unit=" rows", delay=2, disable=None)):
            if not self._sees_images and any(row.images for row in batch):
                raise UsageError(BLIND)
            sources = (self.sources.text_of(self.prefix, row) for row in batch)
            yield [
                (source, next(iter(row.references), None), self.prefix + row.text[: max(row.start, 0)])
                for source, row in zip(sources, batch, strict=True)
            ]

    def _key(self) -> tuple[str, int]:
        """A digest of all that the ids depend on, and the number of characters.

        It takes in what `preprocess` returns and not its code, so no change in what that reads can go unnoticed.
        """
        limits = (self.sources.max_length, self.targets.max_length, self.long_documents == "windows")
        digest, characters = hashlib.sha256(repr((tokenizer_digest(self.tokenizer), limits)).encode()), 0
        for source, target, head in itertools.chain.from_iterable(self._texts("Reading")):
            digest.update(f"{len(source)} {len(head)} {target!r} {source}".encode(errors="surrogatepass"))
            characters += len(source)
        return digest.hexdigest()[:32], characters

    def _pieces(self, largest_id: int = 0) -> Iterator[dict[str, np.ndarray]]:
        for batch in itertools.chain([[]], self._texts("Tokenizing")):  # the first gives even no rows their arrays
            piece = {
                side + name: values
                for place, (side, column) in enumerate(self._columns.items())
                for name, values in column.tokenize([row[place] for row in batch], largest_id).items()
            }
            rows = np.split(piece["source_ids"], piece["source_lengths"].cumsum())
            framed = zip(rows, batch, strict=False) if self.long_documents == "windows" else ()
            heads = [self.sources.head_length(ids, head) for ids, (*_, head) in framed]
            yield piece | {"head_lengths": np.array(heads, np.int64)}


class _Preprocessed(Sequence[Example]):
    """Made afresh when asked for, so that a corpus is not held twice."""

    def __init__(self, examples: Sequence[Example], preprocess: Callable[[Example], Example | None]) -> None:
        self._examples = examples
        self._preprocess = preprocess
        self._kept = array("q")

    def scan(self) -> Iterator[Example]:
        """Finds out which rows are kept."""
        self._kept = array("q")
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
