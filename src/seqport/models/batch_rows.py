"""A batch's sources as an encoder takes them, or as prompts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, on_host
from seqport.data.tokenized import IN_EVERY_WINDOW
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.protocol import Batch


@dataclass(frozen=True)
class Sources:
    rows: list[np.ndarray]  # real tokens only, so that nothing depends on how much padding a row had, or on which side
    repeated: list[np.ndarray]  # whether each token belongs in every window
    window_length: int  # 0 to read rows unbroken

    @classmethod
    def of(cls, input_ids: Any, attention_mask: Any, pad: int, window_length: int) -> "Sources":
        if input_ids is None or len(input_ids) == 0 or np.ndim(on_host(input_ids[0])) != 1:
            raise UsageError("input_ids must be a batch: one row of token ids for each text.")
        rows = _rows_of(input_ids)
        masks = [row != pad for row in rows] if attention_mask is None else _rows_of(attention_mask)
        real = [(row[mask != 0], mask[mask != 0]) for row, mask in zip(rows, masks, strict=True)]
        real = [(row, mask) if len(row) else (np.array([pad]), np.ones(1)) for row, mask in real]
        return cls([row for row, _ in real], [mask == IN_EVERY_WINDOW for _, mask in real], window_length)


def label_lengths(labels: np.ndarray) -> np.ndarray:
    """Up to each row's last label, and at least 1."""
    return np.maximum(((labels != IGNORED_LABEL) * np.arange(1, labels.shape[1] + 1)).max(1), 1)


def prompts_of(input_ids: Any, attention_mask: Any, config: GenerationConfig) -> list[np.ndarray]:
    """Without a mask, a pad that is also an end token is real: chat templates close each turn with it."""
    pad = config.pad_token_id or 0
    rows = Sources.of(input_ids, attention_mask, -1 if pad in config.end_tokens else pad, 0).rows
    return [row if row[0] >= 0 or row[1:].size else np.array([config.start_token]) for row in rows]


def prompts_and_targets(batch: Batch, lengths: np.ndarray, config: GenerationConfig) -> list[list[np.ndarray]]:
    """Each prompt, and what follows it for each of its rows of labels: all of those `lengths` but the last."""
    ids, labels = on_host(batch["input_ids"]), on_host(batch["labels"])
    counted = labels != IGNORED_LABEL
    if ids.shape == labels.shape and counted.sum() > len(ids) and (ids == labels)[counted].all():
        raise UsageError(
            "The labels repeat the input ids, as for a language model. "
            "Give the prompt alone as input_ids, and the summary alone as labels."
        )
    given = batch.get("decoder_input_ids")
    following = np.where(counted, labels, config.pad_token_id or 0) if given is None else on_host(given)[:, 1:]
    targets = [row[: length - 1] for row, length in zip(following, lengths, strict=True)]
    prompts = prompts_of(ids, batch.get("attention_mask"), config)
    count = targets_a_source(len(targets), len(prompts))
    return [[prompt, *targets[n * count : (n + 1) * count]] for n, prompt in enumerate(prompts)]


def targets_a_source(targets: int, sources: int) -> int:
    if targets % sources:
        raise UsageError(f"There are {targets} targets for {sources} sources. Give each source equally many.")
    return targets // sources


def _rows_of(batch: Batch) -> list[np.ndarray]:
    return [np.asarray(row) for row in (batch if isinstance(batch, list) else on_host(batch))]
