"""A folder that holds an adapter: finding its base model, and putting it on that."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import files, hub, identity
from seqport.adapters import peft_format
from seqport.adapters.kinds import Arrays
from seqport.adapters.model import AdaptedModel, base_fingerprint
from seqport.errors import UsageError
from seqport.files import read_json
from seqport.generation.config import SETTINGS, GenerationConfig
from seqport.models.builtin import BuiltinModel


@dataclass(frozen=True)
class SavedAdapter:
    folder: Path  # of a hub adapter, it may not hold the weights yet
    base: str
    base_folder: Path  # likewise
    base_options: dict[str, Any]  # These go to `hub.model_folder`.

    @property
    def tuned_config(self) -> dict[str, Any]:
        return dict(peft_format.read_extras(self.folder).get("config", {}))

    def load(
        self, folder: Path, base: BuiltinModel, overrides: dict[str, Any], in_other_dtypes: Iterable[BuiltinModel] = ()
    ) -> AdaptedModel:
        """`folder` is this one, with its weights. `overrides` are settings of the base that the caller has chosen.

        Rounding can change a base's digest, so one that differs is also tried `in_other_dtypes`.
        """
        _apply_tuned_settings(base, self, overrides)
        model = AdaptedModel(base, peft_format.read_config(folder), _by_layer(base, peft_format.read_weights(folder)))
        model.base_revision = self.base_options["revision"]
        wanted = peft_format.read_extras(folder).get("base_fingerprint")
        if wanted in (None, model.base_fingerprint):
            return model
        for other in in_other_dtypes:
            _apply_tuned_settings(other, self, overrides)
            if base_fingerprint(other) == wanted:
                return model
        raise UsageError(
            f"The weights of {self.base} are not those that the adapter in {self.folder} was trained on. "
            f"Restore them, or name the right ones with base_model_name_or_path and revision in {peft_format.CONFIG}. "
            f"To use these on purpose, remove base_fingerprint from {peft_format.EXTRAS}."
        )


def find_adapter(name_or_path: str | Path, **where: Any) -> SavedAdapter | None:
    """The adapter under this name, or None for a whole model. No weights are fetched."""
    folder = hub.model_folder(name_or_path, weights=False, **where)
    if not (path := folder / peft_format.CONFIG).is_file():
        return None
    peft_format.read_config(folder)  # what is not supported is refused before the base is fetched
    values = read_json(path)
    if not isinstance(base := values.get("base_model_name_or_path") or _remembered_base(folder), str):
        raise UsageError(f"{path} names no base model. Set base_model_name_or_path in it to the base's folder.")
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


def local_base(config: Mapping[str, Any]) -> Path | None:
    """The folder that an adapter_config.json names as its base, unless it names a hub model."""
    base = Path(config.get("base_model_name_or_path") or "")
    return base if base.parts and (base.is_absolute() or base.parts[0] == "~" or base.exists()) else None


def remember_base(folder: Path, base: Path) -> None:
    """An adapter that is handed over does not name its base's folder. On this machine it is found by its digest."""
    with contextlib.suppress(files.WriteError, OSError):
        if note := _note_of_base(folder):
            note.write_bytes(os.fsencode(base.expanduser().resolve()))


def _remembered_base(folder: Path) -> str | None:
    with contextlib.suppress(files.WriteError, OSError):
        if note := _note_of_base(folder):
            return os.fsdecode(note.read_bytes())
    return None


def _note_of_base(folder: Path) -> Path | None:
    fingerprint = peft_format.read_extras(folder).get("base_fingerprint")
    return files.private_cache("seqport-bases") / identity.digest(fingerprint) if fingerprint else None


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
