"""A folder that holds an adapter: finding its base model, and putting it on that."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import hub
from seqport.adapters import peft_format
from seqport.adapters.base import Arrays
from seqport.adapters.model import AdaptedModel
from seqport.errors import UsageError
from seqport.files import read_json
from seqport.generation.config import SETTINGS, GenerationConfig
from seqport.models.builtin import BuiltinModel

logger = logging.getLogger(__name__)

_MODEL_FILES = ("config.json", "model.safetensors")
_ADAPTER_FILES = (peft_format.CONFIG, peft_format.WEIGHTS, peft_format.EXTRAS)


@dataclass(frozen=True)
class SavedAdapter:
    folder: Path  # of a hub adapter, it may not hold the weights yet
    base: str
    base_folder: Path  # likewise
    base_options: dict[str, Any]  # for `hub.model_folder`

    @property
    def tuned_config(self) -> dict[str, Any]:
        return dict(peft_format.read_extras(self.folder).get("config", {}))

    def load(self, folder: Path, base: BuiltinModel, overrides: dict[str, Any]) -> AdaptedModel:
        """`folder` is this one, with its weights. `overrides` are settings of the base that the caller has chosen."""
        _apply_tuned_settings(base, self, overrides)
        model = AdaptedModel(base, peft_format.read_config(folder), _by_layer(base, peft_format.read_weights(folder)))
        model.base_revision = self.base_options["revision"]
        if peft_format.read_extras(folder).get("base_fingerprint") not in (None, model.base_fingerprint):
            logger.warning("The weights of %s are not those that the adapter was trained on.", self.base)
        return model


def find_adapter(name_or_path: str | Path, **where: Any) -> SavedAdapter | None:
    """The adapter under this name, or None for a whole model. No weights are fetched."""
    folder = hub.model_folder(name_or_path, weights=False, **where)
    if not (path := folder / peft_format.CONFIG).is_file():
        return None
    peft_format.read_config(folder)  # what is not supported is refused before the base is fetched
    values = read_json(path)
    if not isinstance(base := values.get("base_model_name_or_path"), str) or not base:
        raise UsageError(f"{path} names no base model. Set base_model_name_or_path in it.")
    options: dict[str, Any] = where | {"revision": values.get("revision")}
    try:
        base_folder = hub.model_folder(base, weights=False, **options)
    except UsageError as error:
        raise UsageError(
            f"The adapter's base model cannot be opened. {error} If it moved, set base_model_name_or_path in {path}."
        ) from None
    if (folder / "model.safetensors").exists() and base_folder.resolve() != folder.resolve():
        raise UsageError(
            f"{folder} holds both a whole model and an adapter for another one. "
            f"Move either model.safetensors or {peft_format.CONFIG} out of it."
        )
    return SavedAdapter(folder, base, base_folder, options)


def replaced_files(saved: Path, folder: Path) -> tuple[str, ...]:
    """What an earlier run may have left in `folder` that would clash with the model or the adapter in `saved`."""
    if not (saved / peft_format.CONFIG).exists():
        return _ADAPTER_FILES if (saved / "config.json").exists() else ()
    base = read_json(saved / peft_format.CONFIG).get("base_model_name_or_path")
    return () if base and Path(base).resolve() == folder.resolve() else _MODEL_FILES


def _apply_tuned_settings(base: BuiltinModel, adapter: SavedAdapter, overrides: dict[str, Any]) -> None:
    tuned = {name: value for name, value in adapter.tuned_config.items() if name not in overrides}
    if "task_specific_params" in tuned:
        base.config.task_specific_params = tuned["task_specific_params"]
    if base.max_positions is not None and tuned.get("max_position_embeddings", 0) > base.max_positions:
        base.resize_position_embeddings(tuned["max_position_embeddings"])
    if tuned.get("vocab_size") not in (None, getattr(base.config, "vocab_size", None)):
        base.resize_token_embeddings(tuned["vocab_size"])
    if (adapter.folder / "generation_config.json").exists():
        generation = GenerationConfig.of_model(adapter.folder, base.config.to_dict())
        base.generation_config = generation.updated(**{k: x for k, x in overrides.items() if k in SETTINGS})


def _by_layer(base: BuiltinModel, weights: Arrays) -> dict[str, Arrays]:
    layers: dict[str, Arrays] = defaultdict(dict)
    for name, array in weights.items():
        prefixes = (name[:place] for place, character in enumerate(name) if character == ".")
        if (layer := next((prefix for prefix in prefixes if prefix in base.linears), None)) is None:
            raise UsageError(
                f"The adapter has the weight {name}, which belongs to no attention or feed-forward layer of "
                f"{base.name_or_path}. Check its base model. One that adapts the embeddings or the head is not "
                "supported: merge it with peft's merge_and_unload."
            )
        layers[layer][name.removeprefix(f"{layer}.")] = array
    if not layers:
        raise UsageError("The adapter's file holds no weights. Save or copy it again.")
    return {name: layers[name] for name in base.linears if name in layers}
