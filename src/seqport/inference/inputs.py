"""What a model's configuration says about its use: the prefix, the template, its lengths and its search."""

import logging
from collections.abc import Mapping
from typing import Any

from seqport.data.templates import Template
from seqport.data.token_columns import TokenColumn
from seqport.errors import UsageError
from seqport.flags import first_set
from seqport.generation.config import SEARCH_SETTINGS, SETTINGS, GenerationConfig
from seqport.models.config import task_settings
from seqport.models.families import is_decoder_only, sees_images
from seqport.models.protocol import OptionalMembers
from seqport.tokenization import ChatTokenizer

logger = logging.getLogger(__name__)

OF_CHAT_MODELS = ("system_prompt", "image_column", "image_options")  # flags that are saved with the model
INSTRUCTION = "Summarize the following in a few sentences, in its own language.\n\n"


def default_prefix(config: Mapping[str, Any], run_settings: Mapping[str, Any], template: str | None = None) -> str:
    """A chat model is told what to do, unless a template does that."""
    own = task_settings(config).get("prefix", config.get("prefix") or INSTRUCTION * is_decoder_only(config))
    prefix = str(run_settings.get("source_prefix", own or ""))
    return "" if template and prefix == INSTRUCTION else prefix


def prompting(tokenizer: Any, config: Mapping[str, Any], system_prompt: str | None = None) -> Any:
    """The tokenizer that makes this model's sources: for one without an encoder, chat prompts."""
    if tokenizer is None or not is_decoder_only(config):
        if system_prompt and tokenizer is not None:
            raise UsageError("`system_prompt` is for a chat model, and this one has an encoder. Use `source_prefix`.")
        return tokenizer
    if isinstance(tokenizer, ChatTokenizer) and system_prompt is None:
        return tokenizer
    system_prompt = first_set(system_prompt, task_settings(config).get("system_prompt"), "")
    return ChatTokenizer(tokenizer, str(system_prompt), sees_images(config))


def check_room(tokenizer: Any, prefix: str, template: str | None, limit: int) -> None:
    """Refuse a prefix and a template that leave no room for a document. A chat prompt checks itself."""
    instruction = prefix + (Template(template).opening if template else "")
    if instruction and not isinstance(tokenizer, ChatTokenizer):
        TokenColumn(tokenizer, "text", limit, "max_source_length").check_room(instruction)


def prefix_of(config: Any) -> str:
    return str(task_settings(config).get("prefix") or "")


def default_template(config: Mapping[str, Any]) -> str:
    return str(task_settings(config).get("source_template") or "")


def store(config: Any, prefix: str, template: str, others: Mapping[str, Any]) -> None:
    """Put them where they are saved with the model, and where transformers' pipelines look for the prefix."""
    optional = {"source_template": template, **others}
    kept = {name: value for name, value in task_settings(config).items() if name not in optional}
    _set_task(config, kept | {"prefix": prefix} | {name: x for name, x in optional.items() if x and x != "truncate"})


def unbroken_length(settings: Mapping[str, Any]) -> int | None:
    """The longest source that the model should be given where there are no windows, as in transformers."""
    return settings.get("window_length" if settings.get("long_documents") == "windows" else "max_source_length")


def store_generation(config: Any, generation: GenerationConfig, whole_sentences: bool) -> None:
    """A pipeline obeys these before the model's own, and fills in beams and a length where neither has them."""
    kept = {name: value for name, value in task_settings(config).items() if name not in (*SETTINGS, "whole_sentences")}
    search = {name: value for name, value in generation.to_dict().items() if name in SEARCH_SETTINGS}
    search |= {"num_beams": generation.num_beams, "max_length": generation.longest, "max_new_tokens": None}
    _set_task(config, kept | search | ({"whole_sentences": True} if whole_sentences else {}))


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
