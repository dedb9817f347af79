"""Opening a checkpoint as the model family that its config.json names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub
from seqport.backends import Backend, get_backend
from seqport.errors import UsageError
from seqport.generation.config import SETTINGS
from seqport.models.bart import Bart
from seqport.models.config import ModelConfig, read_generation_config, read_json
from seqport.models.encoder_decoder import EncoderDecoder
from seqport.models.parameters import Parameters
from seqport.models.pegasus import Pegasus
from seqport.models.t5 import MT5, T5
from seqport.weights import read_weights

FAMILIES: dict[str, type[EncoderDecoder]] = {"t5": T5, "mt5": MT5, "bart": Bart, "pegasus": Pegasus}


class AutoModelForSeq2SeqLM:
    @staticmethod
    def from_pretrained(
        pretrained_model_name_or_path: str | Path,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        config: str | Path | None = None,
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        token: str | None = None,
        local_files_only: bool = False,
        **overrides: Any,
    ) -> EncoderDecoder:
        """Open a hub model or a folder. `overrides` replace values of its configuration, such as `dropout_rate`."""
        where: dict[str, Any] = {"cache_dir": cache_dir, "revision": revision, "token": token}
        where["local_files_only"] = local_files_only
        values = read_config(config or pretrained_model_name_or_path, **where)
        family = family_of(values)  # before the weights are fetched
        if unknown := [name for name in overrides if name not in {*values, *family.defaults, *SETTINGS}]:
            raise UsageError(f"A {values['model_type']} model has no setting {', '.join(unknown)}.")
        chosen = get_backend(backend, device)

        folder = hub.model_folder(pretrained_model_name_or_path, **where)
        values = {**family.defaults, **values, **overrides}
        generation = read_generation_config(folder, values)
        generation = generation.updated(**{name: value for name, value in overrides.items() if name in SETTINGS})
        model = family(ModelConfig(values), generation, Parameters(chosen, read_weights(folder)))
        model.name_or_path = str(pretrained_model_name_or_path)
        return model

    @staticmethod
    def from_config(
        config: Mapping[str, Any] | ModelConfig,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        state_dict: Mapping[str, np.ndarray] | None = None,
        seed: int = 0,
    ) -> EncoderDecoder:
        """A model with the given weights or, without any, random ones that are the same on every backend."""
        values = config if isinstance(config, Mapping) else config.to_dict()
        family = family_of(values)
        values = {**family.defaults, **values}
        parameters = Parameters(get_backend(backend, device), state_dict, seed)
        return family(ModelConfig(values), read_generation_config(None, values), parameters)


def read_config(name_or_path: str | Path, **where: Any) -> dict[str, Any]:
    """config.json of a hub model or a folder, or such a file itself. No weights are fetched."""
    if Path(name_or_path).is_file():
        return read_json(Path(name_or_path))
    return read_json(hub.model_folder(name_or_path, weights=False, **where) / "config.json")


def family_of(config: Mapping[str, Any]) -> type[EncoderDecoder]:
    if config.get("model_type") not in FAMILIES:
        raise UsageError(
            f"The architecture {config.get('model_type')!r} is not built in; these are: {', '.join(FAMILIES)}. "
            "To train it with a library's own class, pass --model_source transformers, mindnlp or paddlenlp."
        )
    return FAMILIES[config["model_type"]]
