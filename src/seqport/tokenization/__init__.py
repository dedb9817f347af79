"""Tokenizers chosen from a model's files, and clean text from generated ids."""

import importlib
from typing import Any

from seqport.tokenization.auto import AutoTokenizer
from seqport.tokenization.decoding import Tokenizer, decode_summaries

__all__ = ["AutoTokenizer", "Tokenizer", "decode_summaries"]


def __getattr__(name: str) -> Any:
    """ChatTokenizer is documented here, but belongs to an add-on, which is imported only when it is used."""
    if name != "ChatTokenizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("seqport.chat").ChatTokenizer
