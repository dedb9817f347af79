"""A recipe's stages: what each starts from, and which of them have yet to run."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import files
from seqport.data import DataArguments
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.models.vocabulary import extend_vocabulary
from seqport.runs import RunFolder, resuming
from seqport.runs.merging import merge_adapter
from seqport.summarization import parsing
from seqport.summarization.settings import Settings
from seqport.training.arguments import SECRETS, Seq2SeqTrainingArguments

logger = logging.getLogger(__name__)

RECORD = ".stage.json"

_STAGE_KEYS = ("name", "from", "extend_vocabulary")
_VOCABULARY_LIMITS = ("min_count", "max_characters", "max_words")
_OF_THE_FIRST_MODEL = ("model_name_or_path", "model_revision", "config_name", "tokenizer_name")
_CHANGE_NO_RESULT = (
    *("recipe", "output_dir", "overwrite_output_dir", "resume_from_checkpoint", "dry_run", "cache_dir", *SECRETS),
    *("backend", "device", "use_cpu", "static_shapes", "portable_kernels", "local_rank", "log_level", "disable_tqdm"),
    *("score_untuned", "max_untuned_samples", "auto_find_batch_size", "fsdp"),
)


@dataclass(eq=False)
class Stage:
    name: str
    settings: Settings
    source: "Stage | None"  # the stage whose model it starts from
    vocabulary: dict[str, int] | None  # if it extends the vocabulary instead of running the script: the limits
    decisive: dict[str, Any]  # the flags that decide its result

    @property
    def folder(self) -> Path:
        return self.settings.training.output_path

    @property
    def writes_model(self) -> bool:
        return self.settings.training.do_train

    @property
    def is_finished(self) -> bool:
        return (self.folder / RECORD).is_file() and (not self.writes_model or RunFolder(self.folder).is_finished)

    def ancestors(self) -> list["Stage"]:
        return [] if self.source is None else [*self.source.ancestors(), self.source]

    def changes(self) -> list[str]:
        """The settings that are not what they were when it finished."""
        before = files.read_json(self.folder / RECORD)
        return sorted(name for name in {*before, *self.decisive} if before.get(name) != self.decisive.get(name))

    def record(self, folder: RunFolder) -> None:
        folder.write_json(RECORD, self.decisive)


def plan(
    recipe: Mapping[str, Any], flags: Mapping[str, Any], parser: parsing.Parser, extra_flags: Sequence[type]
) -> list[Stage]:
    """Every stage, with its flags checked."""
    entries = recipe["stages"]
    shared = {name: value for name, value in recipe.items() if name != "stages"}
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise UsageError("`stages` must be a list of settings, each beginning like `- name: embeddings`.")
    overall = parsing.overlay(parser.from_mapping(shared), flags)
    root = Seq2SeqTrainingArguments(overall.get("output_dir")).output_path
    stages: dict[str, Stage] = {}
    for number, entry in enumerate(entries, 1):
        name = str(entry.get("name") or f"stage-{number}")
        try:
            _check_entry(name, entry, stages)
            own = {key: value for key, value in entry.items() if key not in _STAGE_KEYS}
            given = parsing.overlay(parser.from_mapping(parsing.overlay(shared, own)), flags)
            given["output_dir"] = str(root / name)
            stages[name] = _stage(name, given, _source(entry, stages), _vocabulary(entry), extra_flags)
        except UsageError as mistake:
            raise UsageError(f"In the stage {name}: {mistake}") from None
    return list(stages.values())


def pending(stages: Sequence[Stage]) -> list[Stage]:
    """Those to run. As in a single run, --overwrite_output_dir repeats a finished recipe and resumes any other."""
    all_finished = all(stage.is_finished for stage in stages)
    due: list[Stage] = []
    for stage in stages:
        overwrite = stage.settings.training.overwrite_output_dir
        changes = ", ".join(stage.changes()) if stage.is_finished else ""
        if not stage.is_finished or stage.source in due or (overwrite and (all_finished or changes)):
            if stage.writes_model and not overwrite:
                _check_unused(stage)
            due.append(stage)
        elif changes:
            notice = f"The stage {stage.name} finished with another {changes}."
            if all_finished:
                raise UsageError(f"{notice} Choose another --output_dir, or pass --overwrite_output_dir.")
            logger.warning("%s It is kept; --overwrite_output_dir would run it again.", notice)
        else:
            logger.info("The stage %s is already finished.", stage.name)
    return due


def check_inputs(stages: Sequence[Stage]) -> None:
    for stage in stages:
        _check_inputs(stage)


def forget(stages: Sequence[Stage]) -> None:
    for stage in stages:
        (stage.folder / RECORD).unlink(missing_ok=True)


def run_vocabulary_stage(stage: Stage) -> None:
    settings = stage.settings
    model = settings.model.saved()
    assert stage.vocabulary is not None
    rows = settings.read(["train"])
    texts = (text for row in rows["train"] for text in (row.text, *row.references))
    options: dict[str, Any] = {**stage.vocabulary, **model.hub_options, "seed": settings.training.seed}
    with files.scratch_folder(stage.folder.parent, stage.name) as scratch:
        source: str | Path = model.name_or_path
        if model.adapter:
            merge_adapter(model, settings.backend, source := scratch / "merged")
        added = extend_vocabulary(source, texts, result := scratch / "extended", **options)
        stage.record(RunFolder(result))
        files.flush_tree(result)
        if stage.folder.exists():
            files.remove_folder(stage.folder)
        result.rename(stage.folder)
    logger.info(
        "The vocabulary grew from %d to %d tokens, and unknown tokens fell from %.1f%% to %.1f%%.",
        *(added.old_size, added.new_size, 100 * added.unknown_share_before, 100 * added.unknown_share_after),
    )


def _stage(
    name: str,
    given: dict[str, Any],
    source: Stage | None,
    vocabulary: dict[str, int] | None,
    extra_flags: Sequence[type],
) -> Stage:
    if source is not None:
        given = {key: value for key, value in given.items() if key not in _OF_THE_FIRST_MODEL}
    elif not given.get("model_name_or_path"):
        raise UsageError("There is no model to start from. Pass --model_name_or_path.")
    if isinstance(resuming.parse_resume(given.get("resume_from_checkpoint")), Path):
        raise UsageError("Stages resume by themselves. Leave --resume_from_checkpoint out.")
    decisive = {key: value for key, value in given.items() if key not in _CHANGE_NO_RESULT}
    if vocabulary is not None:
        if "tokenizer_name" in given or "config_name" in given:
            raise UsageError("The model's own files are extended. Leave --tokenizer_name and --config_name out.")
        given = given | {"do_train": True, "do_eval": False, "do_predict": False}
        data = (field.name for field in dataclasses.fields(DataArguments) if not _is_unread(field.name))
        read = {*_OF_THE_FIRST_MODEL, *data, "seed", "data_seed"}
        decisive = {key: value for key, value in decisive.items() if key in read} | {"extend_vocabulary": vocabulary}
    if source is not None:
        given["model_name_or_path"] = str(source.folder)
        decisive["from"] = source.name
    return Stage(name, Settings(given, extra_flags), source, vocabulary, decisive)


def _is_unread(data_flag: str) -> bool:
    """By a stage that only counts the tokens of the training rows."""
    return bool(re.search("length|prefix|pad_|validation_file|test_file|eval|predict", data_flag))


def _check_inputs(stage: Stage) -> None:
    """Find out now, and not hours later, that a stage's framework or one of its files is missing."""
    args, data = stage.settings.training, stage.settings.data
    evaluates = stage.vocabulary is None and "eval" in stage.settings.splits
    needs = {"train_file": args.do_train, "test_file": args.do_predict}
    needs["validation_file"] = evaluates and data.validation_split is None
    try:
        _ = stage.settings.backend
        for flag in (flag for flag, is_needed in needs.items() if is_needed):
            if not ((paths := getattr(data, flag)) or data.dataset_name):
                raise UsageError(f"There is no data. Pass --{flag}, or --dataset_name.")
            for path in paths or ():
                if Path(path).is_fifo():
                    raise UsageError(f"{path} is a pipe, which only one stage could read. Save it to a file.")
                if not Path(path).resolve().is_relative_to(stage.folder.parent.resolve()):  # a stage may write it
                    find_files(path)
    except UsageError as mistake:
        raise UsageError(f"In the stage {stage.name}: {mistake}") from None


