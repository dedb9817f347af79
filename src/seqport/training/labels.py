"""Warnings about labels that the model cannot learn to write, from a sample of the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, on_host
from seqport.generation import GenerationConfig
from seqport.training import datasets

_SAMPLED_ROWS = 200


def problems(dataset: Any, config: GenerationConfig, tokenizer: Any) -> Iterator[str]:
    if not datasets.is_indexed(dataset):
        return
    rows = (dataset[index] for index in range(0, len(dataset), 1 + len(dataset) // _SAMPLED_ROWS))
    padded = (on_host(row["labels"]) for row in rows if row.get("labels") is not None)
    labels = [ids[(ids != IGNORED_LABEL) & (ids != config.pad_token_id)] for ids in padded if ids.dtype.kind in "iu"]
    if not labels:
        return
    # min_length counts the start token and not the end, so it compares with a label's length as it is.
    if (usual := int(np.median([len(ids) for ids in labels]))) < config.shortest:
        yield (
            f"The references usually have {usual} tokens, but min_length is {config.shortest}, so summaries will be "
            """padded out. Lower it with `generation_config='{"min_length": 0}'`."""
        )
    if tokenizer is None or not config.end_tokens or config.pad_token_id in config.end_tokens:
        return
    ends = [np.flatnonzero(np.isin(ids, config.end_tokens)) for ids in labels]
    if np.mean([len(places) == 0 for places in ends]) > 0.5:
        yield (
            f"Most labels lack the token on which generation stops ({config.eos_token_id}), so summaries will run to "
            "the length limit. Tokenize the summaries with their special tokens."
        )
    if any(len(places) > 1 for places in ends):
        yield (
            "Some summaries hold the end token before their end, so the model will learn to stop there. "
            f"Remove {getattr(tokenizer, 'eos_token', None) or 'it'} from their text."
        )


def largest_ids(*parts: Any) -> Iterator[int]:
    """Of each row. A stream cannot be read ahead, so any id may come in it."""
    for dataset in parts:
        if not datasets.is_indexed(dataset):
            yield np.iinfo(np.int32).max
            continue
        for row in (dataset[index] for index in range(len(dataset))):
            ids = [on_host(row[name]) for name in ("input_ids", "labels") if row.get(name) is not None]
            yield max((int(x.max(initial=0)) for x in ids), default=np.iinfo(np.int32).max)
