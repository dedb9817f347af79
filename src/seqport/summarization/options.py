"""A run's flags by group: what they imply, and which of them cannot go together."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seqport.data import DataArguments
from seqport.errors import UsageError
from seqport.summarization import demo, loading, scoring
from seqport.summarization.arguments import NO_ADAPTER, ModelArguments, ScriptArguments, TuningArguments
from seqport.training import generation_settings, output_folder
from seqport.training.arguments import Seq2SeqTrainingArguments

T = TypeVar("T")

FLAG_GROUPS = (ModelArguments, TuningArguments, DataArguments, ScriptArguments, Seq2SeqTrainingArguments)


class Options:
    def __init__(self, given: Mapping[str, Any], extra_groups: Sequence[type] = ()) -> None:
        self._is_demo = demo.is_wanted(given)
        self._given = demo.settings() | dict(given) if self._is_demo else dict(given)
        self.model_args = self.arguments(ModelArguments)
        self.tuning_args = self.arguments(TuningArguments)
        self.data_args = self.arguments(DataArguments)
        self.training_args = self.arguments(Seq2SeqTrainingArguments)
        self.script_args = self.arguments(ScriptArguments)
        self._extra_args: list[Any] = [self.arguments(group) for group in extra_groups]
        self.output_dir = output_folder.path_of(self.training_args)
        self._reconcile()

    def arguments(self, group: type[T]) -> T:
        """The flags of one dataclass, such as a script's own that was passed to `launch`."""
        names = (field.name for field in dataclasses.fields(group))  # type: ignore[arg-type]
        return group(**{name: self._given[name] for name in names if name in self._given})

    @property
    def evaluates(self) -> bool:
        args = self.training_args
        return args.do_eval or args.eval_strategy != "no" or args.eval_on_start

    @property
    def data_seed(self) -> int:
        return self.training_args.seed if self.training_args.data_seed is None else self.training_args.data_seed

    def _reconcile(self) -> None:
        args, data, script = self.training_args, self.data_args, self.script_args
        if not self.model_args.model_name_or_path:
            raise UsageError("There is data but no model. Pass --model_name_or_path, such as google-t5/t5-small.")
        if not (args.do_train or args.do_eval or args.do_predict):  # then the data says what to do
            implied = {
                "do_train": data.train_file,
                "do_eval": data.validation_file or data.validation_split,
                "do_predict": data.test_file,
            }
            for phase, source in implied.items():
                setattr(args, phase, self._given.get(phase, bool(source)))
        if not (args.do_train or args.do_eval or args.do_predict):
            raise UsageError(
                "There is nothing to do. Pass --train_file, --validation_file or --test_file, "
                "or --dataset_name with --do_train, --do_eval or --do_predict."
            )
        if not args.do_train:
            self._prepare_to_evaluate()
        if self.tuning_args.adapter not in (None, NO_ADAPTER) and self.model_args.model_source != "builtin":
            raise UsageError("Adapters run on the built-in models. Leave --model_source or --adapter out.")
        if script.num_beams is not None:
            if args.generation_num_beams not in (None, script.num_beams):
                raise UsageError("--num_beams and --generation_num_beams are one setting, and they disagree.")
            args.generation_num_beams = script.num_beams
        if args.use_cpu:
            if self.model_args.device not in ("auto", "cpu"):
                raise UsageError(f"--use_cpu and --device {self.model_args.device} disagree. Keep one.")
            self.model_args.device = "cpu"
        if script.preprocessing_num_workers:
            os.environ["RAYON_NUM_THREADS"] = str(script.preprocessing_num_workers)
        scoring.check_watched_metric(args)
        self._generation = generation_settings.requested_settings(args)

    def _prepare_to_evaluate(self) -> None:
        args, model = self.training_args, self.model_args
        args.eval_strategy, args.eval_on_start = "no", False
        if args.resume_from_checkpoint:
            raise UsageError("--resume_from_checkpoint is for training. To evaluate one, pass it as the model.")
        if output_folder.is_finished(self.output_dir) and not (self._is_in_place or args.overwrite_output_dir):
            raise UsageError(
                f"{self.output_dir} holds another model and its results. "
                "Choose another --output_dir, or pass --overwrite_output_dir."
            )
        saved = loading.saved_settings(model)  # a tuned model is evaluated as it was trained, unless told otherwise
        for names in (["max_source_length"], ["max_target_length", "val_max_target_length"]):
            if not self._given.keys() & names:
                vars(self.data_args).update({name: saved[name] for name in names if name in saved})

    @property
    def _is_in_place(self) -> bool:
        return Path(str(self.model_args.model_name_or_path)).expanduser().resolve() == self.output_dir.resolve()
