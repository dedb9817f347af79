"""The built-in families, by the model_type of config.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.bart import Bart, MBart
from seqport.models.config import ModelConfig
from seqport.models.encoder_decoder import EncoderDecoder
from seqport.models.parameters import Parameters
from seqport.models.pegasus import Pegasus
from seqport.models.t5 import MT5, T5

FAMILIES: dict[str, type[EncoderDecoder]] = {"t5": T5, "mt5": MT5, "bart": Bart, "mbart": MBart, "pegasus": Pegasus}
_NOT_OBEYED = ("quantization_config", "pruned_heads")


def family_of(config: Mapping[str, Any]) -> type[EncoderDecoder]:
    if config.get("model_type") not in FAMILIES:
        raise UsageError(
            f"The architecture {config.get('model_type')!r} is not built in; these are: {', '.join(FAMILIES)}. "
            "To use a library's own class for it, pass `model_source='transformers'`, or mindnlp or paddlenlp."
        )
    if asked := [name for name in _NOT_OBEYED if config.get(name)]:
        raise UsageError(
            f"The model's config.json sets {', '.join(asked)}, which the built-in models lack. "
            "Use the whole, unquantized model, or pass `model_source='transformers'`."
        )
    return FAMILIES[config["model_type"]]


def build(
    config: Mapping[str, Any],
    backend: Backend,
    weights: Mapping[str, np.ndarray] | None,
    seed: int = 0,
    dtype: str = "float32",
) -> EncoderDecoder:
    """Without weights, it gets random ones that are the same on every backend."""
    family = family_of(config)
    values = {**family.defaults, **config}
    values |= {usual: values.pop(other) for other, usual in family.other_names.items() if other in values}
    parameters = Parameters(backend, weights, seed, dtype)
    return family(ModelConfig(values), GenerationConfig.from_model_config(values), parameters)
