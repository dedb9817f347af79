"""Opening the model that the flags name, and what has to be known of it before its weights are read."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqport import hub
from seqport.adapters.folders import AutoModelForSeq2SeqLM, find_adapter, read_config
from seqport.backends import Backend
from seqport.data import DataArguments
from seqport.errors import UsageError
from seqport.models import native
from seqport.models.auto import family_of
from seqport.models.config import read_json
from seqport.summarization.arguments import ModelArguments
from seqport.tokenization import AutoTokenizer

logger = logging.getLogger(__name__)

RUN_SETTINGS = "run_settings.json"


def load_config(args: ModelArguments) -> dict[str, Any]:
    config = read_config(args.config_name or str(args.model_name_or_path), **args.hub_options)
    return dict(family_of(config).defaults) | config if args.model_source == "builtin" else config


def load_tokenizer(args: ModelArguments) -> Any:
    where: dict[str, Any] = args.hub_options
    folder = hub.model_folder(args.tokenizer_name or str(args.model_name_or_path), weights=False, **where)
    if not (folder / "tokenizer_config.json").exists() and (adapter := find_adapter(folder, **where)):
        folder = adapter.base_folder
    return AutoTokenizer.from_pretrained(
        folder, use_fast=args.use_fast_tokenizer, trust_remote_code=args.trust_remote_code
    )


def load_model(args: ModelArguments, backend: Backend) -> Any:
    options: dict[str, Any] = args.hub_options
    if args.model_source != "builtin":
        if find_adapter(str(args.model_name_or_path), **options):
            raise UsageError("Adapters run on the built-in models. Leave --model_source out, or run `seqport merge`.")
        options |= {"config": args.config_name, "trust_remote_code": args.trust_remote_code}
        return native.load(args.model_source, str(args.model_name_or_path), backend, **options)
    return AutoModelForSeq2SeqLM.from_pretrained(
        str(args.model_name_or_path), backend=backend, config=args.config_name, **options
    )


def saved_settings(args: ModelArguments) -> dict[str, Any]:
    """The settings of the run that wrote this model, if it lies in that run's folder."""
    path = Path(str(args.model_name_or_path)).expanduser() / RUN_SETTINGS
    return read_json(path) if path.is_file() else {}


def default_prefix(args: ModelArguments, config: Mapping[str, Any]) -> str:
    task = (config.get("task_specific_params") or {}).get("summarization") or {}
    return str(saved_settings(args).get("source_prefix", task.get("prefix") or ""))


def store_prefix(model: Any, prefix: str) -> None:
    """Put the prefix where it is saved with the model, and where transformers' pipelines look for it."""
    if (config := getattr(model, "config", None)) is not None:
        tasks = getattr(config, "task_specific_params", None) or {}
        if prefix or "summarization" in tasks:
            config.task_specific_params = tasks | {"summarization": tasks.get("summarization", {}) | {"prefix": prefix}}


def fit_lengths(args: ModelArguments, config: Mapping[str, Any], data: DataArguments) -> int | None:
    """Clamp the lengths to the model's positions, or return the number of positions to resize it to."""
    lengths = {
        name: getattr(data, name) for name in ("max_source_length", "max_target_length", "val_max_target_length")
    }
    for name, length in lengths.items():
        side = "encoder" if "source" in name else "decoder"
        positions = config.get(f"max_{side}_position_embeddings") or config.get("max_position_embeddings") or length
        if length <= positions:
            continue
        can_resize = config["model_type"] == "pegasus"
        if args.resize_position_embeddings and can_resize:
            return int(max(lengths.values()))
        if args.resize_position_embeddings:
            raise UsageError(f"Only Pegasus can resize its positions. Lower --{name} to {positions}.")
        hint = " --resize_position_embeddings would extend it." if can_resize else ""
        logger.warning("--%s %d is clamped to the model's %d positions.%s", name, length, positions, hint)
        setattr(data, name, positions)
    return None
