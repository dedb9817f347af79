"""Saved tokenizers that open on transformers 4 and 5, whichever wrote them."""

from pathlib import Path

from seqport.files import read_json, write_json


def make_portable(folder: Path, model_max_length: int | None = None) -> None:
    path = folder / "tokenizer_config.json"
    if not (settings := read_json(path, missing_ok=True)):
        return
    # Version 5 gave this name, under which 4 expects a mapping, to the list. It still reads the list's old name.
    if not isinstance(settings.get("extra_special_tokens", {}), dict):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens") or []
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if model_max_length is not None:
        settings["model_max_length"] = model_max_length
    write_json(path, settings)
