"""A tokenizer as it is saved: so that transformers 4 and 5 both open it, and so that one is told from another."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import Any

from seqport.files import read_json, write_json
from seqport.version import __version__

MODEL_INPUTS = ["input_ids", "attention_mask"]
UNIGRAM_CLASSES = ("T5Tokenizer", "PegasusTokenizer")  # In transformers 5 they can hold no other kind of vocabulary.


def has_byte_pairs(folder: Path) -> bool:
    path = folder / "tokenizer.json"
    return path.is_file() and bool(re.search(rb'"merges"\s*:\s*\[', path.read_bytes()))


def make_portable(folder: Path, model_max_length: int | None = None) -> None:
    path = folder / "tokenizer_config.json"
    if not (settings := read_json(path, missing_ok=True)):
        return
    # Version 5 gave this name, under which 4 expects a mapping, to the list. It still reads the list's old name.
    if not isinstance(settings.get("extra_special_tokens", {}), dict):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens") or []
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if str(settings.get("tokenizer_class")).removesuffix("Fast") in UNIGRAM_CLASSES and has_byte_pairs(folder):
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": MODEL_INPUTS}
    if model_max_length is not None:
        settings["model_max_length"] = model_max_length
    write_json(path, settings)


_SETTINGS = ("src_lang", "tgt_lang", "truncation_side", "split_special_tokens", "do_lower_case", "legacy")
_PROBE = "The Café's 2,500.5 naïve  words\n</s> [SEP] <n> ＡＢ 北京欢迎你，龘！ 🙂 "


def tokenizer_digest(tokenizer: Any) -> str:
    """A digest of its vocabulary, of what it does with a hard text, and of its rules if it can write them out."""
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
