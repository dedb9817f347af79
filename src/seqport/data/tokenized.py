"""Examples as token ids, stored end to end."""

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from seqport.data.cleaning import Preprocess, Preprocessed
from seqport.data.converting import RowRequest
from seqport.data.examples import Example, Mapped, image_digest
from seqport.data.reading import examples_from
from seqport.data.tables import as_rows
from seqport.data.token_cache import TokenCache, joined
from seqport.errors import UsageError
from seqport.tokenization import Tokenizer, marks
from seqport.tokenization.saving import tokenizer_digest

COUNTED_WHOLE = 200_000  # characters. Of a longer text only what is kept is tokenized, and its length is estimated.
_SPARE_TOKENS = 256  # beyond those kept, so that where the text was cut changes none of them


class TokenColumn:
    """The sources or the targets of a data set: truncated ids, and counts taken before truncation."""

    argument = "text"  # of the tokenizer
    limit_name = "max_source_length"
    keeps_tails = False  # what follows the document in a source that is cut

    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        self.max_length = max_length
        self._tokenizer = tokenizer
        self._unknown_id = tokenizer.unk_token_id
        self._cuts_left = tokenizer.truncation_side == "left"
        self.leading, self.trailing = self._count_special_tokens()
        self.special_tokens = self.leading + self.trailing
        if max_length <= self.special_tokens:
            raise UsageError(
                f"`{self.limit_name}={max_length}` leaves no room for text beside the tokenizer's special tokens. "
                f"Raise it above {self.special_tokens}."
            )

    def text_of(self, prefix: str, row: Example) -> Any:
        """What `tokenize` takes of a source."""
        return prefix + row.text

    def hold(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep the arrays that `tokenize` gave, each joined over all rows."""
        self._ids = arrays["ids"]
        self.lengths = arrays["lengths"]
        self.offsets = np.append(0, self.lengths.cumsum())
        self.full_lengths = arrays["full_lengths"]
        self.unknown_counts = arrays["unknown_counts"]

    def __getitem__(self, index: int) -> np.ndarray:
        return self._ids[self.offsets[index] : self.offsets[index + 1]].astype(np.int64)

    def tokenize(self, texts: Sequence[str | None], largest_id: int) -> dict[str, np.ndarray]:
        """None stands for a row without this side. An id takes two bytes, unless these or `largest_id` need four."""
        usual = [text for text in texts if text is not None and len(text) <= COUNTED_WHOLE]
        encoded = iter(self._encode(usual) if usual else [])
        rows, counts = [], []
        for text in texts:
            if text is not None and len(text) > COUNTED_WHOLE:
                ids, share = self._part_of(text)
            else:
                ids, share = [] if text is None else next(encoded), 1.0
            unknown = ids[self.leading : len(ids) - self.trailing].count(self._unknown_id)
            counts.append((len(ids) / share, unknown / share))
            rows.append(self._cut(ids))
        return self._arrays(rows, counts, largest_id)

    def _arrays(
        self, rows: list[list[int]], counts: Sequence[tuple[float, float]], largest_id: int
    ) -> dict[str, np.ndarray]:
        full_lengths, unknown_counts = np.array(counts, np.int64).reshape(-1, 2).T
        flat = np.fromiter(itertools.chain.from_iterable(rows), np.uint32)
        found: dict[str, np.ndarray] = {"ids": flat.astype(np.uint16) if flat.max(initial=largest_id) < 2**16 else flat}
        found["full_lengths"] = full_lengths
        return found | {"lengths": np.array(list(map(len, rows)), np.int64), "unknown_counts": unknown_counts}

    def ids_of(self, text: str) -> list[int]:
        """The ids of a text, cut as a row's are."""
        return self._cut(self._encode([text])[0])

    def count(self, text: str) -> int:
        """The number of a text's tokens, with the special ones."""
        return len(self._encode([text])[0])

    def check_room(self, instruction: str) -> None:
        """An instruction that fills the limit would give every row the same source."""
        if instruction.strip() and (needed := self.count(instruction.rstrip())) >= self.max_length:
            raise UsageError(
                f"The prefix and the template take {needed:,} tokens, which leaves a document no room in the "
                f"{self.max_length:,} that the model reads at once. Shorten `source_prefix`, or raise "
                f"`{self.limit_name}` or, for parts, `window_length`."
            )

    def head_length(self, ids: np.ndarray, head: str) -> int:
        """How many of a row's first tokens are special, or belong to this beginning of its text."""
        [own] = self._encode([head.rstrip()], add_special_tokens=False)
        pairs = zip(own, ids[self.leading :], strict=False)
        return self.leading + sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def digest(self) -> bytes:
        digest = hashlib.sha256(np.asarray(self.offsets, dtype="<i8").tobytes())
        for start in range(0, len(self._ids), 1 << 20):
            digest.update(np.asarray(self._ids[start : start + (1 << 20)], dtype="<u4").tobytes())
        return digest.digest()

    def _encode(self, texts: list[str], **options: Any) -> list[list[int]]:
        quiet = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        return self._tokenizer(**{self.argument: texts}, **quiet, **options)["input_ids"]

    def _part_of(self, text: str) -> tuple[list[int], float]:
        """The ids of enough of it, and the share of its characters that they cover."""
        reach = COUNTED_WHOLE
        while True:
            [ids] = self._encode([text[-reach:] if self._cuts_left else text[:reach]])
            if reach >= len(text) or len(ids) > self.max_length + _SPARE_TOKENS:
                return ids, min(1.0, reach / len(text))
            reach *= 2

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


class SummaryColumn(TokenColumn):
    """Each has the end token once and at its end, whatever the tokenizer adds and whatever the text spells."""

    argument = "text_target"
    limit_name = "max_target_length"

    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        end = marks.end_of_text(tokenizer)
        self._ending = [] if end is None or end in tokenizer(text_target=["a"])["input_ids"][0] else [end]
        spellings = (getattr(tokenizer, f"{role}_token", None) for role in ("bos", "eos", "pad", "cls", "sep"))
        self._marks = re.compile(rf"(?:(?:{marks.any_of(filter(None, spellings))})\s*)+")
        super().__init__(tokenizer, max_length)

    def without_marks(self, summary: str) -> str:
        if hasattr(self._tokenizer, "without_marks"):  # It builds prompts, and knows what they put around a summary.
            return self._tokenizer.without_marks(summary)
        pieces = self._marks.split(summary)
        return " ".join(filter(None, map(str.strip, pieces))) if len(pieces) > 1 else summary

    def _encode(self, texts: list[str], **options: Any) -> list[list[int]]:
        ending = self._ending if options.get("add_special_tokens", True) else []
        return [[*ids, *ending] for ids in super()._encode(list(map(self.without_marks, texts)), **options)]


def column_class(tokenizer: Tokenizer) -> type[TokenColumn]:
    """A tokenizer that builds prompts around its texts brings the class that knows how to cut those."""
    return getattr(tokenizer, "column_class", TokenColumn)


# A fast tokenizer holds some hundred bytes a token while it works, so a batch is bounded by its size too.
_BATCH_ROWS = 256
_BATCH_CHARACTERS = 1_000_000
_LONGEST_OPENING = 10_000

LONG_DOCUMENTS = ("truncate", "windows", "parts", "auto")
IN_EVERY_WINDOW = 2  # in an attention mask, as Longformer marks its global tokens
CANNOT_SEE_IMAGES = "This model cannot see images. Use a vision-language model, with `model_source='transformers'`."

Features = dict[str, Any]  # arrays, and the paths of `images` for a model that sees


def is_read_in_parts(row: Example, long_documents: str) -> bool:
    return long_documents == "parts" or (long_documents == "auto" and getattr(row, "file", None) is not None)


class TokenizedDataset(Sequence[Features]):
    """Rows of `input_ids`, `attention_mask` and, from the first reference if there is one, `labels`.

    `examples` may also be a pandas DataFrame, whose columns are chosen as a file's are.
    `preprocess` turns each example into the one to use, or into None to leave it out; `examples` are its results.
    `prompt` makes a row's own prefix from `prefix`, as a task does that asks for a length.
    With a `cache`, the ids are mapped from the disk, and texts that were tokenized before are not again.
    `source_lengths` and `target_lengths` are taken after truncation; a row without labels has 0.
    With `long_documents="windows"` the mask marks the tokens of every window. With "parts", whoever summarizes the
    rows reads their whole texts, as it does by default for rows that are whole files. `in_parts` marks those rows.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: Tokenizer,
        *,
        prefix: str = "",
        prompt: Callable[[str, Example], str] | None = None,
        preprocess: Preprocess | None = None,
        max_source_length: int,
        max_target_length: int,
        long_documents: str | None = None,
        cache: TokenCache | None = None,
    ) -> None:
        if long_documents not in (None, *LONG_DOCUMENTS):
            raise UsageError(f"`long_documents` must be one of {', '.join(LONG_DOCUMENTS)}, not {long_documents!r}.")
        self.tokenizer = tokenizer
        self.prefix = prefix
        self.prompt = prompt
        self.long_documents = long_documents or "auto"
        self.in_parts = bytearray()
        self.opening = ""  # What all sources begin with.
        self._additions: set[str | None] = set()  # What was put before each original text. None if it was edited.
        self._sees_images = getattr(tokenizer, "sees_images", False)
        self.sources = column_class(tokenizer)(tokenizer, max_source_length)
        self.targets = SummaryColumn(tokenizer, max_target_length)
        self.sources.check_room(prefix)
        self._has_marks = False  # in a reference
        examples = _as_examples(examples)
        self._given_rows = len(examples)
        self.examples = examples if preprocess is None else Preprocessed(examples, preprocess)

        if cache is None:
            arrays = joined(self._pieces)
        else:  # The cache's files are written piece by piece, so the width of an id must be known from the start.
            arrays = cache.arrays(*self._key(), lambda: self._pieces(max(tokenizer.get_vocab().values())))
        for side, column in self._columns.items():
            column.hold({name.removeprefix(side): x for name, x in arrays.items() if name.startswith(side)})
        if self._has_marks:
            self.examples = Mapped(self._with_bare_references, self.examples)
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
            prompt=self.prompt,
            max_source_length=self.sources.max_length,
            max_target_length=self.targets.max_length,
            long_documents=long_documents or self.long_documents,
        )

    def prefix_of(self, row: Example) -> str:
        return self.prompt(self.prefix, row) if self.prompt else self.prefix

    def is_cleaned(self, prefix: str | None = None) -> bool:
        """Whether any text is not as it was read. A `prefix` that `preprocess` has put before each does not count."""
        return not self._additions <= {self.prefix, self.prefix if prefix is None else prefix}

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

        rows = self.examples.scan() if isinstance(self.examples, Preprocessed) else self.examples
        with_progress = tqdm(rows, title, self._given_rows, unit=" rows", delay=2, disable=None)
        for number, batch in enumerate(_batches(with_progress)):
            self._note_texts(batch, is_first=number == 0)
            if not self._sees_images and any(row.images for row in batch):
                raise UsageError(CANNOT_SEE_IMAGES)
            yield [
                (
                    self.sources.text_of(prefix, row),
                    next(map(self.targets.without_marks, row.references), None),
                    prefix + row.text[: max(row.start, 0)],
                )
                for prefix, row in zip(map(self.prefix_of, batch), batch, strict=True)
            ]

    def _note_texts(self, batch: Sequence[Example], is_first: bool) -> None:
        starts = [self.prefix + row.text[:_LONGEST_OPENING] for row in batch]
        self.opening = os.path.commonprefix(starts if is_first else [self.opening, *starts])  # noqa: RUF071
        if is_first:  # With a cache, the texts are gone through twice.
            self.in_parts.clear()
        for row in batch:
            self.in_parts.append(is_read_in_parts(row, self.long_documents))
            self._has_marks = self._has_marks or any(x != self.targets.without_marks(x) for x in row.references)
            if row.original is not None and len(self._additions) < 3:  # Three already show that the texts have changed.
                is_kept = row.text.endswith(row.original)
                self._additions.add(self.prefix + row.text.removesuffix(row.original) if is_kept else None)

    def _with_bare_references(self, row: Example) -> Example:
        """References lose the spellings of special tokens, so that they are scored as they are trained on."""
        return replace(row, references=tuple(map(self.targets.without_marks, row.references)))

    def _key(self) -> tuple[str, int]:
        """A digest of all that the ids depend on, and the number of characters.

        It takes in what `preprocess` returns and not its code, so no change in what that reads can go unnoticed.
        """
        limits = (self.sources.max_length, self.targets.max_length, self.long_documents == "windows")
        rules = (tokenizer_digest(self.tokenizer), limits, self.targets.ids_of(""))
        digest, characters = hashlib.sha256(repr(rules).encode()), 0
        for source, target, head in itertools.chain.from_iterable(self._texts("Reading")):
            digest.update(f"{len(source)} {len(head)} {target!r} {source}".encode(errors="surrogatepass"))
            characters += len(source)
        return digest.hexdigest()[:32], characters

    def _pieces(self, largest_id: int = 0) -> Iterator[dict[str, np.ndarray]]:
        for batch in itertools.chain([[]], self._texts("Tokenizing")):  # An empty set needs its arrays too.
            piece = {
                side + name: values
                for place, (side, column) in enumerate(self._columns.items())
                for name, values in column.tokenize([row[place] for row in batch], largest_id).items()
            }
            rows = np.split(piece["source_ids"], piece["source_lengths"].cumsum())
            framed = zip(rows, batch, strict=False) if self.long_documents == "windows" else ()
            heads = [self.sources.head_length(ids, head) for ids, (*_, head) in framed]
            yield piece | {"head_lengths": np.array(heads, np.int64)}


def _as_examples(given: Any) -> Sequence[Example]:
    return given if (rows := as_rows(given)) is given else examples_from(rows, RowRequest(need_summaries=False))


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
