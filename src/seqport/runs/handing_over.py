"""A model for other people: exported, merged or pushed, with no name of the user's files in it."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from seqport import files, hub, redaction
from seqport.adapters import folders, peft_format
from seqport.backends import Backend
from seqport.errors import UsageError, explained
from seqport.generation import GenerationConfig
from seqport.inference import inputs
from seqport.inference.loading import RUN_SETTINGS, SavedModel
from seqport.record import MODEL, new_model_folder
from seqport.runs import card, checkpoints, contents
from seqport.runs.folder import RunFolder
from seqport.tokenization.saving import make_portable

logger = logging.getLogger(__name__)

# What using the model reads. The other settings name the user's files.
_SHARED_SETTINGS = ["model_source", "source_prefix", "whole_sentences", "long_documents", "window_length"]
_SHARED_SETTINGS += ["max_source_length", "max_target_length", "val_max_target_length"]
_PATH_KEYS = ("_name_or_path", "name_or_path", "best_model_checkpoint", "cache_dir", *redaction.SECRETS)


def export(run: Path, folder: Path) -> list[Path]:
    names = _model_files(run)
    if not RunFolder(run).is_finished:
        logger.warning("The run in %s is unfinished. This is the model that was last saved there.", run)
    is_checkpoint = (run / checkpoints.MANIFEST).exists()
    settings = RunFolder(run.resolve().parent if is_checkpoint else run).read_json(RUN_SETTINGS)
    with new_model_folder(folder) as scratch:
        for name in [*names, *_own_card(run)]:
            (scratch / name).parent.mkdir(exist_ok=True)
            if isinstance(content := _for_others(run / name), bytes):
                (scratch / name).write_bytes(content)
            else:
                shutil.copyfile(content, scratch / name)
        _write_shared(scratch, settings)
        make_portable(scratch, inputs.unbroken_length(settings))
        if settings and (scratch / "config.json").exists() and settings.get("model_source") != "paddlenlp":
            _store_the_runs_search(scratch, bool(settings.get("whole_sentences")))
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def merge_adapter(source: SavedModel, backend: Backend, folder: Path) -> None:
    """Write the merged model with its tokenizer, and with the settings that a `Summarizer` reads."""
    if source.adapter is None:
        raise UsageError(f"{source.name_or_path} has no adapter_config.json. Give an adapter's folder.")
    with new_model_folder(folder) as scratch:
        tokenizer = source.load_tokenizer()
        source.load(backend).merge_and_unload().save_pretrained(scratch)
        tokenizer.save_pretrained(str(scratch))
        for path in files.files_in(scratch):
            if isinstance(content := _for_others(path), bytes):
                path.write_bytes(content)
        _write_shared(scratch, source.run_settings)


class Repository:
    """A repository on the hub, created if it is not there."""

    def __init__(self, name: str, token: str | None, private: bool | None) -> None:
        from huggingface_hub import HfApi

        self._hub = HfApi(token=hub.checked_token(token, "hub_token"))
        with explained(f"Could not create {name} on the hub", "Check `hub_model_id`, `hub_token` and the network."):
            self.name = self._hub.create_repo(name, private=private, exist_ok=True).repo_id

    def upload(self, run: Path, message: str) -> str:
        """The run's model, its scores and its card."""
        from huggingface_hub import CommitOperationAdd

        record = contents.record_of(run)
        names = [*_without_a_base(set(record.names(MODEL))), *record.own(record.names(contents.PUBLIC))]
        additions = [CommitOperationAdd(name, _for_others(run / name)) for name in names]
        with explained(f"Could not upload to {self.name}", f"Nothing is lost: the model is in {run}."):
            commit = self._hub.create_commit(self.name, additions, commit_message=message)
        return str(commit.commit_url)


def _model_files(run: Path) -> list[str]:
    """Those that seqport wrote. One that the user has since corrected is still a part of the model."""
    if not run.is_dir():
        raise UsageError(f"{run} is not a folder. Give the output folder of a run.")
    of_a_checkpoint = set(checkpoints.listed_files(run)) - set(checkpoints.OF_THE_TRAINER)
    names = _without_a_base(of_a_checkpoint or set(contents.record_of(run).names(MODEL)))
    if hub.needed_files(names, weights=True) == hub.needed_files(names, weights=False):
        newest = checkpoints.newest_first(run)[:1]
        cure = f"Finish the run, or export {newest[0]}." if newest else "Give the output folder of a run that trained."
        raise UsageError(f"{run} holds no model that seqport wrote. {cure}")
    present = {path.name for path in run.iterdir() if hub.is_model_file(path.name)}
    if others := sorted(set(_without_a_base(present)) - set(names)):
        logger.warning("These stay behind, because seqport did not write them: %s.", ", ".join(others))
    return names


def _without_a_base(names: set[str]) -> list[str]:
    base = contents.whole_model_files(names) if peft_format.CONFIG in names else set()
    return sorted(names - base - {RUN_SETTINGS, contents.CARD})


def _own_card(run: Path) -> list[str]:
    own = contents.record_of(run).own([contents.CARD])
    if not own and (run / contents.CARD).exists():
        logger.warning("%s stays behind, because it is not the card that seqport wrote.", run / contents.CARD)
    return own


def _for_others(path: Path) -> bytes | Path:
    """The file itself, or what is left of it without the paths in it."""
    if path.name == contents.CARD:
        return card.without_private_parts(path.read_text(encoding="utf-8")).encode()
    if not (path.name.endswith("config.json") or path.name == checkpoints.STATE):
        return path
    values = files.read_json(path)
    cleaned = _without_paths(values)
    if path.name == peft_format.CONFIG and (base := folders.local_base(values)):
        folders.remember_base(path.parent, base)
        cleaned["base_model_name_or_path"] = None
        logger.warning("This adapter needs the model in %s. To hand over both, use `seqport merge` instead.", base)
    return path if cleaned == values else files.as_json(cleaned).encode(errors="backslashreplace")


def _without_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Libraries note where they loaded a model or a vocabulary from."""
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not (isinstance(value, str) and (key in _PATH_KEYS or key.endswith("_file")))
    }


def _write_shared(folder: Path, settings: Mapping[str, Any]) -> None:
    if shared := {name: settings[name] for name in _SHARED_SETTINGS if name in settings}:
        files.write_json(folder / RUN_SETTINGS, shared)


def _store_the_runs_search(folder: Path, whole_sentences: bool) -> None:
    """Folders from the first release still hold the base model's."""
    values = files.read_json(folder / "config.json")
    config = SimpleNamespace(**values)
    inputs.store_generation(config, GenerationConfig.of_model(folder, values), whole_sentences)
    files.write_json(folder / "config.json", vars(config))
