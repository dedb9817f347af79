"""A run's teacher, from its flags."""

import functools
from collections.abc import Callable
from pathlib import Path

from seqport import hub, identity
from seqport.answers import KeptAnswers
from seqport.api.loading import SavedModel
from seqport.api.summarizer import Summarizer
from seqport.data.cleaning import NO_CLEANING
from seqport.inference import Task, Writer
from seqport.inference.prompts import with_limit
from seqport.inference.text_writer import TextWriter
from seqport.labelling import file
from seqport.labelling.stage import Labeller
from seqport.labelling.teachers import LocalTeacher, RemoteTeacher, Teacher
from seqport.metrics.base import Judge
from seqport.metrics.length import Limit
from seqport.models.families import is_decoder_only
from seqport.remote import RemoteModel, is_remote
from seqport.runs import checkpoints
from seqport.summarization.settings import Settings


def labels_path(settings: Settings) -> Path:
    return Path(settings.teacher.labels_file or settings.training.output_path / file.NAME).expanduser()


def labeller_of(settings: Settings, limit: Limit) -> Labeller:
    args, ranks = settings.training, settings.backend.ranks
    kept = KeptAnswers(settings.model.cache_dir)
    with ranks.together():
        labels = file.LabelFile(labels_path(settings))
    retries = args.overwrite_output_dir or not checkpoints.newest_first(args.output_path)
    return Labeller(_teacher(settings, limit, kept), labels, ranks, kept, _judge(settings), retries)


def megabytes_of(saved: SavedModel) -> float:
    """Of a model's weights or, for an adapter, of its base's."""
    adapter = saved.adapter
    name, where = (adapter.base, adapter.base_options) if adapter else (saved.name_or_path, saved.hub_options)
    folder = hub.model_folder(name, **where)
    names = hub.weight_files(hub.needed_files([path.name for path in folder.glob("*")], weights=True))
    return round(sum((folder / name).stat().st_size for name in names) / 1e6, 1)


def _teacher(settings: Settings, limit: Limit, kept: KeptAnswers) -> Teacher:
    name, instruction = str(settings.teacher.label_with), settings.teacher.label_instruction
    if is_remote(name):
        model = RemoteModel(name, settings.model.cache_dir, settings.teacher.label_requests)
        return RemoteTeacher(TextWriter(model, Task(source_prefix=instruction or "").within(limit)))
    where = settings.training.hub_options
    saved = SavedModel(name, where)
    if instruction:
        is_chat = is_decoder_only(saved.config)
        instruction = f"{with_limit(instruction, limit)}\n\n" if is_chat else f"{instruction.rstrip()} "
    way = "windows" if Task.resolve(saved.config, can_grow=True).window_length else "parts"

    def load() -> Writer:
        # The rows come with the run's own cleaning and template.
        reading = {
            "preprocess": NO_CLEANING,
            "source_template": "",
            "source_prefix": instruction,
            "long_documents": way,
        }
        size = settings.training.per_device_eval_batch_size
        writer = Summarizer(name, backend=settings.backend, batch_size=size, **reading, **where).writer().within(limit)  # type: ignore[arg-type]
        assert isinstance(writer, Writer)
        return writer

    digest = identity.digest([saved.digest(), instruction, vars(limit)])
    shown = path.resolve().name if (path := Path(name).expanduser()).is_dir() else name
    return LocalTeacher(shown, megabytes_of(saved), digest, load, kept)


def _judge(settings: Settings) -> Callable[[], Judge] | None:
    args = settings.training
    return functools.cache(lambda: args.load_judge(settings.backend)) if args.faithfulness_model else None
