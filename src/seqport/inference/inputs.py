"""What a model's configuration says about its input: the prefix, the template, and how many tokens it can take."""

import logging
from collections.abc import Mapping
from typing import Any

from seqport.models.protocol import OptionalMembers

logger = logging.getLogger(__name__)


def task_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return dict((config.get("task_specific_params") or {}).get("summarization") or {})


def default_prefix(config: Mapping[str, Any], run_settings: Mapping[str, Any]) -> str:
    own = task_settings(config).get("prefix", config.get("prefix"))
    return str(run_settings.get("source_prefix", own or ""))


def default_template(config: Mapping[str, Any]) -> str:
    return str(task_settings(config).get("source_template") or "")


def store(config: Any, prefix: str, template: str) -> None:
    """Put them where they are saved with the model, and where transformers' pipelines look for the prefix."""
    tasks = getattr(config, "task_specific_params", None) or {}
    if prefix or template or "summarization" in tasks or getattr(config, "prefix", None):
        kept = {name: value for name, value in tasks.get("summarization", {}).items() if name != "source_template"}
        given = {"prefix": prefix} | ({"source_template": template} if template else {})
        config.task_specific_params = tasks | {"summarization": kept | given}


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
