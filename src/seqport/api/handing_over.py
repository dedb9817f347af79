"""A model for other people: exported, merged or pushed, with no name of the user's files in it."""

import dataclasses
import filecmp
import importlib.util
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqport import ctranslate, files, hub, redaction
from seqport.adapters import folders, peft_format
from seqport.api import card
from seqport.api.loading import SavedModel, run_folder_of
from seqport.backends import Backend, get_backend
from seqport.errors import UsageError, explained
from seqport.generation import GenerationConfig
from seqport.generation.config import FILE, in_effect, settings_of
from seqport.inference.task import Task, with_run_settings
from seqport.models.config import for_both_versions
from seqport.models.families import FAMILIES
from seqport.models.protocol import as_model
from seqport.record import MODEL, new_model_folder
from seqport.runs import checkpoints, contents
from seqport.runs.contents import RUN_SETTINGS
from seqport.runs.folder import RunFolder
from seqport.tokenization import Tokenizer
from seqport.tokenization.saving import make_portable

logger = logging.getLogger(__name__)

_PATH_KEYS = ("_name_or_path", "name_or_path", "best_model_checkpoint", "cache_dir", *redaction.SECRETS)


def export(run: Path, folder: Path) -> list[Path]:
    names = _model_files(run)
    if not RunFolder(run).is_finished:
        logger.warning("The run in %s is unfinished. This is the model that was last saved there.", run)
    is_checkpoint = (run / checkpoints.MANIFEST).exists()
    settings = RunFolder(run_folder_of(run)).read_json(RUN_SETTINGS)
    with new_model_folder(folder) as scratch:
        for name in [*names, *_own_card(run)]:
            (scratch / name).parent.mkdir(exist_ok=True)
            if isinstance(content := _for_others(run / name), bytes):
                (scratch / name).write_bytes(content)
            else:
                shutil.copyfile(content, scratch / name)
        _bring_up_to_date(scratch, settings, is_checkpoint)
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def merge_adapter(source: SavedModel, backend: Backend, folder: Path) -> None:
    """Write the merged model with its tokenizer and its task."""
    if source.adapter is None:
        raise UsageError(f"{source.name_or_path} has no adapter_config.json. Give an adapter's folder.")
    with new_model_folder(folder) as scratch:
        tokenizer = source.load_tokenizer()
        model = source.load(backend).merge_and_unload()
        _save_with(Task.of(as_model(model), tokenizer, {}), model, tokenizer, scratch)


def export_to_ctranslate2(source: SavedModel, folder: Path, quantization: str, search: Mapping[str, Any]) -> None:
    """With its adapter merged, and with these generation settings over its own."""
    from seqport.ctranslate.converting import convert

    ctranslate.library()
    if (kind := source.config.get("model_type")) not in FAMILIES:
        raise UsageError(f"A {kind} model cannot be exported to CTranslate2. These can: {', '.join(FAMILIES)}.")
    source.check_supported()
    if Task.resolve(source.config, can_grow=True).window_length:
        raise UsageError(
            "This model reads long documents in windows, which CTranslate2 cannot. Use the original model."
        )
    if importlib.util.find_spec("torch") is None:
        raise UsageError('CTranslate2 converts with torch, though it runs without. Install it: pip install ".[torch]"')
    with new_model_folder(folder) as scratch:
        tokenizer = source.load_tokenizer()
        model = source.load(get_backend("torch", "cpu"))
        model = model.merge_and_unload() if source.adapter else model
        target = ctranslate.model_class(source.config)
        as_exported = dataclasses.replace(
            as_model(model), library=target.library, lacking_settings=target.lacking_settings
        )
        task = dataclasses.replace(Task.of(as_exported, tokenizer, search), model_source="builtin")
        task.generation_config.validate()
        _save_with(task, model, tokenizer, scratch)
        convert(model, tokenizer, scratch, quantization)


def _save_with(task: Task, model: Any, tokenizer: Tokenizer, folder: Path) -> None:
    task.store_in(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(str(folder))
    for path in files.files_in(folder):
        if isinstance(content := _for_others(path), bytes):
            path.write_bytes(content)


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
    if not hub.weight_files(names):
        newest = checkpoints.newest_first(run)[:1]
        cure = f"Finish the run, or export {newest[0]}." if newest else "Give the output folder of a run that trained."
        raise UsageError(f"{run} holds no model that seqport wrote. {cure}")
    present = {path.name for path in run.iterdir() if hub.is_model_file(path.name)}
    others = sorted(set(_without_a_base(present)) - set(names))
    # Many programs save the tokenizer themselves. Its files are then the same as those in the run's checkpoint.
    for checkpoint in checkpoints.newest_first(run)[:1]:
        listed = (name for name in others if name in checkpoints.listed_files(checkpoint))
        names += [name for name in listed if filecmp.cmp(run / name, checkpoint / name, shallow=False)]
    if "tokenizer_config.json" in (others := [name for name in others if name not in names]):
        raise UsageError(
            f"seqport did not write the tokenizer in {run}, and the model is of no use without it. "
            "Give the trainer the tokenizer as `processing_class`, and save both with `trainer.save_model()`."
        )
    if others:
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
    """The file itself, or what it becomes without the paths in it, and for either version of transformers."""
    if path.name == contents.CARD:
        return card.without_private_parts(path.read_text(encoding="utf-8")).encode()
    if not (path.name.endswith("config.json") or path.name in (checkpoints.STATE, peft_format.EXTRAS)):
        return path
    values = files.read_json(path)
    cleaned = _without_paths(in_effect(values) if path.name == FILE else for_both_versions(values))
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


def _bring_up_to_date(folder: Path, run: Mapping[str, Any], is_a_checkpoint: bool) -> None:
    """Earlier releases kept a part of the task in run_settings.json, and the first left the base model's search."""
    is_an_adapter = (folder / peft_format.CONFIG).exists()
    stored = files.read_json(path := folder / (peft_format.EXTRAS if is_an_adapter else "config.json"), missing_ok=True)
    config = stored.setdefault("config", {}) if is_an_adapter else stored
    if not (changes := with_run_settings(config, run, is_a_checkpoint)):
        return make_portable(folder)
    task = Task.resolve(config | changes, can_grow=True)
    if not is_an_adapter and task.model_source != "paddlenlp":
        task = dataclasses.replace(task, search=settings_of(GenerationConfig.of_model(folder, config)))
    config |= task.config_changes(config)
    files.write_json(path, stored)
    make_portable(folder, task.unbroken_length)
