"""The models of transformers, mindnlp and paddlenlp, behind the trainer's model protocol."""

from typing import Any

from seqport.backends import Backend

SOURCES = {"transformers": "torch", "mindnlp": "mindspore", "paddlenlp": "paddle"}


def prepare(source: str, backend: str) -> str:
    """Import the library before anything that would clash with it, and name the backend that it runs on."""
    raise NotImplementedError


def load(source: str, name_or_path: str, backend: Backend, **options: Any) -> Any:
    raise NotImplementedError


def adopt(model: Any) -> Any:
    """A library's model in its wrapper. Any other model is returned as it is."""
    return model
