"""Dropping a last sentence that the length limit cut."""

import bisect
from typing import Any

import numpy as np

from seqport.generation import GenerationConfig
from seqport.inference.generation_settings import hit_limit, pad_token_id
from seqport.metrics.sentences import split_sentences
from seqport.tokenization import decode_summaries

_NEXT = "Next"


def to_whole_sentences(ids: np.ndarray, tokenizer: Any, config: GenerationConfig) -> np.ndarray:
    """Done on the ids, so that metrics and files agree. A special token at the limit shows that it was reached."""
    pad = pad_token_id(config, tokenizer)
    trimmed = ids.copy()
    for row in np.flatnonzero(hit_limit(ids, config, pad)):
        if (length := _whole_length(ids[row], tokenizer)) is not None:
            trimmed[row, length:] = pad
            trimmed[row, -1] = next((x for x in (*config.end_tokens, *tokenizer.all_special_ids) if x != pad), pad)
    return trimmed


def _whole_length(ids: np.ndarray, tokenizer: Any) -> int | None:
    """None if the summary ends with a sentence, or has no whole one."""
    [text] = decode_summaries(tokenizer, [ids.tolist()])
    *whole, last = split_sentences(f"{text} {_NEXT}")
    if last == _NEXT or not whole:
        return None
    kept = text[: text.rindex(last.removesuffix(_NEXT).strip())].strip()
    return bisect.bisect_left(
        range(len(ids)), len(kept), key=lambda length: len(decode_summaries(tokenizer, [ids[:length].tolist()])[0])
    )
