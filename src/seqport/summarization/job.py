"""One run of a summarization script: its settings, and the chores before and after the trainer."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from seqport.backends import IGNORED_LABEL
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import DataArguments, Example, TokenCache, TokenizedDataset, inspect_data
from seqport.data.examples import Mapped
from seqport.data.held_out import TASK
from seqport.data.splits import check_splits
from seqport.errors import UsageError
from seqport.inference import SavedModel, agreement, generation_settings, inputs
from seqport.inference.loading import RUN_SETTINGS
from seqport.inference.results import as_summaries, with_reading
from seqport.metrics import Rouge
from seqport.models import families
from seqport.reports import write_report
from seqport.runs import RunFolder, contents
from seqport.summarization import console, demo, run_outputs, summaries, tuning, untuned
from seqport.summarization.notices import Notices
from seqport.summarization.prediction_writer import PredictionWriter, files_of
from seqport.summarization.settings import Settings
from seqport.training.evaluation import PredictionOutput
from seqport.training.trainer import Seq2SeqTrainer, TrainOutput

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Job:
    """`launch` makes one from the flags. Its members may be used in any order."""

    def __init__(self, settings: Settings, folder: RunFolder, notices: Notices) -> None:
        self.model_args = settings.model
        self.tuning_args = settings.tuning
        self.script_args = settings.script
        self.training_args = settings.training
        self.backend = settings.backend
        self.output_dir = folder.path
        self.prediction_writer = PredictionWriter(folder, before_writing=self._make_way)
        self._settings = settings
        self._folder = folder
        self._notices = notices
        self._summarized: dict[str, tuple[Any, Sequence[Example]]] = {}  # each split's data set and its rows
        self._documents: dict[str, Sequence[Example]] = {}  # of the splits that were summarized, for the report
        self._predictions: Sequence[dict[str, Any]] = ()
        self._has_made_way = settings.training.do_train  # A run that trains does so as it starts.

    def arguments(self, group: type[T]) -> T:
        """The flags of one dataclass, such as a script's own that was passed to `launch`."""
        return self._settings.group(group)

    @property
    def data_args(self) -> DataArguments:
        """With the model's prefix where none is given, and lengths that the model can take."""
        with contextlib.suppress(UsageError):  # whatever needs the model reports it, and a script may bring its own
            _ = self._positions
        return self._settings.data

    @data_args.setter
    def data_args(self, data: DataArguments) -> None:
        self._settings.data = data

    # Loading

    @functools.cached_property
    def tokenizer(self) -> Any:
        args, config = self.model_args, {}
        owner = self._saved
        if args.tokenizer_name:
            owner = dataclasses.replace(owner, name_or_path=args.tokenizer_name)
        tokenizer = owner.load_tokenizer(use_fast=args.use_fast_tokenizer)
        agreement.choose_language(tokenizer, self._settings.data.lang)
        with contextlib.suppress(UsageError):  # as in `data_args`
            config = self._saved.config
        return inputs.prompting(tokenizer, config, self._settings.data.system_prompt)

    def load_model(self) -> Any:
        """The model to run, with the adapter and the frozen parameters that the flags ask for."""
        model = self.load_pretrained()
        if not self.training_args.do_train:
            return model
        return tuning.prepare(model, self.tuning_args, self.training_args.seed, self.model_args.model_revision)

    def load_pretrained(self) -> Any:
        """The model as it was saved, on the chosen backend."""
        model = self._load()
        if self.training_args.predict_with_generate and self.model_args.model_source == "builtin":
            # Now, and not after training.
            generation_settings.check(self.training_args.generation_settings(), model.generation_config)
        reading = self._settings.reading  # without windows, `truncation=True` must cut at one window's length
        self.tokenizer.model_max_length = reading.window_length or reading.max_source_length
        self._check_room()
        logger.info("Running %s with %s on %s.", self._saved.name_or_path, self.backend.name, self.backend.device)
        return model

    def read_splits(self, *splits: str) -> dict[str, Sequence[Example]]:
        """The rows of these splits, by default of all that the run needs: "train", "eval" and "predict"."""
        wanted = splits or self._settings.splits
        check_splits(self._settings.data, wanted)
        self._saved.check_supported()  # now, and not after reading
        self._positions = self._settings.fit_to(self._saved)  # which settles the template
        self._check_room()
        return self._settings.read(wanted)

    @property
    def token_cache(self) -> TokenCache:
        return TokenCache(self.model_args.cache_dir, self.script_args.overwrite_cache and self.backend.ranks.is_first)

    # The usual steps, for a script that has no need to show them

    @functools.cached_property
    def datasets(self) -> dict[str, TokenizedDataset]:
        datasets = self.tokenize_splits()
        inspect_data(datasets, self.tokenizer).check()
        return datasets

    def tokenize_splits(self) -> dict[str, TokenizedDataset]:
        splits = self.read_splits()
        data = self.data_args
        return {
            split: TokenizedDataset(
                examples,
                self.tokenizer,
                prefix=data.source_prefix or "",
                max_source_length=data.max_source_length,
                max_target_length=data.max_target_length if split == "train" else data.val_max_target_length or 0,
                long_documents=data.long_documents,
                cache=self.token_cache,
            )
            for split, examples in splits.items()
        }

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
        scorer = functools.partial(summaries.rouge_metrics, tokenizer=self.tokenizer, rouge=rouge)
        return scorer if self.training_args.predict_with_generate else None

    # Outputs

    def record(
        self, trainer: Seq2SeqTrainer, split: str, output: TrainOutput | PredictionOutput, dataset: Any = None
    ) -> None:
        """Print and save the results of a phase, and its summaries. `dataset` defaults to that of `datasets`."""
        self._folder.ranks.on_first(self._make_way)
        dataset = self.datasets[split] if dataset is None else dataset
        metrics = {f"{split}_samples": len(dataset)} | output.metrics  # an objective may have left rows out
        if split == "eval" and self.training_args.do_train:
            metrics["epoch"] = trainer.state.epoch
            trainer.log(output.metrics)
            trainer.save_state()
        if not self._settings.is_demo:
            trainer.log_metrics(split, metrics)
        if isinstance(output, PredictionOutput) and output.predictions is not None:
            self._save_predictions(trainer, split, output, dataset)
        trainer.save_metrics(split, metrics)

    def finish(self, trainer: Seq2SeqTrainer) -> None:
        """Write the settings, the report and the model card, and upload the run if asked to."""
        self._folder.ranks.on_first(self._make_way)
        self._save_settings(trainer)
        self._folder.ranks.on_first(self._score_untuned, trainer)
        self._notices.save()
        self._folder.ranks.on_first(write_report, self.output_dir, self._documents)
        self._folder.forget_predicting()
        if self.training_args.push_to_hub:
            logger.info("Uploaded: %s", trainer.push_to_hub())
        elif self.training_args.do_train:
            trainer.create_model_card()
        if self._folder.ranks.is_first:
            if self._settings.is_demo:
                demo.show(trainer.state.log_history, self._predictions)
            console.say(f"\nThe results are in {self.output_dir}. Open report.html there to see them.")

    @functools.cached_property
    def _saved(self) -> SavedModel:
        return self.model_args.saved()

    @functools.cached_property
    def _positions(self) -> int | None:
        """The one place where the settings meet the model."""
        return self._settings.fit_to(self._saved)

    @property
    def _holds_a_narrow_base(self) -> bool:
        """A frozen decoder-only model is only ever multiplied in bfloat16, so a wide copy would be of no use."""
        args, adapter = self.training_args, self.tuning_args.adapter
        is_frozen = not args.do_train or (adapter != tuning.NO_ADAPTER and bool(adapter or self._saved.adapter))
        return args.bf16 and is_frozen and families.is_decoder_only(self._saved.config)

    def _make_way(self) -> None:
        if not self._has_made_way:
            self._has_made_way = True
            run_outputs.make_way_for_evaluation(self._settings, self._folder)

    def _check_room(self) -> None:
        data = self.data_args
        inputs.check_room(self.tokenizer, data.source_prefix or "", data.source_template, data.max_source_length)

    def _load(self) -> Any:
        data = self.data_args
        positions = self._positions
        model = self._saved.load_in("bfloat16" if self._holds_a_narrow_base else "float32", self.backend, {})
        if positions is not None:
            model.resize_position_embeddings(positions)
        if data.lang and agreement.is_multilingual(self.tokenizer):
            agreement.set_language(model, self.tokenizer)
        if data.forced_bos_token:
            forced = agreement.token_id(self.tokenizer, "forced_bos_token", data.forced_bos_token)
            model.generation_config.forced_bos_token_id = forced
        self._settings.reading.check(model)
        others = vars(self._settings.reading) | {name: getattr(data, name) for name in inputs.OF_CHAT_MODELS}
        inputs.store(model.config, data.source_prefix or "", data.source_template or "", others)
        if self.training_args.do_train and (data.validation_split or self._settings.held_out.splits):
            # The dict itself is stored, since a script may read its data only after this.
            model.config.task_specific_params[TASK] = self._settings.held_out.splits
        return model

    def _save_predictions(self, trainer: Seq2SeqTrainer, split: str, output: PredictionOutput, dataset: Any) -> None:
        ids: Any = output.predictions
        examples = summaries.examples_of(dataset, output.label_ids, self.tokenizer, len(ids))
        if hasattr(dataset, "examples"):
            prefix = self.data_args.source_prefix or ""
            self._documents[split] = Mapped(
                lambda row: Example(row.id, row.text.removeprefix(prefix), images=row.images), examples
            )
        written = with_reading(as_summaries(ids, self.tokenizer, trainer.generation_config), dataset)
        rows = summaries.prediction_rows(written, examples)
        if trainer.judging:
            rows = summaries.with_faithfulness(rows, trainer.judging.scores(ids, dataset))
        self._predictions = rows
        self._summarized[split] = (dataset, examples)
        for name, text in files_of(split, rows).items():
            self._folder.write(name, text)

    def _score_untuned(self, trainer: Seq2SeqTrainer) -> None:
        args = self.training_args
        splits = {name: data for name, data in self._summarized.items() if untuned.can_score(*data)}
        if not (args.do_train and self.script_args.score_untuned and splits) or self._settings.is_in_place:
            return
        logger.info("Scoring the untuned model for the report. --no_score_untuned skips this.")
        trainer.optimizer = None  # its state makes room for a second model
        try:
            summarizer = untuned.as_in_the_run(self._load(), self.tokenizer, trainer)
            with self.backend.autocast(args.compute_dtype):
                for split, (dataset, examples) in splits.items():
                    most = self.script_args.max_untuned_samples
                    rows = untuned.prediction_rows(summarizer, dataset, examples, most, args.seed)
                    self._folder.write(f"untuned_{contents.predictions_file(split)}", summaries.as_json_lines(rows))
        except UsageError as problem:  # the run's own results must still be reported
            logger.warning("The untuned model was not scored. %s", problem)

    def _save_settings(self, trainer: Seq2SeqTrainer) -> None:
        generation = trainer.generation_config
        values = self._settings.in_force()
        values |= dict.fromkeys(("num_beams", "generation_num_beams"), generation.num_beams)
        values |= {"generation_max_length": generation.longest, "generation_config": generation.to_dict()}
        is_only_evaluated = self._settings.is_in_place and not self.training_args.do_train
        if is_only_evaluated and (trained_with := self._folder.read_json(RUN_SETTINGS)):
            given = {name: values[name] for name in self._settings.given if name in values}
            values = trained_with | {"last_evaluated_with": given}
        self._folder.write_json(RUN_SETTINGS, values)
