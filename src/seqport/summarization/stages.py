"""A recipe's stages: what each starts from, and which of them have yet to run."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqport import files, hub, identity
from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.api.handing_over import merge_adapter
from seqport.backends.ranks import Ranks
from seqport.data.sources import find_files
from seqport.errors import UsageError
from seqport.record import MODEL
from seqport.redaction import SECRETS
from seqport.runs import RunFolder, contents
from seqport.runs.contents import RUN_SETTINGS, STAGE
from seqport.runs.folder import parse_resume
from seqport.summarization import parsing, run_files
from seqport.summarization.settings import ReadingArguments, Settings
from seqport.vocabulary import extend_vocabulary

logger = logging.getLogger(__name__)

_MADE_FROM = "made_from"  # In a stage's record: digests of what its flags name, and of the script.
_SCRIPT = "script"
_STAGE_KEYS = ("name", "from", "extend_vocabulary")
_VOCABULARY_LIMITS = ("min_count", "max_characters", "max_words")
_OF_THE_FIRST_MODEL = ("model_name_or_path", "model_revision", "config_name", "tokenizer_name")
_CHANGE_NO_RESULT = (
    *("recipe", "output_dir", "overwrite_output_dir", "resume_from_checkpoint", "dry_run", "cache_dir", *SECRETS),
    *("backend", "device", "use_cpu", "static_shapes", "portable_kernels", "local_rank", "log_level", "disable_tqdm"),
    *("score_untuned", "max_untuned_samples", "report_language", "auto_find_batch_size", "fsdp", "capture"),
)


@dataclass(eq=False)
class Stage:
    name: str
    settings: Settings
    source: "Stage | None"  # the stage whose model it starts from
    vocabulary: dict[str, int] | None  # A stage that extends the vocabulary has its limits here.
    decisive: dict[str, Any]  # the flags that decide its result
    made_from: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.settings.training.output_path

    @property
    def writes_model(self) -> bool:
        return self.settings.training.do_train

    @property
    def is_finished(self) -> bool:
        folder = RunFolder(self.folder)
        return STAGE in folder.record.names() and (folder.is_finished or not self.writes_model)

    def ancestors(self) -> list["Stage"]:
        return [] if self.source is None else [*self.source.ancestors(), self.source]

    def note_inputs(self, script: str) -> None:
        """Take the digests of its inputs before it runs, so that an edit while it runs is noticed too."""
        flags = {*self.decisive, "model_name_or_path"}
        of_the_script = {_SCRIPT: script} if self.vocabulary is None else {}
        self.made_from = run_files.digests(self.settings, flags) | of_the_script

    def changes(self, script: str) -> tuple[list[str], list[str]]:
        """The flags whose files are not what they were when it finished, and the other settings that are not."""
        before = files.read_json(self.folder / STAGE)
        digests = before.pop(_MADE_FROM, {})  # Earlier releases recorded none.
        if digests:
            self.note_inputs(script)
        contents = identity.changes(digests, self.made_from)
        by_name = {*before, *self.decisive} - (digests.keys() & self.made_from.keys())
        settings = sorted(name for name in by_name if before.get(name) != self.decisive.get(name))
        return [name for name in contents if name != _SCRIPT], settings + [_SCRIPT] * (_SCRIPT in contents)

    def record(self, folder: RunFolder) -> None:
        folder.write_json(STAGE, self.decisive | {_MADE_FROM: self.made_from})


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


def pending(stages: Sequence[Stage], script: str, are_ranked: bool) -> list[Stage]:
    """The stages to run. As in a single run, --overwrite_output_dir repeats a finished recipe and resumes any other.

    To get a later stage through, a user may change a setting that all share, such as the batch size. The finished
    stages are then kept, unless they `are_ranked` against the later ones.
    """
    all_finished = all(stage.is_finished for stage in stages)
    due: list[Stage] = []
    for stage in stages:
        overwrite = stage.settings.training.overwrite_output_dir
        is_due = not stage.is_finished or stage.source in due or (overwrite and all_finished)
        contents, settings = ([], []) if is_due else stage.changes(script)
        if is_due or (overwrite and (contents or settings)):
            due.append(stage)
            if stage.writes_model and not overwrite:
                resume = parse_resume(stage.settings.training.resume_from_checkpoint)
                folder = RunFolder(stage.folder)
                folder.check_model_writable()
                folder.check_trainable(None if stage.is_finished else resume, overwrite=False)
        elif contents or settings:
            changes = [f"other contents of its {', '.join(contents)}"] if contents else []
            changes += [f"another {', '.join(settings)}"] if settings else []
            notice = f"The {'run' if are_ranked else 'stage'} {stage.name} finished with {' and '.join(changes)}."
            if all_finished or contents or are_ranked:
                raise UsageError(f"{notice} Restore that, choose another --output_dir, or pass --overwrite_output_dir.")
            logger.warning("%s It is kept; --overwrite_output_dir would run it again.", notice)
        else:
            logger.info("The stage %s is already finished.", stage.name)
    return due


def check_folders(stages: Sequence[Stage]) -> None:
    """A stage may read what an earlier one writes, but must not replace what an earlier one has read."""
    read: list[Path] = []
    for stage in stages:
        read += run_files.local_files(stage.settings)
        folder = RunFolder(stage.folder, inputs=read)
        folder.check_writable([STAGE])
        if stage.vocabulary is None:
            run_files.check(stage.settings, folder)
        else:
            folder.check_not_inputs(folder.record.names())
            folder.check_model_writable()


def check_unchanged(ranked: Sequence[Stage], script: str) -> None:
    """A file that was edited while a sweep ran would make its runs' scores incomparable."""
    for stage in ranked:
        if flags := stage.changes(script)[0]:
            raise UsageError(
                f"The content of --{flags[0]} has changed since {stage.name} began, so the runs are not ranked. "
                "Pass --overwrite_output_dir to run again those that read the earlier content."
            )


