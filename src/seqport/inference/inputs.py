"""What a model's configuration says about its use: the prefix, the template, its lengths and its search."""

import logging
from collections.abc import Mapping
from typing import Any

from seqport.generation.config import SEARCH_SETTINGS, SETTINGS, GenerationConfig
from seqport.models.protocol import OptionalMembers

logger = logging.getLogger(__name__)


def task_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return dict((config.get("task_specific_params") or {}).get("summarization") or {})


def default_prefix(config: Mapping[str, Any], run_settings: Mapping[str, Any]) -> str:
    own = task_settings(config).get("prefix", config.get("prefix"))
    return str(run_settings.get("source_prefix", own or ""))


def prefix_of(config: Any) -> str:
    return str(_task_of(config).get("prefix") or "")


def default_template(config: Mapping[str, Any]) -> str:
    return str(task_settings(config).get("source_template") or "")


def store(config: Any, prefix: str, template: str, reading: Mapping[str, Any]) -> None:
    """Put them where they are saved with the model, and where transformers' pipelines look for the prefix."""
    optional = {"source_template": template, **reading}
    kept = {name: value for name, value in _task_of(config).items() if name not in optional}
    _set_task(config, kept | {"prefix": prefix} | {name: x for name, x in optional.items() if x and x != "truncate"})


def unbroken_length(settings: Mapping[str, Any]) -> int | None:
    """The longest source that the model should be given where there are no windows, as in transformers."""
    return settings.get("window_length" if settings.get("long_documents") == "windows" else "max_source_length")


def store_generation(config: Any, generation: GenerationConfig, whole_sentences: bool) -> None:
    """A pipeline obeys these before the model's own, and fills in beams and a length where neither has them."""
    kept = {name: value for name, value in _task_of(config).items() if name not in (*SETTINGS, "whole_sentences")}
    search = {name: value for name, value in generation.to_dict().items() if name in SEARCH_SETTINGS}
    search |= {"num_beams": generation.num_beams, "max_length": generation.longest, "max_new_tokens": None}
    _set_task(config, kept | search | ({"whole_sentences": True} if whole_sentences else {}))


def _task_of(config: Any) -> dict[str, Any]:
    return task_settings({"task_specific_params": getattr(config, "task_specific_params", None)})


def _set_task(config: Any, settings: dict[str, Any]) -> None:
    config.task_specific_params = (getattr(config, "task_specific_params", None) or {}) | {"summarization": settings}


def config_of(model: Any) -> dict[str, Any]:
    config = OptionalMembers.of(model).config
    return config.to_dict() if hasattr(config, "to_dict") else {}


def positions(config: Mapping[str, Any], side: str) -> int | None:
    """The most tokens that the "encoder" or the "decoder" takes, where there is a limit."""
    return config.get(f"max_{side}_position_embeddings") or config.get("max_position_embeddings")


def clamped(argument: str, length: int, limit: int | None, hint: str = "") -> int:
    if limit is None or length <= limit:
        return length
    logger.warning("`%s=%d` is clamped to the model's %d positions.%s", argument, length, limit, hint)
    return limit
