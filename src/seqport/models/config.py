"""config.json and generation_config.json."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqport import hub
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.generation.config import SEARCH_SETTINGS


class ModelConfig:
    """The keys of config.json as attributes. Keys that we do not read are kept, and saved again."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.__dict__.update(copy.deepcopy({k: v for k, v in values.items() if k not in SEARCH_SETTINGS}))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The model's configuration has no {name}.")

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self.__dict__)


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(f"{path.parent} has no {path.name}. Check the path.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Repair it or fetch it again.") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold a JSON object of settings.")
    return values


def read_config(name_or_path: str | Path, **where: Any) -> dict[str, Any]:
    """config.json of a hub model or a folder, or such a file itself. No weights are fetched."""
    if Path(name_or_path).is_file():
        return read_json(Path(name_or_path))
    return read_json(hub.model_folder(name_or_path, weights=False, **where) / "config.json")


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


def read_generation_config(folder: Path | None, config: Mapping[str, Any]) -> GenerationConfig:
    """generation_config.json or, where there is none, the settings that older checkpoints keep in config.json."""
    if folder is not None and (folder / "generation_config.json").exists():
        token_ids = {name: value for name, value in config.items() if name not in SEARCH_SETTINGS}
        return GenerationConfig.from_dict(token_ids | read_json(folder / "generation_config.json"))
    # Old releases of transformers wrote their default of 20 into every file.
    return GenerationConfig.from_dict({k: v for k, v in config.items() if (k, v) != ("max_length", 20)})