def _check_entry(name: str, entry: Mapping[str, Any], earlier: Mapping[str, Stage]) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("Its name is also its folder's. Use letters, digits, '-' and '_'.")
    if name.casefold() in map(str.casefold, earlier):
        raise UsageError("An earlier stage has this name. Give each its own.")
    if "output_dir" in entry:
        raise UsageError("It writes to a folder of its name inside --output_dir. Set output_dir above `stages`.")
    if entry.get("from") is not None and entry.get("model_name_or_path"):
        raise UsageError("`from` and model_name_or_path both say where it starts. Keep one.")


def _source(entry: Mapping[str, Any], earlier: Mapping[str, Stage]) -> Stage | None:
    with_models = {name: stage for name, stage in earlier.items() if stage.writes_model}
    if entry.get("from") is None:
        return None if entry.get("model_name_or_path") else next(reversed(with_models.values()), None)
    if (name := str(entry["from"])) not in with_models:
        choices = ", ".join(with_models) or "there is none yet"
        raise UsageError(f"`from: {name}` must name an earlier stage that writes a model ({choices}).")
    return with_models[name]


def _vocabulary(entry: Mapping[str, Any]) -> dict[str, int] | None:
    limits = entry.get("extend_vocabulary", False)
    if isinstance(limits, bool):
        return {} if limits else None
    if not isinstance(limits, dict) or not all(
        name in _VOCABULARY_LIMITS and type(value) is int and value >= 0 for name, value in limits.items()
    ):
        raise UsageError(f"extend_vocabulary takes true, or whole numbers for {', '.join(_VOCABULARY_LIMITS)}.")
    return limits


def _check_unused(stage: Stage) -> None:
    if stage.vocabulary is None:
        resume = resuming.parse_resume(stage.settings.training.resume_from_checkpoint)
        RunFolder(stage.folder).check_trainable(None if stage.is_finished else resume, overwrite=False)
    elif stage.folder.exists() and (stage.folder.is_file() or any(stage.folder.iterdir())):
        raise UsageError(f"{stage.folder} is in use. Choose another --output_dir, or pass --overwrite_output_dir.")
