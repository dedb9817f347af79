"""A batch's sources as the encoder takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.backends import on_host
from seqport.data.tokenized import IN_EVERY_WINDOW
from seqport.errors import UsageError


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


def targets_a_source(targets: int, sources: int) -> int:
    if targets % sources:
        raise UsageError(f"There are {targets} targets for {sources} sources. Give each source equally many.")
    return targets // sources


def _rows_of(batch: Any) -> list[np.ndarray]:
    return [np.asarray(row) for row in (batch if isinstance(batch, list) else on_host(batch))]
