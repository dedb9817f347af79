"""Tokenizers chosen from a model's files, and clean text from generated ids."""

from seqport.exports import lazily
from seqport.tokenization.auto import AutoTokenizer
from seqport.tokenization.decoding import Tokenizer, decode_summaries

__all__ = ["AutoTokenizer", "Tokenizer", "decode_summaries"]
__getattr__ = lazily(__name__, {"ChatTokenizer": "seqport.chat"})  # The docs give this path for it.
