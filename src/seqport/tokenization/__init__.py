"""Tokenizers chosen from a model's files, and clean text from generated ids."""

from seqport.tokenization.auto import AutoTokenizer
from seqport.tokenization.chat import ChatTokenizer
from seqport.tokenization.decoding import decode_summaries

__all__ = ["AutoTokenizer", "ChatTokenizer", "decode_summaries"]
