"""One run of a summarization script: its settings, and the chores before and after the trainer."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from seqport import adapters, console
from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.api.loading import prompting
from seqport.api.trainer import Seq2SeqTrainer, TrainOutput
from seqport.backends import IGNORED_LABEL
from seqport.data import Example, TokenCache, TokenizedDataset, cleaning, datasets, inspect_data
from seqport.data.cleaning import NO_CLEANING, Preprocess
from seqport.data.datasets import Dataset
from seqport.data.splits import HELD_OUT, check_splits
from seqport.errors import UsageError
from seqport.generation.config import check_settings
from seqport.inference import Task, special_tokens
from seqport.inference.task import BY_A_FUNCTION
from seqport.models import families
from seqport.models.protocol import as_model
from seqport.reports import write_report
from seqport.runs import RunFolder
from seqport.runs.contents import RUN_SETTINGS
from seqport.summarization import demo
from seqport.summarization.notices import Notices
from seqport.summarization.results import Results
from seqport.summarization.settings import Fitted, ReadingArguments, Settings
from seqport.summarization.teaching import Teaching
from seqport.tokenization import Tokenizer
from seqport.training.evaluation import PredictionOutput

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Job:
    """`launch` makes one from the flags. Its members may be used in any order."""

    def __init__(self, settings: Settings, folder: RunFolder, notices: Notices, script: Callable[[], str]) -> None:
        """`script` gives a digest of the script's code."""
        self._settings = settings
        self._folder = folder
        self._notices = notices
        self._script = script
        self._saved = settings.model.saved()
        self.model_args = settings.model
        self.tuning_args = settings.tuning
        self.script_args = settings.script
        self.backend = settings.backend
        self.output_dir = folder.path
        self.failures: list[Example] = []  # files that could not be read
        self._teaching = Teaching(settings)
        self.prediction_writer = Results(settings, folder, self._teaching, on_data=self._check_data)
        self._has_tokenized = False
        self._is_cleaning_settled = settings.script.preprocess is not None

    # The flags, with what the model settles

    @property
    def data_args(self) -> ReadingArguments:
        return self._fitted.data

    @property
    def training_args(self) -> Seq2SeqTrainingArguments:
        return self._fitted.training

    def arguments(self, group: type[T]) -> T:
        """The flags of one dataclass, such as a script's own that was passed to `launch`."""
        return self._settings.group(group)

    @property
    def task(self) -> Task:
        """How the model is to read, as `data_args` has it."""
        given = self._settings.reading(self.data_args)
        given["model_source"] = self.model_args.model_source
        given |= {"seed": self.training_args.seed, "whole_sentences": self.training_args.whole_sentences}
        task = Task.resolve(self._config, can_grow=True, **given)
        return dataclasses.replace(task, cleaned_by=self._cleaned_by, is_tuned=True)

    # The data

    def read_splits(self, *splits: str) -> dict[str, Sequence[Example]]:
        """The rows of these splits, by default of all that the run needs: "train", "eval" and "predict"."""
        wanted = splits or self._settings.splits
        check_splits(self._settings.data, wanted)
        self._check_model()  # A large corpus takes long to read.
        read = self._settings.read(wanted, self.data_args)
        self.failures += (row for row in read.get("predict", ()) if row.failure)
        return read

    def tokenize(
        self, splits: Mapping[str, Sequence[Example]], preprocess: Preprocess | None = None
    ) -> dict[str, TokenizedDataset]:
        """Each row goes through `preprocess` and gets the prefix. What deserves a look in the data is warned of."""
        self._check_model()
        task = self.task
        is_done = cleaning.is_named(preprocess, self.script_args.preprocess)  # `read_splits` has then applied it.
        clean = None if is_done else cleaning.load(preprocess, task.template)
        if self._settings.teacher.label_with:  # The teacher sees only what the cleaning has left.
            cleaned = {split: cleaning.applied(rows, clean) for split, rows in splits.items()}
            splits, clean = self._teaching.labelled(cleaned, task.limit, self.tokenizer), None
        tokenized = {
            split: TokenizedDataset(
                rows,
                self.tokenizer,
                prefix=task.source_prefix,
                prompt=task.prompt_for(split),
                preprocess=clean,
                max_source_length=task.max_source_length,
                max_target_length=task.max_target_length if split == "train" else task.val_max_target_length,
                long_documents=task.long_documents,
                cache=self.token_cache,
            )
            for split, rows in splits.items()
        }
        self._has_tokenized = True
        self._check_cleaning(tokenized.values())
        if any(rows.is_cleaned() for split, rows in tokenized.items() if split != "predict"):
            is_named = self.script_args.preprocess not in (None, NO_CLEANING)
            self._cleaned_by = BY_A_FUNCTION if is_named else self._script()
        if not self.script_args.dry_run:  # A dry run shows the whole account first.
            inspect_data(tokenized, self.tokenizer).check()
        return tokenized

    @property
    def token_cache(self) -> TokenCache:
        return TokenCache(self.model_args.cache_dir, self.script_args.overwrite_cache and self.backend.ranks.is_first)

    @property
    def padding(self) -> dict[str, Any]:
        """The arguments of DataCollatorForSeq2Seq that the flags ask for."""
        data = self.data_args
        return {
            "padding": "max_length" if data.pad_to_max_length else "longest",
            "max_length": data.max_source_length,
            "max_target_length": max(data.max_target_length, data.val_max_target_length or 0),
            "label_pad_token_id": IGNORED_LABEL if data.ignore_pad_token_for_loss else self.tokenizer.pad_token_id,
        }

    # The model

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        args = self.model_args
        owner = self._saved
        if args.tokenizer_name:
            owner = dataclasses.replace(owner, name_or_path=args.tokenizer_name)
        tokenizer = owner.load_tokenizer(use_fast=args.use_fast_tokenizer)
        special_tokens.choose_language(tokenizer, self.data_args.lang)
        return prompting(tokenizer, self._config, self.data_args.system_prompt)

    def load_model(self) -> Any:
        """The model to run, with the adapter and the frozen parameters that the flags ask for."""
        model = self.load_pretrained()
        if not self.training_args.do_train:
            return model
        return adapters.prepare(model, self.tuning_args, self.training_args.seed, self.model_args.model_revision)

    def load_pretrained(self) -> Any:
        """The model with the weights that it was saved with, and with this run's task."""
        self._check_model()
        model = self._load()
        # Without windows, a pipeline's `truncation=True` must cut at one window's length.
        self.tokenizer.model_max_length = self.task.unbroken_length
        logger.info("Running %s with %s on %s.", self._saved.name_or_path, self.backend.name, self.backend.device)
        return model

    # Outputs

    def record(
        self, trainer: Seq2SeqTrainer, split: str, output: TrainOutput | PredictionOutput, dataset: Dataset
    ) -> None:
        """Print and save the results of a phase, and its summaries."""
        self._folder.ranks.on_first(self.prediction_writer.make_way)
        metrics = {f"{split}_samples": datasets.length_of(dataset)} | output.metrics  # An objective may drop rows.
        metrics |= self._teaching.metrics(split, self._saved)
        if split == "eval" and self.training_args.do_train:
            metrics["epoch"] = trainer.state.epoch
            trainer.log(output.metrics)
            trainer.save_state()
        if not self._settings.is_demo:
            trainer.log_metrics(split, metrics)
        if isinstance(output, PredictionOutput) and output.predictions is not None:
            self.prediction_writer.keep(split, output, dataset, self.tokenizer, trainer.task)
        trainer.save_metrics(split, metrics)

    def finish(self, trainer: Seq2SeqTrainer) -> None:
        """Write the settings, the report and the model card, and upload the run if asked to."""
        args, ranks, results = self.training_args, self._folder.ranks, self.prediction_writer
        ranks.on_first(results.make_way)
        self._save_settings(trainer)
        if args.do_train and self.script_args.score_untuned and results.can_score and not self._settings.is_in_place:
            trainer.optimizer = None  # Its state makes room for a second model.
            ranks.on_first(results.score_untuned, self._load, self.tokenizer, trainer.task)
        self._notices.save()
        documents = results.documents or {"train": getattr(trainer.train_dataset, "examples", ())}
        ranks.on_first(write_report, self.output_dir, documents, self.script_args.report_language)
        self._folder.forget_predicting()
        if args.push_to_hub:
            logger.info("Uploaded: %s", trainer.push_to_hub())
        elif args.do_train:
            trainer.create_model_card()
        if ranks.is_first:
            if self._settings.is_demo:
                demo.show(trainer.state.log_history, results.latest)
            console.say(f"\nThe results are in {self.output_dir}. Open report.html there to see them.")

    @functools.cached_property
    def _config(self) -> Mapping[str, Any]:
        with contextlib.suppress(UsageError):  # Whatever needs the model reports this. A script may bring its own.
            return self._saved.config
        return {}

    @functools.cached_property
    def _fitted(self) -> Fitted:
        return self._settings.fitted_to(self._config, self._has_adapter)

    @property
    def _has_adapter(self) -> bool:
        """Whether it is an adapter that training would change."""
        if (kind := self.tuning_args.adapter) is not None:
            return kind != adapters.NO_ADAPTER
        return bool(self._config and self._saved.adapter)

    @functools.cached_property
    def _cleaned_by(self) -> str:
        """What has cleaned the texts. It is what the model was saved with, until `tokenize` sees a cleaning at work."""
        saved, named = Task.resolve(self._config, can_grow=True).cleaned_by, self.script_args.preprocess
        return saved if named is None else BY_A_FUNCTION * bool(saved and named != NO_CLEANING)

    def _check_model(self) -> None:
        self._saved.check_supported()
        self._settings.check_model(self._saved)
        self.task.check_room(self.tokenizer)

    def _check_data(self, given: Iterable[Dataset]) -> None:
        """Check that the data sets which the trainer is about to use were prepared as the flags ask."""
        self._check_cleaning(given)
        needs_a_prompt = self.task.prompt != self.task.source_prefix or self._settings.data.teach_length
        if (needs_a_prompt or self._settings.teacher.label_with) and not self._has_tokenized:
            lacking = "the length in their prompt" if needs_a_prompt else "the teacher's labels"
            raise UsageError(f"This script tokenizes its rows itself, so they lack {lacking}. Use job.tokenize.")

    def _check_cleaning(self, given: Iterable[Dataset]) -> None:
        """The script's own cleaning will do, if it is seen at work or is the one that the model was tuned with."""
        if self._is_cleaning_settled or not Task.resolve(self._config, can_grow=True).cleaned_by:
            return
        prefix = self.task.source_prefix
        is_at_work = any(isinstance(rows, TokenizedDataset) and rows.is_cleaned(prefix) for rows in given)
        if not (is_at_work or self._cleaned_by == self._script()):
            raise UsageError(
                f"{self._saved.name_or_path} was tuned on cleaned text, and nothing cleans this run's. Name the same "
                "cleaning with --preprocess module:function, or pass --preprocess none if these texts need none."
            )
        self._is_cleaning_settled = True

    def _load(self) -> Any:
        args, data = self.training_args, self.data_args
        # A frozen decoder-only model is only ever multiplied in bfloat16, so a wide copy would be of no use.
        is_frozen = not args.do_train or self._has_adapter
        is_narrow = args.bf16 and is_frozen and families.is_decoder_only(self._config)
        model = self._saved.load_in("bfloat16" if is_narrow else "float32", self.backend, {})
        if self._fitted.positions is not None:
            model.resize_position_embeddings(self._fitted.positions)
        special_tokens.set_language(model, self.tokenizer, data.lang, data.forced_bos_token)
        self.task.store_in(model)
        if args.predict_with_generate and self.model_args.model_source == "builtin":
            check_settings(args.generation_settings(), model.generation_config)  # Training would come first otherwise.
        Task.of(as_model(model), self.tokenizer, args.generation_settings()).store_in(model)
        if args.do_train and (data.validation_split or self._settings.held_out.splits):
            # The dict itself is stored, since a script may read its data only after this.
            model.config.task_specific_params[HELD_OUT] = self._settings.held_out.splits
        return model

    def _save_settings(self, trainer: Seq2SeqTrainer) -> None:
        generation = trainer.generation_config
        values = self._settings.in_force(self.data_args, self.training_args)
        values |= dict.fromkeys(("num_beams", "generation_num_beams"), generation.num_beams)
        values |= {"generation_max_length": generation.longest, "generation_config": generation.to_dict()}
        is_only_evaluated = self._settings.is_in_place and not self.training_args.do_train
        if is_only_evaluated and (trained_with := self._folder.read_json(RUN_SETTINGS)):
            given = {name: values[name] for name in self._settings.given if name in values}
            values = trained_with | {"last_evaluated_with": given}
        self._folder.write_json(RUN_SETTINGS, values)
