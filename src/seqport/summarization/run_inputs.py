"""The files that a run's flags name: to keep them from being replaced, and to notice when they have changed."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from seqport import files, hub, identity, user_code
from seqport.api import loading
from seqport.api.loading import SavedModel
from seqport.data import cleaning
from seqport.data.examples import image_digest
from seqport.data.formats.pairs import with_their_targets
from seqport.data.hub_datasets import open_dataset
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.generation.flags import given_settings
from seqport.models.config import read_config
from seqport.objectives.rewards import code_digests
from seqport.summarization.settings import Settings

MODEL_FLAGS = ("model_name_or_path", "tokenizer_name", "config_name", "generation_config", "faithfulness_model")
_DATA_FLAGS = {"train_file": "train", "validation_file": "eval", "test_file": "predict"}


def local_files(settings: Settings) -> list[Path]:
    """A run in its model's own folder is meant to replace that model, so those files are left out."""
    found = [path for flag in _DATA_FLAGS for path in _data_files(settings, flag)]
    named = [str(settings.given[flag]) for flag in (*MODEL_FLAGS, "recipe") if settings.given.get(flag)]
    own = os.path.realpath(settings.training.output_path) if settings.is_in_place else None
    return found + loading.local_files(*(name for name in named if os.path.realpath(Path(name).expanduser()) != own))


def digests(settings: Settings, flags: Collection[str]) -> dict[str, str]:
    """Of what each of these flags names. One that cannot be read is left out, for the run itself will say why."""
    found = {}
    for flag, content in _contents(settings):
        if flag in flags and settings.given.get(flag):
            with contextlib.suppress(UsageError, OSError):
                if value := content():
                    found[flag] = identity.digest(value)
    return found


def _contents(settings: Settings) -> Iterator[tuple[str, Callable[[], Any]]]:
    model, given = settings.model, settings.given
    where = model.saved().hub_options
    yield "model_name_or_path", model.saved().digest
    yield "tokenizer_name", lambda: _tokenizer(hub.model_folder(given["tokenizer_name"], weights=False, **where))
    yield "config_name", lambda: read_config(given["config_name"], **where)
    yield "generation_config", lambda: _generation_file(given["generation_config"])
    yield "faithfulness_model", lambda: SavedModel(given["faithfulness_model"], settings.training.hub_options).digest()
    yield "reward", lambda: [given["reward"], code_digests(given["reward"])]
    yield (
        "preprocess",
        lambda: [given["preprocess"].partition(":")[2], user_code.digests(given["preprocess"], cleaning.ROLE)],
    )
    yield "dataset_name", lambda: _dataset(settings)
    for flag in _DATA_FLAGS:
        yield flag, lambda flag=flag: _data(settings, flag)  # type: ignore[misc]


def _data_files(settings: Settings, flag: str) -> list[Path]:
    found: list[Path] = []
    for pattern in getattr(settings.data, flag) or ():
        with contextlib.suppress(UsageError):
            found += with_their_targets([path for path, _ in find_files(pattern) if path.is_file()])
    return found


def _data(settings: Settings, flag: str) -> list[Any]:
    split, paths = _DATA_FLAGS[flag], getattr(settings.data, flag)
    sheets = [sheet for _, sheet in find_files(paths)]
    found: list[Any] = [sheets, *map(identity.of_file, _data_files(settings, flag))]
    if settings.data.image_column and split in settings.splits:
        found.append(identity.of_each(image_digest(row.images) for row in settings.read([split], settings.data)[split]))
    return found


def _dataset(settings: Settings) -> Any:
    data, model = settings.data, settings.model
    if (folder := Path(str(data.dataset_name))).is_dir():
        # The library leaves files named cache-* beside a saved data set as it is used.
        own = (path for path in files.files_in(folder) if not path.name.startswith((".", "cache-")))
        outputs = settings.training.output_path.resolve().parent
        is_output = outputs.is_relative_to(folder.resolve()) and outputs != folder.resolve()
        return [identity.of_file(path) for path in own if not (is_output and path.resolve().is_relative_to(outputs))]
    splits = open_dataset(str(data.dataset_name), data.dataset_config_name, model.cache_dir, model.token)
    return {name: rows._fingerprint for name, rows in splits.items()}  # It follows from the hub's commit.


def _tokenizer(folder: Path) -> dict[str, str]:
    names = hub.needed_files([path.name for path in folder.iterdir()], weights=False)
    return {name: identity.of_file(folder / name) for name in names}


def _generation_file(given: Any) -> dict[str, Any] | None:
    is_named = isinstance(given, str) and not given.lstrip().startswith("{")
    return given_settings(given) if is_named else None
