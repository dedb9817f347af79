"""The built-in families, by the model_type of config.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.models.bart import Bart
from seqport.models.config import ModelConfig, read_generation_config
from seqport.models.encoder_decoder import EncoderDecoder
from seqport.models.parameters import Parameters
from seqport.models.pegasus import Pegasus
from seqport.models.t5 import MT5, T5

FAMILIES: dict[str, type[EncoderDecoder]] = {"t5": T5, "mt5": MT5, "bart": Bart, "pegasus": Pegasus}


def family_of(config: Mapping[str, Any]) -> type[EncoderDecoder]:
    if config.get("model_type") not in FAMILIES:
        raise UsageError(
            f"The architecture {config.get('model_type')!r} is not built in; these are: {', '.join(FAMILIES)}. "
            "To use a library's own class for it, pass `model_source='transformers'`, or mindnlp or paddlenlp."
        )
    return FAMILIES[config["model_type"]]


def build(
    config: Mapping[str, Any], backend: Backend, weights: Mapping[str, np.ndarray] | None, seed: int = 0
) -> EncoderDecoder:
    """Without weights, it gets random ones that are the same on every backend."""
    family = family_of(config)
    values = {**family.defaults, **config}
    return family(ModelConfig(values), read_generation_config(None, values), Parameters(backend, weights, seed))
