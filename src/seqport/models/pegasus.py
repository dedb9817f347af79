"""Pegasus: BART's layers, normalised first, with fixed sinusoidal positions."""

from typing import ClassVar

import numpy as np

from seqport.backends import Tensor
from seqport.errors import UsageError
from seqport.models.bart import Bart

MOST_POSITIONS = 65_536


class Pegasus(Bart):
    architecture = "PegasusForConditionalGeneration"
    defaults: ClassVar = (
        Bart.defaults
        | {"bos_token_id": None, "pad_token_id": 0, "eos_token_id": 1}
        | {"decoder_start_token_id": 0, "forced_eos_token_id": 1}
    )
    normalises_embeddings = False
    normalises_first = True
    position_offset = 0

    def load_positions(self, name: str) -> Tensor:
        return self.parameters.load_constant(name, sinusoids(self.max_positions, self.config.d_model))

    def resize_position_embeddings(self, new_num_position_embeddings: int) -> None:
        """The table is a formula, so it can have any length. The model was not trained on the new part."""
        if not 1 <= new_num_position_embeddings <= MOST_POSITIONS:
            raise UsageError(
                f"Pegasus can have from 1 to {MOST_POSITIONS:,} positions, not {new_num_position_embeddings:,}. "
                "Lower `max_source_length` and the lengths of summaries."
            )
        self.config.max_position_embeddings = new_num_position_embeddings
        for stack in (self.encoder, self.decoder):
            stack.positions = self.load_positions(f"{stack.name}.embed_positions.weight")


def sinusoids(positions: int, width: int) -> np.ndarray:
    """All the sines, then all the cosines."""
    angles = np.arange(positions)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])]).astype(np.float32)
