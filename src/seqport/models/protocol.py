"""All that the trainer knows of a model."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.models.dropout import Dropout

Batch = Mapping[str, Any]  # NumPy arrays, as the collator returns them


class Seq2SeqModel(Protocol):
    """A class with these members trains, evaluates, checkpoints and resumes. It need not inherit from this one."""

    backend: Backend

    def trainable_parameters(self) -> Mapping[str, Tensor]:
        """Each tensor once, however many layers share it."""

    def loss(self, batch: Batch, *, label_smoothing: float = 0.0, dropout: Dropout | None = None) -> tuple[Tensor, int]:
        """The loss summed over the target tokens, and their number. `dropout` is None in evaluation."""

    def generate(self, input_ids: Any, attention_mask: Any = None, **settings: Any) -> np.ndarray:
        """Padded token ids, from the decoder's start token on. Settings are those of GenerationConfig, and `seed`."""

    def save_pretrained(self, save_directory: str | Path) -> None: ...


@dataclass(frozen=True)
class OptionalMembers:
    """What a model may have besides, and what is assumed of one that lacks it."""

    config: Any = None  # its token ids, positions and prefix, under the names of config.json
    generation_config: Any = None  # the defaults of generation; the trainer replaces it with the settings in force
    max_positions: int | None = None  # the longest summary that it can write
    name_or_path: str = ""  # where it was loaded from. With one, a resumed run must start from the same weights
    fingerprint: str | None = None  # a digest of what is not trained, which a resumed run must share
    # That `save_pretrained` writes every trainable parameter unchanged into model.safetensors, sparing a second copy.
    saves_parameters_by_name: bool = False
    gradient_checkpointing_enable: Callable[[], None] | None = None
    prepare_weights: Callable[[], Any] | None = None  # its result is handed to many calls of `generate`, as `prepared`
    # A context that gives the object for hooks in transformers' form to call, with dropout on or off.
    as_module: Callable[[Dropout | None], AbstractContextManager[Any]] | None = None
    encoding_once: Callable[[], AbstractContextManager[Any]] = nullcontext  # around a batch's loss and its summaries
    resize_token_embeddings: Callable[[int], Any] | None = None  # for data with tokens that the tokenizer has gained
    generate_summaries: Callable[..., Any] | None = None  # in place of `generate`, where that returns the prompts too
    # For `fsdp`: the layers that each pass runs through `backend.in_layer`, once each and in this order.
    named_layers: Callable[[], list[str]] = list
    window_length: int | None = None  # if it can read in windows, and 0 while it does not. `generate` takes it too

    @classmethod
    def of(cls, model: object) -> "OptionalMembers":
        names = (member.name for member in dataclasses.fields(cls))
        return cls(**{name: value for name in names if (value := getattr(model, name, None)) is not None})


def generate_summaries(model: Any, input_ids: Any, attention_mask: Any, **settings: Any) -> Any:
    return (OptionalMembers.of(model).generate_summaries or model.generate)(input_ids, attention_mask, **settings)


def is_decoder_only(model: Any) -> bool:
    return OptionalMembers.of(model).generate_summaries is not None
