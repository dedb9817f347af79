"""A run's teacher: made from the flags, asked for labels, and accounted for in the results."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from seqport import console, hub, identity, remote
from seqport.answers import KeptAnswers
from seqport.api.loading import SavedModel
from seqport.api.summarizer import Summarizer
from seqport.data import Example, legibility
from seqport.data.cleaning import NO_CLEANING
from seqport.inference import Task, Writer
from seqport.inference.prompts import with_limit
from seqport.inference.text_writer import TextWriter
from seqport.labelling import LabelFile, Labeller, LocalTeacher, RemoteTeacher, Teacher
from seqport.metrics.base import Judge, Prediction
from seqport.metrics.length import Limit
from seqport.models.families import is_decoder_only
from seqport.runs import checkpoints
from seqport.summarization.settings import Settings
from seqport.tokenization import Tokenizer


class Teaching:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._figures: dict[str, dict[str, Any]] = {}  # by split
        self.predictions: Sequence[Prediction] = ()  # the teacher's own summaries of the validation rows

    def labelled(
        self, splits: dict[str, Sequence[Example]], limit: Limit, student: Tokenizer
    ) -> dict[str, Sequence[Example]]:
        """The splits with the labels that they lacked. A dry run only says what those would cost."""
        labeller = _labeller(self._settings, limit)
        wanted = {split: rows for split, rows in splits.items() if split != "predict"}
        for rows in wanted.values():  # Nothing is paid for on behalf of a student that cannot read it.
            legibility.check(rows, student)
        if self._settings.script.dry_run:
            console.say(labeller.plan(wanted))
            if remote.is_remote(judge := self._settings.training.faithfulness_model):
                console.say(f"The judge {judge} at {remote.address()} would be sent them too.")
            console.say("")
            return splits
        for split, rows in wanted.items():
            splits[split], account = labeller.labelled(split, rows)
            self._figures[split] = account.as_metrics(labeller.teacher)
            if split == "eval":
                self.predictions = account.predictions
        return splits

    def metrics(self, split: str, student: SavedModel) -> dict[str, Any]:
        """Empty without a teacher. The validation results also get the student's size, to set beside the teacher's."""
        figures = self._figures.get(split, {})
        if figures and split == "eval":
            figures = figures | {"megabytes": _megabytes(student)}
        return {f"{split}_{name}": value for name, value in figures.items()}


def labels_path(settings: Settings) -> Path:
    return Path(settings.teacher.labels_file or settings.training.output_path / "labels.jsonl").expanduser()


def _labeller(settings: Settings, limit: Limit) -> Labeller:
    args, ranks = settings.training, settings.backend.ranks
    kept = KeptAnswers(settings.model.cache_dir)
    with ranks.together():
        labels = LabelFile(labels_path(settings))
    retries = args.overwrite_output_dir or not checkpoints.newest_first(args.output_path)
    return Labeller(_teacher(settings, limit, kept), labels, ranks, kept, _judge(settings), retries)


def _megabytes(saved: SavedModel) -> float:
    """The size of a model's weights or, for an adapter, of its base's."""
    adapter = saved.adapter
    name, where = (adapter.base, adapter.base_options) if adapter else (saved.name_or_path, saved.hub_options)
    folder = hub.model_folder(name, **where)
    names = hub.weight_files([path.name for path in folder.glob("*")])
    return round(sum((folder / name).stat().st_size for name in names) / 1e6, 1)


def _teacher(settings: Settings, limit: Limit, kept: KeptAnswers) -> Teacher:
    name, instruction = str(settings.teacher.label_with), settings.teacher.label_instruction
    if remote.is_remote(name):
        model = remote.RemoteModel(name, settings.model.cache_dir, settings.teacher.label_requests)
        return RemoteTeacher(TextWriter(model, Task(source_prefix=instruction or "").within(limit)))
    where = settings.training.hub_options
    saved = SavedModel(name, where)
    if instruction:
        is_chat = is_decoder_only(saved.config)
        instruction = f"{with_limit(instruction, limit)}\n\n" if is_chat else f"{instruction.rstrip()} "
    way = "windows" if Task.resolve(saved.config, can_grow=True).window_length else "parts"

    def load() -> Writer:
        # The rows come with the run's own cleaning and template.
        options: dict[str, Any] = {"preprocess": NO_CLEANING, "source_template": "", "source_prefix": instruction}
        options |= {"long_documents": way, "batch_size": settings.training.per_device_eval_batch_size}
        options["backend"] = "auto" if saved.is_exported else settings.backend
        writer = Summarizer(name, **options, **where).writer().within(limit)
        assert isinstance(writer, Writer)
        return writer

    digest = identity.digest([saved.digest(), instruction, vars(limit)])
    return LocalTeacher(hub.shown_name(name), _megabytes(saved), digest, load, kept)


def _judge(settings: Settings) -> Callable[[], Judge] | None:
    args = settings.training
    return functools.cache(lambda: args.load_judge(settings.backend)) if args.faithfulness_model else None
