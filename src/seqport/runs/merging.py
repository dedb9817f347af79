"""From an adapter's folder to that of a plain model."""

from pathlib import Path

from seqport import files
from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.inference.loading import RUN_SETTINGS, SavedModel


def merge_adapter(source: SavedModel, backend: Backend, folder: Path) -> None:
    """Write the merged model with its tokenizer, and with the settings that a `Summarizer` reads."""
    if source.adapter is None:
        raise UsageError(f"{source.name_or_path} has no adapter_config.json. Give an adapter's folder.")
    files.check_unused(folder)
    tokenizer = source.load_tokenizer()
    model = source.load(backend).merge_and_unload()
    with files.staged(folder, "the model") as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(str(scratch))
        if source.run_settings:
            files.write_json(scratch / RUN_SETTINGS, source.run_settings)
