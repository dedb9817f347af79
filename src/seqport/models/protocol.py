"""All that the core knows of a model."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.data.datasets import Batch
from seqport.generation import GenerationConfig
from seqport.models.dropout import Dropout


class CanGenerate(Protocol):
    """This is enough to summarize with."""

    def generate(self, input_ids: Any, attention_mask: Any = None, **settings: Any) -> np.ndarray:
        """Padded token ids, from the decoder's start token on. Settings are those of GenerationConfig, and `seed`."""


class Seq2SeqModel(CanGenerate, Protocol):
    """A class with these members trains, evaluates, checkpoints and resumes. It need not inherit from this one."""

    backend: Backend

    def trainable_parameters(self) -> Mapping[str, Tensor]:
        """Each tensor once, however many layers share it."""

    def loss(self, batch: Batch, *, label_smoothing: float = 0.0, dropout: Dropout | None = None) -> tuple[Tensor, int]:
        """The loss summed over the target tokens, and their number. `dropout` is None in evaluation."""

    def save_pretrained(self, save_directory: str | Path) -> None: ...


@dataclass(frozen=True)
class Model:
    """A model's members, with what is assumed of one that lacks them. `as_model` is the one place that looks."""

    generate: Callable[..., Any]
    backend: Backend | None = None
    config: Any = None  # Its token ids, positions and saved task, under the names of config.json.
    generation_config: GenerationConfig | None = None  # Its defaults for generation.
    lacking_settings: Collection[str] = ()  # The generation settings that it cannot follow.
    max_positions: int | None = None  # The longest summary that it can write.
    name_or_path: str = ""  # Where it was loaded from. With one, a resumed run must start from the same weights.
    library: str = ""  # Another library's name, if the model is that library's.
    fingerprint: str | None = None  # A digest of what is not trained, which a resumed run must share.
    # A promise that model.safetensors holds every trainable parameter unchanged, which spares a second copy.
    saves_parameters_by_name: bool = False
    trainable_parameters: Callable[[], Mapping[str, Tensor]] = dict
    named_parameters: Callable[[], Iterable[tuple[str, Tensor]]] | None = None  # With the frozen ones.
    # The layers that each pass runs through `backend.in_layer`, once each and in this order.
    named_layers: Callable[[], list[str]] = list
    target_logits: Callable[..., tuple[Tensor, np.ndarray]] | None = None
    generate_summaries: Callable[..., Any] | None = None  # In place of `generate`, where that returns the prompts too.
    prepare_weights: Callable[[], Any] | None = None  # Its result is handed to many calls of `generate`, as `prepared`.
    encoding_once: Callable[[], AbstractContextManager[Any]] = nullcontext  # Around a batch's loss and its summaries.
    window_length: int | None = None  # If it can read in windows, and 0 while it does not. `generate` takes it too.
    gradient_checkpointing_enable: Callable[[], None] | None = None
    resize_token_embeddings: Callable[[int], Any] | None = None
    # A context that gives the object for hooks in transformers' form to call, with dropout on or off.
    as_module: Callable[[Dropout | None], AbstractContextManager[Any]] | None = None
    tensor: Callable[[np.ndarray], Tensor] | None = None  # For a library that has a tensor class of its own.

    @property
    def is_decoder_only(self) -> bool:
        return self.generate_summaries is not None

    @property
    def config_values(self) -> dict[str, Any]:
        to_dict: Callable[[], dict[str, Any]] = getattr(self.config, "to_dict", dict)
        return to_dict()

    @property
    def vocabulary_size(self) -> int | None:
        return getattr(self.config, "vocab_size", None)

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_parameters() if self.named_parameters else self.trainable_parameters())

    def summaries(self, input_ids: Any, attention_mask: Any, **settings: Any) -> Any:
        """A start token and then the summary, whether or not the model has an encoder."""
        return (self.generate_summaries or self.generate)(input_ids, attention_mask, **settings)


def as_model(model: object) -> Model:
    names = (member.name for member in dataclasses.fields(Model))
    members = {name: value for name in names if (value := getattr(model, name, None)) is not None}
    if not isinstance(members.get("generation_config"), GenerationConfig):
        members.pop("generation_config", None)
    return Model(**{"generate": None} | members)  # type: ignore[arg-type]
