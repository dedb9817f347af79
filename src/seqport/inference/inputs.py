"""What a model's configuration says about its input: the prefix, and how many tokens it can take."""

import logging
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger(__name__)


def default_prefix(config: Mapping[str, Any], run_settings: Mapping[str, Any]) -> str:
    task = (config.get("task_specific_params") or {}).get("summarization") or {}
    return str(run_settings.get("source_prefix", task.get("prefix") or ""))


def store_prefix(config: Any, prefix: str) -> None:
    """Put the prefix where it is saved with the model, and where transformers' pipelines look for it."""
    tasks = getattr(config, "task_specific_params", None) or {}
    if prefix or "summarization" in tasks:
        config.task_specific_params = tasks | {"summarization": tasks.get("summarization", {}) | {"prefix": prefix}}


def positions(config: Mapping[str, Any], side: str) -> int | None:
    """The most tokens that the "encoder" or the "decoder" takes, where there is a limit."""
    return config.get(f"max_{side}_position_embeddings") or config.get("max_position_embeddings")


def clamped(argument: str, length: int, limit: int | None, hint: str = "") -> int:
    if limit is None or length <= limit:
        return length
    logger.warning("`%s=%d` is clamped to the model's %d positions.%s", argument, length, limit, hint)
    return limit