def forget(stages: Sequence[Stage]) -> None:
    for stage in stages:
        RunFolder(stage.folder).record.remove([STAGE] if (stage.folder / STAGE).exists() else [])


def run_vocabulary_stage(stage: Stage) -> None:
    settings = stage.settings
    model = settings.model.saved()
    assert stage.vocabulary is not None
    rows = settings.read(["train"], settings.data)
    texts = (text for row in rows["train"] for text in (row.text, *row.references))
    options: dict[str, Any] = {**stage.vocabulary, **model.hub_options, "seed": settings.training.seed}
    with files.scratch_folder(stage.folder.parent, stage.name) as scratch:
        source: str | Path = model.name_or_path
        if model.adapter:
            merge_adapter(model, settings.backend, source := scratch / "merged")
        added = extend_vocabulary(source, texts, result := scratch / "extended", **options)
        with (folder := RunFolder(stage.folder, inputs=run_files.local_files(settings))).running():
            folder.start_training(None, None, model.name_or_path, last_step=0)
            folder.save_model(lambda target: [path.rename(target / path.name) for path in result.glob("[!.]*")])
            stage.record(folder)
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
    if isinstance(parse_resume(given.get("resume_from_checkpoint")), Path):
        raise UsageError("Stages resume by themselves. Leave --resume_from_checkpoint out.")
    decisive = {key: value for key, value in given.items() if key not in _CHANGE_NO_RESULT}
    if vocabulary is not None:
        if "tokenizer_name" in given or "config_name" in given:
            raise UsageError("The model's own files are extended. Leave --tokenizer_name and --config_name out.")
        given = given | {"do_train": True, "do_eval": False, "do_predict": False}
        data = (field.name for field in dataclasses.fields(ReadingArguments) if not _is_unread(field.name))
        read = {*_OF_THE_FIRST_MODEL, *data, "seed", "data_seed", "preprocess"}
        decisive = {key: value for key, value in decisive.items() if key in read} | {"extend_vocabulary": vocabulary}
    if source is not None:
        given["model_name_or_path"] = str(source.folder)
        decisive["from"] = source.name
    return Stage(name, Settings(given, extra_flags), source, vocabulary, decisive)


def _is_unread(data_flag: str) -> bool:
    """Whether a stage that only counts the tokens of the training rows has no use for this flag."""
    return bool(re.search("length|prefix|pad_|validation_file|test_file|eval|predict", data_flag))


def check_inputs(stage: Stage) -> None:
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
        raise UsageError("A stage's name is also the name of its folder. Use letters, digits, '-' and '_'.")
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


# Giving every machine an earlier stage's model, which only the first one has on its disk

_PIECE = 2**24  # bytes
_TAKEN = "Another rank is writing the model."


def mirror_model(folder: Path, ranks: Ranks) -> None:
    """Nothing is sent where the folder is shared. Elsewhere, one rank of each machine writes."""
    if ranks.size == 1:
        return
    listing = ranks.ask_first(_listing, folder)
    own = listing if ranks.is_first else _listing(folder)
    if not ranks.total([own != listing])[0]:
        return
    record = contents.record_of(folder)
    with contextlib.ExitStack() as stack:
        scratch = None
        with ranks.together():
            if own != listing and _has_locked(folder, stack):
                record.check([*own, *listing])
                record.remove(own.keys() - listing.keys())
                scratch = stack.enter_context(record.placing(MODEL, "the model"))
        with ranks.together():
            for name, (size, _) in listing.items():
                _send(folder / name, size, scratch and scratch / name, ranks)
            stack.close()


def _has_locked(folder: Path, stack: contextlib.ExitStack) -> bool:
    """False if another rank of this machine was quicker."""
    try:
        stack.enter_context(files.locked(folder / files.LOCK, if_taken=_TAKEN))
    except UsageError as error:
        if str(error) != _TAKEN:
            raise
        return False
    return True


def _listing(folder: Path) -> dict[str, list[Any]]:
    paths = [*hub.model_files(folder), *folder.glob(RUN_SETTINGS)]
    return {path.name: [path.stat().st_size, identity.of_file(path)] for path in paths}


def _send(source: Path, size: int, target: Path | None, ranks: Ranks) -> None:
    with contextlib.ExitStack() as stack:
        read = stack.enter_context(source.open("rb")).read if ranks.is_first else lambda size: b""
        write = stack.enter_context(target.open("wb")).write if target else len
        for _ in range(0, size, _PIECE):
            write(ranks.first_bytes(read(_PIECE)))
