"""The built-in families, by the model_type of config.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.bart import Bart, MBart, Pegasus
from seqport.models.builtin import BuiltinModel
from seqport.models.config import ModelConfig
from seqport.models.decoder_only import DecoderOnly
from seqport.models.llama import Llama, Qwen2, Qwen3
from seqport.models.parameters import Parameters
from seqport.models.t5 import MT5, T5

FAMILIES: dict[str, type[BuiltinModel]] = {"t5": T5, "mt5": MT5, "bart": Bart, "mbart": MBart, "pegasus": Pegasus}
FAMILIES |= {"llama": Llama, "qwen2": Qwen2, "qwen3": Qwen3}


def family_of(config: Mapping[str, Any]) -> type[BuiltinModel]:
    if config.get("model_type") not in FAMILIES:
        raise UsageError(
            f"The architecture {config.get('model_type')!r} is not built in; these are: {', '.join(FAMILIES)}. "
            "To use a library's own class for it, pass `model_source='transformers'`, or mindnlp or paddlenlp."
        )
    if asked := FAMILIES[config["model_type"]].lacking(config):
        raise UsageError(
            f"The model's config.json sets {', '.join(asked)}, which the built-in models lack. "
            "Use the plain, unquantized model, or pass `model_source='transformers'`."
        )
    return FAMILIES[config["model_type"]]


def is_decoder_only(config: Mapping[str, Any]) -> bool:
    """Also of a model that is not built in."""
    if (family := FAMILIES.get(config.get("model_type", ""))) is not None:
        return issubclass(family, DecoderOnly)
    is_causal = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.get("architectures") or ())
    return (is_causal or sees_images(config)) and not config.get("is_encoder_decoder")


def sees_images(config: Mapping[str, Any]) -> bool:
    return bool(config.get("vision_config"))


def build(
    config: Mapping[str, Any],
    backend: Backend,
    weights: Mapping[str, np.ndarray] | None,
    seed: int = 0,
    dtype: str = "float32",
) -> BuiltinModel:
    """Without weights, it gets random ones that are the same on every backend."""
    family = family_of(config)
    values = {**family.defaults, **config}
    values |= {usual: values.pop(other) for other, usual in family.other_names.items() if other in values}
    parameters = Parameters(backend, weights, seed, dtype)
    return family(ModelConfig(values), GenerationConfig.from_model_config(values), parameters)
