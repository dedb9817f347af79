"""From an adapter's folder to that of a plain model."""

from pathlib import Path

from seqport.adapters.folders import find_adapter
from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.summarization import loading
from seqport.summarization.arguments import ModelArguments
from seqport.training import files


def merge_adapter(source: ModelArguments, backend: Backend, folder: Path) -> None:
    """Write the merged model with its tokenizer, and with the settings that `seqport summarize` reads."""
    if find_adapter(str(source.model_name_or_path), **source.hub_options) is None:
        raise UsageError(f"{source.model_name_or_path} has no adapter_config.json. Give an adapter's folder.")
    if folder.exists() and (folder.is_file() or any(not path.name.startswith(".") for path in folder.iterdir())):
        raise UsageError(f"{folder} is already in use. Give a new or empty folder.")
    tokenizer = loading.load_tokenizer(source)
    model = loading.load_model(source, backend).merge_and_unload()
    with files.staged(folder, "the model") as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(str(scratch))
        if settings := loading.saved_settings(source):
            (scratch / loading.RUN_SETTINGS).write_text(files.to_json(settings), encoding="utf-8")
