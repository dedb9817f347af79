"""All that the trainer knows of a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.models.dropout import Dropout

Batch = Mapping[str, Any]  # NumPy arrays, as the collator returns them


class Seq2SeqModel(Protocol):
    """A class with these members trains, evaluates, checkpoints and resumes. It need not inherit from this one.

    The trainer also uses these where a model has them:

    - `config`, with `pad_token_id` and `decoder_start_token_id`, for the collator to build decoder inputs;
    - `generation_config`, for the default length limit, the token ids and saving the settings in force;
    - `gradient_checkpointing_enable()`;
    - `saves_parameters_by_name = True`, a promise that `save_pretrained` writes every trainable parameter
      unchanged into model.safetensors. It spares checkpoints a second copy.
    """

    backend: Backend

    def trainable_parameters(self) -> Mapping[str, Tensor]:
        """Each tensor once, however many layers share it."""

    def loss(self, batch: Batch, *, label_smoothing: float = 0.0, dropout: Dropout | None = None) -> tuple[Tensor, int]:
        """The loss summed over the target tokens, and their number. `dropout` is None in evaluation."""

    def generate(self, input_ids: Any, attention_mask: Any = None, **settings: Any) -> np.ndarray:
        """Padded token ids, from the decoder's start token on. Settings are those of GenerationConfig, and `seed`."""

    def save_pretrained(self, save_directory: str | Path) -> None: ...
