"""Where transformers' conversion of a SentencePiece model gives other ids than the model was trained on."""

import json
from typing import Any

from tokenizers import decoders, models, normalizers


def match_sentencepiece(tokenizer: Any) -> None:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or not isinstance(backend.model, models.Unigram):
        return
    if all(backend.token_to_id(f"<0x{byte:02X}>") is not None for byte in range(256)):
        _spell_unknown_characters_in_bytes(backend)
    if type(tokenizer).__name__.startswith("Pegasus"):  # the others split at white space, which drops it
        _strip_spaces(backend)


def _spell_unknown_characters_in_bytes(backend: Any) -> None:
    model = json.loads(backend.to_str())["model"]
    backend.model = models.Unigram(list(map(tuple, model["vocab"])), model["unk_id"], byte_fallback=True)
    backend.decoder = decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback(), decoders.Fuse()])


def _strip_spaces(backend: Any) -> None:
    own = backend.normalizer
    is_several: bool = isinstance(own, normalizers.Sequence)
    steps = list(own) if is_several else [own] if own else []
    if not any(isinstance(step, normalizers.Strip) for step in steps):
        # Flat, because on loading transformers looks no deeper for the model's own normalizer.
        backend.normalizer = normalizers.Sequence([*steps, normalizers.Strip()])
