"""The kinds of data set that are taken: rows by index, streams of rows, and streams of ready batches."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from seqport.backends import on_host
from seqport.data.examples import Example
from seqport.data.tokenized import TokenizedDataset
from seqport.errors import UsageError
from seqport.tokenization import Tokenizer, decode_summaries

Batch = Mapping[str, Any]  # NumPy arrays, as the collator returns them
# Rows by index or in a stream, or ready batches. Many libraries have such classes, and they share no base.
Dataset: TypeAlias = Any

Collator = Callable[[list[Any]], Batch]

_FINGERPRINTED_ROWS = 4096


def is_indexed(dataset: Dataset) -> bool:
    # torch's IterableDataset inherits a __getitem__ that only raises.
    streams = any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)
    indexed = not streams and isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    return indexed and not (len(dataset) and _is_batch(dataset[0]))


def check(dataset: Dataset, argument: str) -> None:
    if isinstance(dataset, Mapping | str) or not (isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")):
        raise UsageError(f"{argument} must be one split of tokenized rows, not a {type(dataset).__name__}.")
    if is_indexed(dataset) and len(dataset) == 0:
        raise UsageError(f"{argument} has no rows.")


def length_of(dataset: Dataset) -> int | None:
    """The number of rows, where they can be counted."""
    return len(dataset) if dataset is not None and not isinstance(dataset, Mapping) and is_indexed(dataset) else None


def example_at(dataset: Dataset, place: int, tokenizer: Tokenizer | None, prefix: str) -> Example:
    """A row as it was written or, if the data set has only token ids, decoded from those. It has no prefix."""
    if (examples := getattr(dataset, "examples", None)) is not None:
        example = examples[place]
        return example if getattr(dataset, "prefix", "") else replace(example, text=example.text.removeprefix(prefix))
    row = dataset[place]
    if tokenizer is None or "input_ids" not in row:
        return Example(place, "")
    sides = [on_host(row[name]).tolist() for name in ("input_ids", "labels") if row.get(name) is not None]
    source, *references = decode_summaries(tokenizer, sides)
    return Example(place, source.removeprefix(prefix), tuple(filter(None, references)))


def examples_of(dataset: Dataset, labels: np.ndarray | None, count: int, tokenizer: Tokenizer) -> Sequence[Example]:
    """Rows that came as token ids have only their labels to go by."""
    if (examples := getattr(dataset, "examples", None)) is not None:
        return examples
    references = [""] * count if labels is None else decode_summaries(tokenizer, labels)
    return [Example(place, "", (text,) if text else ()) for place, text in enumerate(references)]


def sample_of(dataset: Dataset, places: Sequence[int]) -> Dataset:
    if isinstance(dataset, TokenizedDataset):
        return dataset.with_examples([dataset.examples[place] for place in places])
    return [{"input_ids": dataset[place]["input_ids"]} for place in places]


def spread_over(rows: Dataset, most: int) -> Iterator[Any]:
    """At most so many rows, evenly spaced."""
    return (rows[place] for place in range(0, len(rows), 1 + len(rows) // most))


def source_lengths(dataset: Dataset) -> np.ndarray:
    if hasattr(dataset, "source_lengths"):
        return np.asarray(dataset.source_lengths)
    # A collator may be the one that tokenizes. Such rows keep their order.
    rows = (dataset[index] for index in range(len(dataset)))
    return np.array([len(row["input_ids"]) if "input_ids" in row else 0 for row in rows])


def fingerprint(dataset: Dataset) -> str | None:
    """A digest of a list's rows, or of a sample from a data set that may be slow to read. Streams have none."""
    if not is_indexed(dataset):
        return None
    if hasattr(dataset, "fingerprint"):
        return str(dataset.fingerprint)
    digest = hashlib.sha256(str(len(dataset)).encode())
    stride = 1 if isinstance(dataset, list | tuple) else max(1, len(dataset) // _FINGERPRINTED_ROWS)
    for row in (dataset[index] for index in range(0, len(dataset), stride)):
        fields = [on_host(row[name]).tolist() for name in ("input_ids", "labels") if name in row]
        digest.update(repr(fields or row).encode())
    return digest.hexdigest()


def stream(dataset: Dataset, batch_size: int, collate: Collator) -> Iterator[Batch]:
    """The batches of a data set that has no index, in its own order."""
    items = _items(dataset)
    for first in items:
        if _is_batch(first):
            yield as_arrays(first)
        else:
            yield as_arrays(collate([first, *itertools.islice(items, batch_size - 1)]))


def stream_length(dataset: Dataset, batch_size: int) -> int | None:
    """The number of batches in `stream`, if the data set tells its size."""
    try:
        size = dataset.get_dataset_size() if hasattr(dataset, "get_dataset_size") else len(dataset)
    except TypeError:
        return None
    return int(size if _is_batch(next(_items(dataset), {})) else -(-size // batch_size))


def as_arrays(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A batch with its token ids and tensors as NumPy arrays."""
    ids = ("input_ids", "attention_mask", "labels", "decoder_input_ids")
    fields = ((name, value) for name, value in batch.items() if name != "token_type_ids" and value is not None)
    return {name: on_host(x) if name in ids or hasattr(x, "shape") else x for name, x in fields}


def _items(dataset: Dataset) -> Iterator[Any]:
    if hasattr(dataset, "create_dict_iterator"):  # a mindspore.dataset pipeline, which iterates as bare tuples
        return iter(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))
    return iter(dataset)


def _is_batch(item: Any) -> bool:
    if not isinstance(item, Mapping):
        raise UsageError(f"A data set must yield dicts with input_ids and labels, not {type(item).__name__}.")
    return len(item.get("input_ids", ())) > 0 and on_host(item["input_ids"][0]).ndim > 0
