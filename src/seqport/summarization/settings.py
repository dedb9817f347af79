"""A run's flags by group: what they imply, which of them cannot go together, and what the model settles."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seqport.backends import Backend, get_backend
from seqport.data import DataArguments, Example, load_splits
from seqport.data.held_out import TASK, HeldOut
from seqport.data.tokenized import BLIND
from seqport.errors import UsageError
from seqport.flags import first_set
from seqport.inference import SavedModel, inputs
from seqport.inference.long_documents import Reading, resolve
from seqport.metrics import ROUGE_TYPES
from seqport.models import families
from seqport.models.config import task_settings
from seqport.objectives.arguments import SETTINGS, ObjectiveArguments
from seqport.redaction import SECRETS
from seqport.summarization import demo
from seqport.summarization.arguments import ModelArguments, ScriptArguments
from seqport.summarization.generation_flags import GenerationArguments, overlaid
from seqport.summarization.tuning import NO_ADAPTER, TuningArguments
from seqport.training.arguments import Seq2SeqTrainingArguments

logger = logging.getLogger(__name__)
T = TypeVar("T")

FLAG_GROUPS = (
    ModelArguments,
    TuningArguments,
    DataArguments,
    ScriptArguments,
    Seq2SeqTrainingArguments,
    GenerationArguments,
)
_LENGTHS = {"max_source_length": "encoder", "max_target_length": "decoder", "val_max_target_length": "decoder"}


class Settings:
    """Checked as far as they can be with nothing loaded."""

    def __init__(self, given: Mapping[str, Any], extra_groups: Sequence[type] = ()) -> None:
        self.is_demo = demo.is_wanted(given)
        self.given = demo.settings() | dict(given) if self.is_demo else dict(given)
        # A script's own flag may have a name that we took only later. It stays the script's alone.
        self._own_flags = {field.name for group in extra_groups for field in dataclasses.fields(group)}
        self.model = self.group(ModelArguments)
        self.tuning = self.group(TuningArguments)
        self.data = self.group(DataArguments)
        self.training = self.group(Seq2SeqTrainingArguments)
        self.script = self.group(ScriptArguments)
        self._extras: list[Any] = [self.group(group) for group in extra_groups]
        self._settle_phases()
        self._settle_synonyms()
        self._check()
        if not self.training.do_train:
            self._prepare_to_evaluate()
        self._is_reading_settled = False
        self._default_limit: int | None = None  # of summaries, where the flags set none
        if not {"max_length", "max_new_tokens"} & self.training.generation_settings().keys():
            self._default_limit = self.training.generation_max_length = self.data.val_max_target_length

    def group(self, group: type[T]) -> T:
        names = (field.name for field in dataclasses.fields(group))  # type: ignore[arg-type]
        taken = self._own_flags if group in FLAG_GROUPS else ()
        return group(**{name: self.given[name] for name in names if name in self.given and name not in taken})

    @functools.cached_property
    def backend(self) -> Backend:
        model = self.model
        backend = get_backend(model.backend, model.device, model.static_shapes, model.portable_kernels)
        if self.training.torch_compile and model.static_shapes is None and not backend.shapes.stays_on_device:
            backend = get_backend(backend.name, backend.device, static_shapes=True)
        self.training.apply_to(backend)
        return backend

    @property
    def splits(self) -> list[str]:
        """Those of "train", "eval" and "predict" that the run needs."""
        args = self.training
        evaluates = args.do_eval or args.eval_strategy != "no" or args.eval_on_start
        needs = {"train": args.do_train, "eval": evaluates, "predict": args.do_predict}
        return [split for split, is_needed in needs.items() if is_needed]

    @property
    def is_in_place(self) -> bool:
        return Path(str(self.model.model_name_or_path)).expanduser().resolve() == self.training.output_path.resolve()

    @property
    def reading(self) -> Reading:
        data = self.data
        return Reading(data.long_documents or "truncate", data.max_source_length, data.window_length or 0)

    @functools.cached_property
    def held_out(self) -> HeldOut:
        saved, splits = dataclasses.replace(self.model.saved(), config_name=None), None
        with contextlib.suppress(UsageError):  # Whatever needs the model reports it.
            splits = (saved.config.get("task_specific_params") or {}).get(TASK)
        run = saved.run_settings
        has_same_files = all(run.get(name) == getattr(self.data, name) for name in ("train_file", "dataset_name"))
        if not (has_same_files and run.get("do_train") and run.get("validation_split")):
            return HeldOut(splits)
        seed = run["seed"] if run.get("data_seed") is None else run["data_seed"]
        return HeldOut(splits, (seed, run["validation_split"]))

    def read(self, splits: Sequence[str]) -> dict[str, Sequence[Example]]:
        options: dict[str, Any] = {"cache_dir": self.model.cache_dir, "token": self.model.token}
        if self.training.objective != "likelihood":
            from seqport.objectives.columns import request_for

            options["adapt"] = functools.partial(request_for, self.training)
        return load_splits(self.data, splits, seed=self.training.row_seed, held_out=self.held_out, **options)

    def fit_to(self, saved: SavedModel) -> int | None:
        """Settle the prefix, the template and the lengths. Returns the positions that the model must grow to."""
        data, config = self.data, saved.config
        self._check_model(saved)
        if data.source_template is None:
            data.source_template = inputs.default_template(config)
        if data.source_prefix is None:
            data.source_prefix = inputs.default_prefix(config, saved.run_settings, data.source_template)
        for name in inputs.OF_CHAT_MODELS:
            setattr(data, name, first_set(getattr(data, name), task_settings(config).get(name)))
        if not self._is_reading_settled:
            self._settle_reading(config)
        positions = self._fit_lengths(config)
        if self._default_limit and self.training.generation_max_length == self._default_limit:
            self._default_limit = self.training.generation_max_length = data.val_max_target_length
        return positions

    def in_force(self) -> dict[str, Any]:
        """Every flag and its value, without secrets."""
        groups: list[Any] = [self.model, self.tuning, self.data, self.script, *self._extras]
        values = {name: value for group in groups for name, value in dataclasses.asdict(group).items()}
        values |= {name: x for name, x in vars(self.group(GenerationArguments)).items() if x is not None}
        values |= self.training.to_dict() | {"num_beams": self.training.generation_num_beams}
        values |= {name: getattr(self.backend, name) for name in ("device", "static_shapes", "portable_kernels")}
        values["backend"] = self.backend.name
        return {name: value for name, value in values.items() if name not in SECRETS}

    def _settle_reading(self, config: Mapping[str, Any]) -> None:
        data = self.data
        given_length = data.max_source_length if "max_source_length" in self.given else None
        reading = resolve(config, data.long_documents, data.window_length, given_length, data.max_source_length)
        data.long_documents, data.max_source_length = reading.long_documents, reading.max_source_length
        data.window_length = reading.window_length or None
        self._is_reading_settled = True

    def _fit_lengths(self, config: Mapping[str, Any]) -> int | None:
        can_resize = config.get("model_type") == "pegasus"
        hint = " --resize_position_embeddings would extend it." if can_resize else ""
        lengths = {name: side for name, side in _LENGTHS.items() if side == "decoder" or not self.data.window_length}
        for name, side in lengths.items():
            length = getattr(self.data, name)
            limit = inputs.positions(config, side)
            if self.model.resize_position_embeddings and limit and length > limit:
                if not can_resize:
                    raise UsageError(f"Only Pegasus can resize its positions. Lower --{name} to {limit}.")
                return int(max(getattr(self.data, name) for name in lengths))
            setattr(self.data, name, inputs.clamped(name, length, limit, hint))
        return None

    def _settle_phases(self) -> None:
        args, data = self.training, self.data
        if not self.model.model_name_or_path:
            raise UsageError("There is data but no model. Pass --model_name_or_path, such as google-t5/t5-small.")
        if not (args.do_train or args.do_eval or args.do_predict):  # then the data says what to do
            args.do_train = self.given.get("do_train", bool(data.train_file))
            args.do_eval = self.given.get("do_eval", bool(data.validation_file or data.validation_split))
            args.do_predict = self.given.get("do_predict", bool(data.test_file))
        if not (args.do_train or args.do_eval or args.do_predict):
            raise UsageError(
                "There is nothing to do. Pass --train_file, --validation_file or --test_file, "
                "or --dataset_name with --do_train, --do_eval or --do_predict."
            )

    def _settle_synonyms(self) -> None:
        args, script = self.training, self.script
        if script.num_beams is not None:
            if args.generation_num_beams not in (None, script.num_beams):
                raise UsageError("--num_beams and --generation_num_beams are one setting, and they disagree.")
            args.generation_num_beams = script.num_beams
        if flags := self.group(GenerationArguments).settings(args.generation_max_length):
            args.generation_config = overlaid(args.generation_settings(), flags)
        args.hub_options = {"cache_dir": self.model.cache_dir, "token": self.model.token}
        if args.use_cpu:
            if self.model.device not in ("auto", "cpu"):
                raise UsageError(f"--use_cpu and --device {self.model.device} disagree. Keep one.")
            self.model.device = "cpu"
        if script.preprocessing_num_workers:
            os.environ["RAYON_NUM_THREADS"] = str(script.preprocessing_num_workers)

    def _check_model(self, saved: SavedModel) -> None:
        if self.tuning.adapter not in (None, NO_ADAPTER) and not saved.takes_adapters:
            raise UsageError("Adapters run on this model only as a built-in. Leave --model_source or --adapter out.")
        if (self.data.image_column or self.data.image_options) and not families.sees_images(saved.config):
            raise UsageError(BLIND)

    def _check(self) -> None:
        own = {"objective", *SETTINGS[self.training.objective], *self._own_flags}
        for name in (field.name for field in dataclasses.fields(ObjectiveArguments)):
            if name in self.given and name not in own:
                owners = " or ".join(objective for objective, settings in SETTINGS.items() if name in settings)
                raise UsageError(f"--{name} belongs to --objective {owners}. Choose that, or leave it out.")
        # A misspelt ROUGE is caught now, and not at the first evaluation. A script's own metrics are left alone.
        name = (self.training.metric_for_best_model or "loss").removeprefix("eval_")
        if name.lower().startswith("rouge") and name not in ROUGE_TYPES:
            raise UsageError(f"--metric_for_best_model {name} is not computed. Use one of: {', '.join(ROUGE_TYPES)}.")
        if name == "faithfulness" and not self.training.faithfulness_model:
            logger.warning("--metric_for_best_model faithfulness is computed only with a --faithfulness_model.")
        if name in ROUGE_TYPES and not self.training.predict_with_generate:
            raise UsageError(f"--metric_for_best_model {name} needs summaries. Leave --predict_with_generate on.")

    def _prepare_to_evaluate(self) -> None:
        args = self.training
        args.eval_strategy = "no"
        args.eval_on_start = False
        if args.resume_from_checkpoint:
            raise UsageError("--resume_from_checkpoint is for training. To evaluate one, pass it as the model.")
        saved = self.model.saved().run_settings  # a tuned model is evaluated as it was trained, unless told otherwise
        if "whole_sentences" not in self.given:
            args.whole_sentences = bool(saved.get("whole_sentences"))
        for names in (["max_source_length"], ["max_target_length", "val_max_target_length"]):
            if not self.given.keys() & names:
                vars(self.data).update({name: saved[name] for name in names if name in saved})
