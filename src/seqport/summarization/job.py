"""One run of a summarization script: its settings, and the chores before and after the trainer."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seqport.adapters.folders import remove_replaced
from seqport.backends import IGNORED_LABEL, Backend, get_backend
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import DataArguments, TokenizedDataset, inspect_data, load_splits
from seqport.errors import UsageError
from seqport.metrics import Rouge
from seqport.models.config import read_json
from seqport.reports import write_report
from seqport.summarization import demo, loading, scoring, tuning
from seqport.summarization.arguments import NO_ADAPTER, ModelArguments, ScriptArguments, TuningArguments
from seqport.tokenization import decode_summaries
from seqport.training import files, generation_settings, output_folder, ranks
from seqport.training.arguments import SECRETS, Seq2SeqTrainingArguments
from seqport.training.evaluation import PredictionOutput, hit_limit
from seqport.training.trainer import Seq2SeqTrainer, TrainOutput, check_precision

logger = logging.getLogger(__name__)

T = TypeVar("T")

FLAG_GROUPS = (ModelArguments, TuningArguments, DataArguments, ScriptArguments, Seq2SeqTrainingArguments)


class Job:
    """`launch` makes one from the flags, having checked all that can be checked before anything is loaded."""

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
        self._positions: int | None = None
        self._predictions: list[dict[str, Any]] = []
        self._reconcile()

    def arguments(self, group: type[T]) -> T:
        """The flags of one dataclass, such as a script's own that was passed to `launch`."""
        names = (field.name for field in dataclasses.fields(group))  # type: ignore[arg-type]
        return group(**{name: self._given[name] for name in names if name in self._given})

    @functools.cached_property
    def backend(self) -> Backend:
        backend = get_backend(self.model_args.backend, self.model_args.device, self.model_args.static_shapes)
        check_precision(self.training_args, backend)
        return backend

    @functools.cached_property
    def tokenizer(self) -> Any:
        return loading.load_tokenizer(self.model_args)

    def share_output_dir(self) -> None:
        """The demo's folder is named by the clock, which each rank has read for itself."""
        if self._is_demo:
            self.output_dir = Path(ranks.first_text(self.backend, str(self.output_dir)))
            self.training_args.output_dir = str(self.output_dir)

    @property
    def evaluates(self) -> bool:
        args = self.training_args
        return args.do_eval or args.eval_strategy != "no" or args.eval_on_start

    @property
    def data_seed(self) -> int:
        return self.training_args.seed if self.training_args.data_seed is None else self.training_args.data_seed

    @functools.cached_property
    def datasets(self) -> dict[str, TokenizedDataset]:
        """Those of "train", "eval" and "predict" that the run needs."""
        args, data, model = self.training_args, self.data_args, self.model_args
        needs = {"train": args.do_train, "eval": self.evaluates, "predict": args.do_predict}
        wanted = [split for split, needed in needs.items() if needed]
        splits = load_splits(data, wanted, seed=self.data_seed, cache_dir=model.cache_dir, token=model.token)

        config = loading.load_config(model)
        self._positions = loading.fit_lengths(model, config, data)
        if data.source_prefix is None:
            data.source_prefix = loading.default_prefix(model, config)
        if args.generation_max_length is None and not {"max_length", "max_new_tokens"} & self._generation.keys():
            args.generation_max_length = data.val_max_target_length
        return {
            split: TokenizedDataset(
                examples,
                self.tokenizer,
                prefix=data.source_prefix,
                max_source_length=data.max_source_length,
                max_target_length=data.max_target_length if split == "train" else data.val_max_target_length or 0,
            )
            for split, examples in splits.items()
        }

    def load_model(self) -> Any:
        """The model to run, with the adapter and the frozen parameters that the flags ask for."""
        model, args = self.load_pretrained(), self.training_args
        if not args.do_train:
            return model
        return tuning.prepare(model, self.tuning_args, args.seed, self.model_args.model_revision)

    def load_pretrained(self) -> Any:
        """The model as it was saved, on the chosen backend, once the data has passed its checks."""
        inspect_data(self.datasets, self.tokenizer).check()
        model = loading.load_model(self.model_args, self.backend)
        if self._positions is not None:
            model.resize_position_embeddings(self._positions)
        if self.training_args.predict_with_generate and self.model_args.model_source == "builtin":
            generation_settings.check(model.generation_config, self._generation)  # now, and not after training
        loading.store_prefix(model, self.data_args.source_prefix or "")
        logger.info(
            "Running %s with %s on %s.", self.model_args.model_name_or_path, self.backend.name, self.backend.device
        )
        return model

    def data_collator(self, model: Any) -> DataCollatorForSeq2Seq:
        data = self.data_args
        return DataCollatorForSeq2Seq(
            self.tokenizer,
            model,
            padding="max_length" if data.pad_to_max_length else "longest",
            max_length=data.max_source_length,
            max_target_length=max(data.max_target_length, data.val_max_target_length or 0),
            label_pad_token_id=IGNORED_LABEL if data.ignore_pad_token_for_loss else self.tokenizer.pad_token_id,
        )

    @property
    def compute_metrics(self) -> "functools.partial[dict[str, Any]] | None":
        """ROUGE against the raw references, times 100, unless generation is off."""
        rouge = Rouge(self.script_args.rouge_chinese_tokens)
        scorer = functools.partial(scoring.rouge_metrics, tokenizer=self.tokenizer, rouge=rouge)
        return scorer if self.training_args.predict_with_generate else None

    def record(self, trainer: Seq2SeqTrainer, split: str, output: TrainOutput | PredictionOutput) -> None:
        """Print and save the results of a phase, and its summaries if it has any."""
        metrics = output.metrics | {f"{split}_samples": len(self.datasets[split])}
        if split == "train" and trainer.is_world_process_zero():
            remove_replaced(self.output_dir, trainer.model)
            if not output_folder.can_resume_at(self.output_dir, trainer.state.global_step):
                output_folder.finish_training(self.output_dir)  # or the same command would train over this model
        if split == "eval" and self.training_args.do_train:
            metrics["epoch"] = trainer.state.epoch
            trainer.log(output.metrics)
            trainer.save_state()
        if not self._is_demo:
            trainer.log_metrics(split, metrics)
        if trainer.is_world_process_zero() and isinstance(output, PredictionOutput) and output.predictions is not None:
            self._save_predictions(trainer, split, output.predictions)
        trainer.save_metrics(split, metrics)

    def finish(self, trainer: Seq2SeqTrainer) -> None:
        """Write the settings, the report and the model card, and upload the run if asked to."""
        if trainer.is_world_process_zero():
            self._save_settings(trainer)
            write_report(self.output_dir, {split: rows.examples for split, rows in self.datasets.items()})
        if self.training_args.push_to_hub:
            logger.info("Uploaded: %s", trainer.push_to_hub())
        elif self.training_args.do_train:
            trainer.create_model_card()
        if trainer.is_world_process_zero():
            if self._is_demo:
                demo.show(trainer.state.log_history, self._predictions)
            print(f"\nThe results are in {self.output_dir}. Open report.html there to see them.")

    def settings(self) -> dict[str, Any]:
        """Every flag and the value in force, without secrets."""
        groups: tuple[Any, ...] = (self.model_args, self.tuning_args, self.data_args, self.script_args)
        groups += tuple(self._extra_args)
        values = {name: value for group in groups for name, value in dataclasses.asdict(group).items()}
        values |= self.training_args.to_dict() | {"num_beams": self.training_args.generation_num_beams}
        values |= {"backend": self.backend.name, "device": self.backend.device}
        values["static_shapes"] = self.backend.static_shapes
        return {name: value for name, value in values.items() if name not in SECRETS}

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

    def _save_predictions(self, trainer: Seq2SeqTrainer, split: str, ids: Any) -> None:
        summaries = decode_summaries(self.tokenizer, ids)
        cut_off = hit_limit(ids, trainer.pad_token_id, trainer.generation_config.longest)
        self._predictions = scoring.prediction_rows(summaries, self.datasets[split].examples, cut_off)
        name = "predictions.jsonl" if split == "predict" else f"{split}_predictions.jsonl"
        files.write_text(self.output_dir / name, scoring.as_json_lines(self._predictions))
        if split == "predict":
            files.write_text(self.output_dir / "generated_predictions.txt", scoring.as_lines(summaries))

    def _save_settings(self, trainer: Seq2SeqTrainer) -> None:
        path, generation = self.output_dir / loading.RUN_SETTINGS, trainer.generation_config
        settings = self.settings()
        settings |= dict.fromkeys(("num_beams", "generation_num_beams"), generation.num_beams)
        settings |= {"generation_max_length": generation.longest, "generation_config": generation.to_dict()}
        if not self.training_args.do_train and self._is_in_place and path.exists():  # keep the training's record
            settings = read_json(path) | {"last_evaluated_with": {k: settings[k] for k in self._given if k in settings}}
        files.write_text(path, files.to_json(settings))
