"""The files that a script's run reads and writes: that it may, and which earlier results they make stale."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from seqport import files, hub, identity, remote, user_code
from seqport.api import loading
from seqport.api.loading import SavedModel
from seqport.data import cleaning
from seqport.data.examples import image_digest
from seqport.data.formats.pairs import with_their_targets
from seqport.data.sources import find_files
from seqport.data.splits import open_dataset
from seqport.errors import UsageError
from seqport.faithfulness import BY_LANGUAGE
from seqport.generation.flags import GenerationArguments, LengthArguments, given_settings
from seqport.labelling import LabelFile
from seqport.models.config import read_config
from seqport.objectives.rewards import code_digests
from seqport.record import MODEL
from seqport.runs import RunFolder, checkpoints, contents
from seqport.runs.contents import EVALUATED, PRIVATE, PUBLIC, RUN_SETTINGS
from seqport.runs.folder import parse_resume
from seqport.summarization.settings import Settings
from seqport.summarization.teaching import labels_path

MODEL_FLAGS = (
    "model_name_or_path",
    "tokenizer_name",
    "config_name",
    "generation_config",
    "faithfulness_model",
    "label_with",
)
_DATA_FLAGS = {"train_file": "train", "validation_file": "eval", "test_file": "predict"}
_FLAGS_WITH_CONTENT = (*MODEL_FLAGS, "reward", "preprocess", "dataset_name", *_DATA_FLAGS)


def local_files(settings: Settings) -> list[Path]:
    """A run in its model's own folder is meant to replace that model, so those files are left out."""
    found = [path for flag in _DATA_FLAGS for path in _data_files(settings, flag)]
    named = [str(settings.given[flag]) for flag in (*MODEL_FLAGS, "recipe") if settings.given.get(flag)]
    own = os.path.realpath(settings.training.output_path) if settings.is_in_place else None
    return found + loading.local_files(*(name for name in named if os.path.realpath(Path(name).expanduser()) != own))


def digests(settings: Settings, flags: Collection[str]) -> dict[str, str]:
    """A digest of what each flag names. One that cannot be read is left out, for the run itself will say why."""
    found = {}
    for flag in _FLAGS_WITH_CONTENT:
        if flag in flags and settings.given.get(flag):
            with contextlib.suppress(UsageError, OSError):
                if content := _content(settings, flag):
                    found[flag] = identity.digest(content)
    return found


def _content(settings: Settings, flag: str) -> Any:
    named, saved = settings.given[flag], settings.model.saved()
    match flag:
        case "model_name_or_path":
            return saved.digest()
        case "tokenizer_name":
            return _tokenizer(hub.model_folder(named, weights=False, **saved.hub_options))
        case "config_name":
            return read_config(named, **saved.hub_options)
        case "generation_config":
            names_a_file = isinstance(named, str) and not named.lstrip().startswith("{")
            return given_settings(named) if names_a_file else None
        case "faithfulness_model":
            return _model_digest(named, settings)
        case "label_with":
            return [_model_digest(named, settings), LabelFile(labels_path(settings)).corrections()]
        case "reward":
            return [named, code_digests(named)]
        case "preprocess":
            return [named.partition(":")[2], user_code.digests(named, cleaning.ROLE)]
        case "dataset_name":
            return _dataset(settings)
    return _data(settings, flag)


def _model_digest(name: str, settings: Settings) -> str:
    if remote.is_remote(name):
        return identity.digest([remote.address(), name])
    return name if name == BY_LANGUAGE else SavedModel(name, settings.training.hub_options).digest()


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


# With the model's files, these flags decide what an evaluation writes and how it is scored.
_DECISIVE = ["source_prefix", "source_template", "system_prompt", "max_source_length", "max_target_length"]
_DECISIVE += ["val_max_target_length", "long_documents", "window_length", "whole_sentences", "lang", "forced_bos_token"]
_DECISIVE += ["num_beams", "generation_num_beams", "generation_max_length", "generation_config", "seed", "bf16", "fp16"]
_DECISIVE += ["rouge_chinese_tokens", "image_options", "preprocess", "label_instruction"]
_DECISIVE += [*vars(GenerationArguments()), *vars(LengthArguments())]
_OF_ALL_SPLITS = (contents.REPORT, contents.COMPARISON, contents.ALL_RESULTS, contents.CARD)


def check(settings: Settings, folder: RunFolder) -> None:
    """Check that the run may write all its files. The first rank calls this before any work."""
    args = settings.training
    folder.check_writable(_names(settings))
    if args.do_train or args.push_to_hub:
        folder.check_model_writable()
    if args.do_train:
        folder.check_not_inputs(folder.record.names(PUBLIC, PRIVATE, contents.WORK))
        folder.check_trainable(parse_resume(args.resume_from_checkpoint), args.overwrite_output_dir)
    else:
        folder.check_not_inputs(_outdated(settings, folder))


