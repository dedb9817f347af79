"""A paddlenlp model, on Paddle."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddlenlp import generation, transformers

from seqport.backends import Backend, Tensor, on_host
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models import families
from seqport.models.parameters import HostView
from seqport.native.wrapper import NativeModel, is_formula, with_one_tying_flag
from seqport.weights import flipped, hugging_face_name, is_saved_by_paddlenlp, read_weights

_DEFAULT_NEW_TOKENS = 20
_LACKING = ["bad_words_ids", "suppress_tokens", "begin_suppress_tokens"]
_LACKING += ["encoder_no_repeat_ngram_size", "encoder_repetition_penalty"]
_T5_MAX_DISTANCE = 128  # whatever the configuration says


class PaddleNLPModel(NativeModel):
    library = "paddlenlp"

    @classmethod
    def open(cls, folder: Path, config: Mapping[str, Any], backend: Backend) -> Any:
        kind = _model_class(config)
        if is_saved_by_paddlenlp(folder):
            model = kind.from_pretrained(str(folder), config=kind.config_class(**config), dtype="float32")
        else:
            model = _converted(kind, folder, config, backend)
        # Its Pegasus and BART keep a copy of the embedding as their head. The checkpoint was trained with one table.
        head = getattr(model, "lm_head_weight", None)
        table = model.base_model.get_input_embeddings().weight
        if head is not None and model.config.tie_word_embeddings and paddle.equal_all(head, table):
            model.lm_head_weight = table
        return model

    def settle(self) -> None:
        device = paddle.get_device()  # The backend has set it.
        if any(
            x.dtype != paddle.float32 or x.place.is_cpu_place() != (device == "cpu") for x in self.wrapped.parameters()
        ):
            self.wrapped.to(device=device, dtype="float32")
        for layer in filter(is_formula, self.wrapped.sublayers()):
            for parameter in layer.parameters():
                parameter.stop_gradient = True

    def trainable_parameters(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.wrapped.named_parameters() if not parameter.stop_gradient}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Looking the pad token up must not train it. Pegasus starts every target with it, and paddlenlp's would."""

        def spare_the_pad(layer: Any, inputs: tuple[Tensor], rows: Tensor) -> Tensor:
            return paddle.where((inputs[0] == self.config.pad_token_id).unsqueeze(-1), rows.detach(), rows)

        with ExitStack() as hooks:
            if self.wrapped.training and self.config.model_type in ("bart", "pegasus"):
                table = self.wrapped.base_model.get_input_embeddings()
                hooks.callback(table.register_forward_post_hook(spare_the_pad).remove)
            yield

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        output = self.wrapped(**inputs, use_cache=False)
        return output if isinstance(output, paddle.Tensor) else output[0]

    def own_generation_settings(self) -> dict[str, Any]:
        own = self.wrapped.generation_config
        if own is None or own._from_model_config:
            own = generation.GenerationConfig.from_model_config(self.config)
        settings = own.to_dict() | {"do_sample": own.decode_strategy == "sampling"}
        for name in ("forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size"):
            if settings[name] is None:
                settings[name] = getattr(self.config, name, None)
        # paddlenlp's lengths never count the start token.
        most = own.max_length if own.max_new_tokens == _DEFAULT_NEW_TOKENS else own.max_new_tokens
        return settings | {
            "max_length": most + 1 if most not in (0, _DEFAULT_NEW_TOKENS) else None,
            "max_new_tokens": None,
            "min_length": None,
            "min_new_tokens": own.min_new_tokens or own.min_length or None,
        }

    def search(self, inputs: Mapping[str, Tensor], config: GenerationConfig) -> np.ndarray:
        # Told to keep the start token, its beam search returns the unfinished beams. So it is put back here.
        ids, _ = self.wrapped.generate(**inputs, generation_config=_translated(config, self.wrapped.generation_config))
        return np.pad(on_host(ids), [(0, 0), (1, 0)], constant_values=config.start_token)

    def save_weights(self, folder: Path) -> dict[str, Any]:
        self.wrapped.save_pretrained(str(folder))
        settings = _translated(self.generation_config, self.wrapped.generation_config)
        kept = {"max_new_tokens": settings.max_new_tokens, "do_sample": self.generation_config.do_sample}
        return dict(settings.to_diff_dict()) | kept


def _translated(config: GenerationConfig, own: Any = None) -> Any:
    """As paddlenlp's class, with the one setting of its own that we have no name for."""
    if lacking := [name for name in _LACKING if getattr(config, name) != getattr(GenerationConfig, name)]:
        raise UsageError(f"paddlenlp's search has no {', '.join(lacking)}. Use `model_source='builtin'`.")
    settings = {name: value for name, value in config.in_full().items() if name not in _LACKING}
    settings |= {"diversity_rate": getattr(own, "diversity_rate", 0.0)}
    settings |= {"max_length": 0, "max_new_tokens": config.longest - 1}
    settings |= {"min_length": 0, "min_new_tokens": max(config.shortest - 1, 0)}
    return generation.GenerationConfig(**settings)


def _model_class(config: Mapping[str, Any]) -> Any:
    # Its auto classes go by `architectures`, which in a checkpoint such as bart-base names a class with no head.
    wanted = f"{config.get('model_type')}ForConditionalGeneration".replace("_", "").lower()
    for name in dir(transformers):
        if name.lower() == wanted:
            return getattr(transformers, name)
    raise UsageError(f"paddlenlp has no sequence-to-sequence {config.get('model_type')!r}. Try another `model_source`.")


def _converted(kind: Any, folder: Path, config: Mapping[str, Any], backend: Backend) -> Any:
    """A Hugging Face checkpoint, read as for a built-in model. paddlenlp's own converter writes into the folder."""
    if config["model_type"] not in families.FAMILIES:
        raise UsageError(
            f"paddlenlp did not save {folder}. Convert it there first, or use `model_source='transformers'`."
        )
    if config.get("relative_attention_max_distance", _T5_MAX_DISTANCE) != _T5_MAX_DISTANCE:
        raise UsageError("paddlenlp ignores this T5's relative_attention_max_distance. Use `model_source='builtin'`.")
    source = families.build(config, backend, read_weights(folder))
    weights = HostView(backend, source.parameters.tensors)
    if any(name.endswith("embed_tokens.weight") for name in weights):
        raise UsageError(
            "paddlenlp cannot give the encoder and the decoder an embedding each. Use `model_source='builtin'`."
        )
    shared = "shared.weight" if "shared.weight" in weights else "model.shared.weight"
    model = kind(kind.config_class(**with_one_tying_flag(source.config.to_dict()) | {"dtype": "float32"}))
    for name, tensor in model.state_dict().items():
        theirs = hugging_face_name(name)
        is_alias = theirs not in weights and theirs.endswith(("embed_tokens.weight", "lm_head.weight"))
        tensor.set_value(flipped(name, weights[shared if is_alias else theirs]))
    model.generation_config = _translated(GenerationConfig.of_model(folder, {**source.defaults, **config}))
    return model


MODEL = PaddleNLPModel
