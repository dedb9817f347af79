"""The generation settings in force: those asked for, over the model's own."""

import logging
from collections.abc import Sized
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub
from seqport.errors import UsageError
from seqport.files import read_json
from seqport.generation import GenerationConfig
from seqport.generation.config import settings_of
from seqport.models.protocol import OptionalMembers

logger = logging.getLogger(__name__)


def read(given: Any) -> dict[str, Any]:
    """The settings in a dict, a file, a model, or a GenerationConfig of ours or of transformers."""
    if isinstance(given, dict):
        return dict(given)
    if not isinstance(given, str | Path):
        return settings_of(given)
    path = Path(given) if Path(given).is_file() else hub.model_folder(given, weights=False) / "generation_config.json"
    settings = {name: value for name, value in read_json(path).items() if value is not None}
    return {name: x for name, x in settings.items() if not name.startswith("_") and name != "transformers_version"}


def check(settings: dict[str, Any], own: GenerationConfig | None = None) -> None:
    """Refuse what cannot work, alone or over a model's `own` settings."""
    _one_summary_a_row(own or GenerationConfig(decoder_start_token_id=0), settings).validate()


def resolve(model: Any, settings: dict[str, Any], tokenizer: Any = None) -> GenerationConfig:
    """The model's settings with these on top, within its positions."""
    members = OptionalMembers.of(model)
    own = members.generation_config
    config = _one_summary_a_row(own if isinstance(own, GenerationConfig) else GenerationConfig(), settings)
    if members.max_positions is not None and config.longest > members.max_positions:
        logger.warning("Summaries end at %d tokens, the model's number of positions.", members.max_positions)
        config = config.updated(max_length=members.max_positions)
    size = getattr(members.config, "vocab_size", None)
    config.validate_for(size and max(size, len(tokenizer) if isinstance(tokenizer, Sized) else 0))  # it may yet grow
    if config.shortest >= config.longest:
        limits = f"The model's min_length ({config.shortest}) is not below the length limit ({config.longest})"
        logger.warning("%s, so every summary will be cut off.", limits)
    return config


def pad_token_id(*owners: Any) -> int:
    """That of the first of these to have one."""
    return next((pad for owner in owners if (pad := getattr(owner, "pad_token_id", None)) is not None), 0)


def hit_limit(ids: np.ndarray, config: GenerationConfig, pad: int) -> np.ndarray:
    """Which summaries ran into the length limit, rather than ending of their own accord."""
    return (ids[:, config.longest - 1 :] != pad).any(1)


def _one_summary_a_row(own: GenerationConfig, settings: dict[str, Any]) -> GenerationConfig:
    if settings.get("num_return_sequences") not in (None, 1):
        raise UsageError("This writes one summary a row. For `num_return_sequences`, call model.generate.")
    return own.updated(**settings | {"num_return_sequences": 1, "return_dict_in_generate": False})
