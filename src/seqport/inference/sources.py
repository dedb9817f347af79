"""A row's source and references as text, for whatever judges its summary."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from seqport.data import Example
from seqport.errors import UsageError
from seqport.inference import inputs
from seqport.tokenization import decode_summaries


def example_at(dataset: Any, place: int, model: Any, tokenizer: Any) -> Example:
    """Whole and as it was written, where the data set has that, or else what the model read. It has no prefix."""
    if hasattr(dataset, "examples"):
        example = dataset.examples[place]
    elif tokenizer is not None and isinstance(row := dataset[place], Mapping) and "input_ids" in row:
        source, *references = decode_summaries(
            tokenizer, [row[x] for x in ("input_ids", "labels") if row.get(x) is not None]
        )
        example = Example(place, source, tuple(references))
    else:
        raise UsageError("Judging a summary needs its source as text. Give rows of input_ids, and `processing_class`.")
    return replace(example, text=example.text.removeprefix(inputs.prefix_of(getattr(model, "config", None))))
