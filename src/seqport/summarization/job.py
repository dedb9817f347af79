"""One run of a summarization script: the chores before and after the trainer."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqport.adapters.folders import remove_replaced
from seqport.backends import IGNORED_LABEL, Backend, get_backend
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import TokenizedDataset, inspect_data, load_splits
from seqport.metrics import Rouge
from seqport.models.config import read_json
from seqport.reports import write_report
from seqport.summarization import demo, loading, scoring, tuning
from seqport.summarization.options import Options
from seqport.tokenization import decode_summaries
from seqport.training import files, generation_settings, output_folder, ranks
from seqport.training.arguments import SECRETS
from seqport.training.evaluation import PredictionOutput, hit_limit
from seqport.training.trainer import Seq2SeqTrainer, TrainOutput, check_precision

logger = logging.getLogger(__name__)


class Job(Options):
    """`launch` makes one from the flags, having checked all that can be checked before anything is loaded."""

    _positions: int | None = None
    _predictions: Sequence[dict[str, Any]] = ()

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
