"""A summary, and how much of its document was read for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from seqport.data import TokenizedDataset
from seqport.generation import GenerationConfig
from seqport.inference import generation_settings
from seqport.tokenization import decode_summaries


class Part(NamedTuple):
    start: int  # in the document's characters, without the prefix or what a template put before it
    end: int
    summary: str


class Summary(NamedTuple):
    text: str
    hit_limit: bool  # cut off by the length limit, rather than ending of its own accord
    source_tokens: int | None = None  # with the prefix and the special tokens
    read_tokens: int | None = None
    parts: tuple[Part, ...] = ()


def as_summaries(ids: np.ndarray, tokenizer: Any, config: GenerationConfig) -> list[Summary]:
    cut_off = generation_settings.hit_limit(ids, config, generation_settings.pad_token_id(config, tokenizer))
    return list(map(Summary, decode_summaries(tokenizer, ids), cut_off.tolist()))


def with_reading(summaries: Sequence[Summary], rows: Any, first: int = 0) -> list[Summary]:
    """Of the rows from `first` on. Only a TokenizedDataset knows how long its documents were."""
    if not isinstance(rows, TokenizedDataset):
        return list(summaries)
    found = []
    for place, summary in enumerate(summaries, first):
        tokens = int(rows.sources.full_lengths[place])
        read = tokens if rows.parts else int(rows.source_lengths[place])
        parts = tuple(rows.parts[place]) if rows.parts else ()
        if parts and tokens <= rows.sources.max_length:  # it was its own only part
            parts = (parts[0]._replace(summary=summary.text),)
        found.append(Summary(summary.text, summary.hit_limit, tokens, read, parts))
    return found
