"""The models of transformers, mindnlp and paddlenlp, behind the trainer's model protocol.

Each library has a module of its name here, with a wrapper called MODEL. It is imported only once it is used.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from seqport import hub
from seqport.backends import Backend, get_backend
from seqport.errors import UsageError, explained
from seqport.models.config import read_config
from seqport.models.families import is_decoder_only

Chosen = TypeVar("Chosen", bound="str | Backend")

SOURCES = {"transformers": "torch", "mindnlp": "mindspore", "paddlenlp": "paddle"}


def prepare(source: str, backend: Chosen) -> Chosen | str:
    """Import the library before anything that would clash with it, and settle the backend that it runs on."""
    if source == "builtin":
        return backend
    framework = SOURCES[source]
    if (name := backend if isinstance(backend, str) else backend.name) not in ("auto", framework):
        raise UsageError(
            f"The models of {source} run on {framework}, not {name}. "
            "Leave `backend` out, or use `model_source='builtin'`, which runs on all three."
        )
    if source != "transformers" and source not in sys.modules:
        _import_pinned(source)
    return framework if name == "auto" else backend


def load(source: str, name_or_path: str, backend: Backend, **options: Any) -> Any:
    """Open a hub model or a folder with the library's own class. See `NativeModel.load` for the options."""
    prepare(source, backend.name)
    where = {name: value for name, value in options.items() if name in hub.OPTIONS}
    config = read_config(options.get("config") or name_or_path, **where)
    return _wrapper(source, config).load(name_or_path, backend, **options)


def adopt(model: Any, device: str = "auto") -> Any:
    """A library's model in its wrapper, moved to the device. Any other model is returned as it is."""
    packages = {ancestor.__module__.partition(".")[0] for ancestor in type(model).__mro__}
    if not packages & {"transformers", "paddlenlp"} or hasattr(model, "trainable_parameters"):
        return model
    # mindnlp's classes are those of transformers, built on its own imitation of torch.
    source = "paddlenlp" if "paddlenlp" in packages else "mindnlp" if "mindtorch" in packages else "transformers"
    wrapper = _wrapper(source, model.config.to_dict() | {"architectures": [type(model).__name__]})
    return wrapper(model, get_backend(SOURCES[source], device))


def _wrapper(source: str, config: Mapping[str, Any]) -> Any:
    module = importlib.import_module(f"{__name__}.{source}")
    return module.ChatModel if source == "transformers" and is_decoder_only(config) else module.MODEL


def _import_pinned(source: str) -> None:
    cure = f"In a new virtual environment, run this in seqport's folder: pip install '.[{source}]'"
    if importlib.util.find_spec(source) is None:
        raise UsageError(f"{source} is not installed, and needs certain versions of its dependencies. {cure}")
    if source == "mindnlp":
        if {"torch", "transformers"} & sys.modules.keys():
            raise UsageError("mindnlp takes the place of torch, so import it before torch and transformers.")
        # By default, mindnlp sends tokens to a third party's mirror.
        os.environ.setdefault("HF_ENDPOINT", "https://huggingface.co")
    with explained(f"{source} does not import", cure):
        importlib.import_module(f"seqport.backends.{SOURCES[source]}")  # it sets the framework up before importing it
        importlib.import_module(source)
