"""The generation settings of a run, resolved once so that every evaluation uses the same."""

import logging
from pathlib import Path
from typing import Any

from seqport import hub
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.generation.config import SETTINGS
from seqport.models.config import read_json
from seqport.training.arguments import Seq2SeqTrainingArguments, json_object

logger = logging.getLogger(__name__)


def requested_settings(args: Seq2SeqTrainingArguments) -> dict[str, Any]:
    """What the arguments ask for, over the model's own settings. Names that are not supported are refused."""
    given: Any = args.generation_config or {}
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = json_object("generation_config", given)
    elif isinstance(given, str | Path):
        path = (
            Path(given) if Path(given).is_file() else hub.model_folder(given, weights=False) / "generation_config.json"
        )
        given = {name: value for name, value in read_json(path).items() if value is not None and not _is_metadata(name)}
    elif not isinstance(given, dict):  # a GenerationConfig, ours or transformers'
        given = {name: value for name, value in given.to_dict().items() if name in SETTINGS and value is not None}

    settings = dict(given)
    if args.generation_max_length is not None:
        settings |= {"max_length": args.generation_max_length, "max_new_tokens": None}
    if args.generation_num_beams is not None:
        settings["num_beams"] = args.generation_num_beams
    check(GenerationConfig(decoder_start_token_id=0), settings)
    return settings


def check(config: GenerationConfig, settings: dict[str, Any]) -> None:
    _refuse_several_summaries(settings)
    config.updated(**settings | {"num_return_sequences": 1}).validate()


def resolve(model: Any, settings: dict[str, Any]) -> GenerationConfig:
    """The model's settings with these on top, within its positions, for one summary a row."""
    _refuse_several_summaries(settings)
    own = getattr(model, "generation_config", None)
    config = (own if isinstance(own, GenerationConfig) else GenerationConfig()).updated(**settings)
    positions = getattr(model, "max_positions", None)
    if positions is not None and config.longest > positions:
        logger.warning("Summaries end at %d tokens, the model's number of positions.", positions)
        config = config.updated(max_length=positions)
    if config.shortest >= config.longest:
        logger.warning(
            "The model's min_length (%d) is not below the length limit (%d), so every summary will be cut off.",
            *(config.shortest, config.longest),
        )
    return config.updated(num_return_sequences=1)


def _refuse_several_summaries(settings: dict[str, Any]) -> None:
    if settings.get("num_return_sequences") not in (None, 1):
        raise UsageError("The trainer writes one summary a row. For num_return_sequences, call model.generate.")


def _is_metadata(name: str) -> bool:
    return name.startswith("_") or name == "transformers_version"
