"""From a run's folder to one that can be handed over."""

import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

from seqport import files, hub
from seqport.adapters import peft_format
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.inference import inputs
from seqport.inference.loading import RUN_SETTINGS
from seqport.runs import checkpoints
from seqport.runs.folder import RunFolder
from seqport.tokenization.saving import make_portable

logger = logging.getLogger(__name__)

# What using the model reads. The other settings name the user's files.
_SHARED_SETTINGS = ["model_source", "source_prefix", "whole_sentences", "long_documents", "window_length"]
_SHARED_SETTINGS += ["max_source_length", "max_target_length", "val_max_target_length"]


def export(run: Path, folder: Path) -> list[Path]:
    """Only files that are known to belong to a model are copied, so nothing else in the run's folder can leak."""
    names = _model_files(run)
    files.check_unused(folder)
    if not RunFolder(run).is_finished:
        logger.warning("The run in %s is unfinished. This is the model that was last saved there.", run)
    owner = run.parent if (run / checkpoints.MANIFEST).exists() else run
    settings = files.read_json(owner / RUN_SETTINGS, missing_ok=True)
    with files.staged(folder, "the model") as scratch:
        for name in names:
            shutil.copyfile(run / name, scratch / name)
        if shared := {name: settings[name] for name in _SHARED_SETTINGS if name in settings}:
            files.write_json(scratch / RUN_SETTINGS, shared)
        make_portable(scratch, inputs.unbroken_length(settings))
        if settings and (scratch / "config.json").exists() and settings.get("model_source") != "paddlenlp":
            _store_the_runs_search(scratch, bool(settings.get("whole_sentences")))
    base = files.read_json(run / peft_format.CONFIG, missing_ok=True).get("base_model_name_or_path")
    if base and Path(base).exists():
        logger.warning("This adapter needs the model in %s. To hand over both, use `seqport merge` instead.", base)
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _model_files(run: Path) -> list[str]:
    if not run.is_dir():
        raise UsageError(f"{run} is not a folder. Give the output folder of a run.")
    present = {path.name for path in run.iterdir() if path.is_file()}
    names = hub.needed_files(present, weights=True)
    if names == hub.needed_files(present, weights=False):
        newest = checkpoints.newest_first(run)[:1]
        cure = f"Finish the run, or export {newest[0]}." if newest else "Give the output folder of a run that trained."
        raise UsageError(f"{run} holds no model. {cure}")
    return [*names, *present & {"README.md"}]


def _store_the_runs_search(folder: Path, whole_sentences: bool) -> None:
    """Folders from the first release still hold the base model's."""
    values = files.read_json(folder / "config.json")
    config = SimpleNamespace(**values)
    inputs.store_generation(config, GenerationConfig.of_model(folder, values), whole_sentences)
    files.write_json(folder / "config.json", vars(config))