def make_way_for_evaluation(settings: Settings, folder: RunFolder) -> None:
    """Remove outdated results. The first rank calls this once there are new ones, so a failed run loses none."""
    in_use = [contents.PREDICTING.format(split) for split in _scored_splits(settings)]
    outdated = [name for name in _outdated(settings, folder) if name not in in_use]
    folder.remove(outdated, with_checkpoints=_holds_another_run(settings, folder))
    if not settings.is_in_place:
        folder.write_json(EVALUATED, _made_from(settings))
    elif _has_other_weights(settings, folder):
        folder.write_json(EVALUATED, digests(settings, ["model_name_or_path"]))


def _names(settings: Settings) -> list[str]:
    args = settings.training
    names = [RUN_SETTINGS, contents.WARNINGS, contents.REPORT, contents.ALL_RESULTS]
    names += [contents.CARD] * (args.do_train or args.push_to_hub)
    names += ["train_results.json"] if args.do_train else [EVALUATED]
    names += [contents.CANDIDATES] * (args.do_train and args.objective == "brio")
    names += [contents.OF_THE_TEACHER] * bool(args.do_eval and settings.teacher.label_with)
    for split in _scored_splits(settings):
        names += [f"{split}_results.json", contents.PREDICTING.format(split)]
        if args.predict_with_generate:
            names += [*contents.summary_files(split), contents.sources_file(split)]
            names += [f"untuned_{contents.predictions_file(split)}"] * (args.do_train and settings.script.score_untuned)
    return names


def _scored_splits(settings: Settings) -> list[str]:
    return ["eval"] * settings.training.do_eval + ["predict"] * settings.training.do_predict


def _holds_another_run(settings: Settings, folder: RunFolder) -> bool:
    has_trained = checkpoints.STATE in folder.record.names() and folder.is_finished
    return not settings.is_in_place and bool(has_trained or folder.record.names(MODEL))


def _outdated(settings: Settings, folder: RunFolder) -> list[str]:
    """What an evaluation removes. Other splits' results stay beside its own only if they are of the same model."""
    record, overwrite = folder.record, settings.training.overwrite_output_dir
    results = record.names(PUBLIC, PRIVATE)
    redone = {name for x in _scored_splits(settings) for name in (f"{x}_results.json", *contents.summary_files(x))}
    redone |= set(map(contents.sources_file, _scored_splits(settings)))
    redone |= {contents.OF_THE_TEACHER} if settings.training.do_eval else set()
    if settings.is_in_place:
        scored = [name for name in results if name.startswith(("eval_", "predict", "generated_", "untuned_"))]
        stale = [name for name in scored if name not in redone] if _has_other_weights(settings, folder) else []
        if stale and not overwrite:
            raise _passing_for_this_runs(folder, stale[0])
        return [name for name in results if name in (*redone, *stale, *[contents.ALL_RESULTS] * bool(stale))]
    record.check(_weights_in(folder), "leave another model's settings and results beside")
    if _holds_another_run(settings, folder):
        if not overwrite:
            raise UsageError(
                f"{folder.path} holds another model and its results. "
                "Choose another --output_dir, or pass --overwrite_output_dir to delete them."
            )
        return record.names()
    if overwrite or not (kept := [name for name in results if name not in (*redone, *_OF_ALL_SPLITS)]):
        return results + [name for name in record.names() if name in (RUN_SETTINGS, contents.WARNINGS)]
    if not _is_the_same(settings, folder):
        raise _passing_for_this_runs(folder, kept[0])
    return [name for name in results if name in redone]


def _passing_for_this_runs(folder: RunFolder, name: str) -> UsageError:
    return UsageError(
        f"{folder.path / name} was made by another model or with other settings, and would pass for this run's. "
        "Choose another --output_dir, or pass --overwrite_output_dir to delete the earlier results."
    )


def _weights_in(folder: RunFolder) -> set[str]:
    return hub.weight_files([path.name for path in folder.path.glob("*")])


def _has_other_weights(settings: Settings, folder: RunFolder) -> bool:
    """Whether the model was replaced since the results beside it were made."""
    if before := folder.read_json(EVALUATED):
        return before != digests(settings, ["model_name_or_path"])
    return bool(folder.record.strangers(_weights_in(folder).intersection(folder.record.names(MODEL))))


def _is_the_same(settings: Settings, folder: RunFolder) -> bool:
    if before := folder.read_json(EVALUATED):
        return before == _made_from(settings)
    # Earlier releases recorded only the model's name.
    return folder.read_json(RUN_SETTINGS).get("model_name_or_path") == settings.model.model_name_or_path


def _made_from(settings: Settings) -> dict[str, str]:
    flags = {name: settings.given[name] for name in _DECISIVE if name in settings.given}
    return {"settings": identity.digest(flags)} | digests(settings, MODEL_FLAGS)
