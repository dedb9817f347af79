"""Telling one tokenizer from another."""

import contextlib
import hashlib
from typing import Any

from seqport.version import __version__

_SETTINGS = ("src_lang", "tgt_lang", "truncation_side", "split_special_tokens", "do_lower_case", "legacy")
_PROBE = "The Café's 2,500.5 naïve  words\n</s> [SEP] <n> ＡＢ 北京欢迎你，龘！ 🙂 "


def tokenizer_digest(tokenizer: Any) -> str:
    """Of its rules where it can write them out, and in any case of its vocabulary and what it does with a hard text."""
    import tokenizers
    import transformers

    probes = [tokenizer(**{side: _PROBE})["input_ids"] for side in ("text_target", "text")]
    parts = [type(tokenizer).__name__, __version__, transformers.__version__, tokenizers.__version__, probes]
    parts += [sorted(tokenizer.get_vocab().items()), [str(getattr(tokenizer, name, None)) for name in _SETTINGS]]
    if hasattr(tokenizer, "sp_model"):
        parts.append(tokenizer.sp_model.serialized_model_proto())
    with contextlib.suppress(Exception):  # it is not a fast one, or has a part in Python
        parts.append(tokenizer.backend_tokenizer.to_str())
    return hashlib.sha256(repr(parts).encode()).hexdigest()
