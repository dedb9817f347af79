"""Seq2SeqTrainer, with the interface of the transformers class. It puts the parts together, and they do the work."""

import dataclasses
import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqport import identity, native, sharding, upstream
from seqport.api import card, hooks
from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.api.handing_over import Repository
from seqport.api.loading import prompting
from seqport.api.summarizer import writer_of
from seqport.backends import IGNORED_LABEL, Backend, Tensor
from seqport.backends.ranks import Replicas
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import TokenizedDataset, datasets, legibility
from seqport.data.converting import RowRequest
from seqport.data.datasets import Batch, Collator, Dataset
from seqport.data.reading import examples_from
from seqport.data.tables import as_rows
from seqport.errors import UsageError, check_counts
from seqport.generation import GenerationConfig
from seqport.inference import Task, Writer, predicting, special_tokens
from seqport.inference.writer import Weights
from seqport.metrics.base import Judge, Metric
from seqport.metrics.length import Limit
from seqport.models.parameters import weight_summary
from seqport.models.protocol import as_model
from seqport.objectives import request_for
from seqport.runs import RunFolder, checkpoints, contents
from seqport.runs.folder import Resume, parse_resume
from seqport.tokenization import Tokenizer
from seqport.tokenization.saving import make_portable
from seqport.training import checks, displays
from seqport.training.callbacks import Callbacks, EarlyStoppingCallback
from seqport.training.capturing import CapturingUpdater
from seqport.training.checkpointing import MADE_FROM, Checkpointer, describe_run
from seqport.training.evaluation import EvalPrediction, Evaluator, PredictionKeeper, PredictionOutput
from seqport.training.loaders import Loader, RepeatingLoader, loader_for
from seqport.training.loop import Requests, TrainingLoop
from seqport.training.objective import Objective, Setup
from seqport.training.optimizers import Optimizer, create_optimizer
from seqport.training.state import TrainerControl, TrainerState
from seqport.training.updates import Updater
from seqport.wording import printable

logger = logging.getLogger(__name__)


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, Any]


class Seq2SeqTrainer:
    """Trains and evaluates any `Seq2SeqModel`. Every rank makes the same calls, and the first alone writes."""

    def __init__(
        self,
        model: Any = None,
        args: Seq2SeqTrainingArguments | None = None,
        data_collator: Collator | None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | Mapping[str, Dataset] | None = None,
        processing_class: Tokenizer | None = None,
        model_init: Callable[[], Any] | None = None,
        *,
        metrics: Sequence[Metric] = (),
        compute_metrics: Callable[[EvalPrediction], Mapping[str, Any]] | None = None,
        callbacks: Sequence[Any] | None = None,
        tokenizer: Tokenizer | None = None,
        compute_loss_func: Callable[..., Tensor] | None = None,
        objective: Objective | None = None,
        **lacking: Any,
    ) -> None:
        upstream.TRAINER.check(lacking, inspect.signature(Seq2SeqTrainer).parameters)
        self.args = args = args or Seq2SeqTrainingArguments()
        if not isinstance(args, Seq2SeqTrainingArguments):
            raise UsageError("`args` must be seqport's Seq2SeqTrainingArguments. Import it from seqport.")
        if (model is None) == (model_init is None):
            raise UsageError("Give the trainer either `model` or `model_init`.")
        self._model_init = model_init
        self.processing_class = self.tokenizer = tokenizer if processing_class is None else processing_class
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self._adopt(model_init() if model_init else model)
        self.data_collator = data_collator or DataCollatorForSeq2Seq(self.processing_class, self.model)
        self.train_dataset = self._as_dataset(train_dataset, "train")
        self.eval_dataset = self._as_dataset(eval_dataset, "eval")
        self.metrics = [metrics] if callable(metrics) else list(metrics)
        self.compute_metrics = compute_metrics
        self.compute_loss_func = compute_loss_func
        self._hooks = hooks.Hooks(self, Seq2SeqTrainer)
        self._check_setup()
        self._judge = self._load_judge() if args.faithfulness_model else None
        self._objective = self._hooks.objective(args.build_objective(), objective)
        self._has_started_objective = False

        self.output_dir = args.output_path
        self._ranks = self.backend.ranks
        self._folder = RunFolder.at(self.output_dir, self._ranks)
        self._requests = Requests(self._folder)
        self._repository: Repository | None = None
        self._is_training = False
        self._writer_in_use: Writer | None = None  # while an evaluation runs
        self._results: dict[str, Any] = {}
        self._first_weights: list[float] | None = None
        self.state = TrainerState(is_world_process_zero=self._ranks.is_first)
        self.control = TrainerControl()
        self.optimizer: Optimizer | None = None
        # As a callback, an objective's own state goes into checkpoints.
        self.callbacks = Callbacks([self._objective] if hasattr(self._objective, "state_dict") else [])
        stopping = [EarlyStoppingCallback(args.early_stopping_patience)] if args.early_stopping_patience else []
        for callback in (*stopping, *(displays.wanted(args) if self._ranks.is_first else ()), *(callbacks or ())):
            self.add_callback(callback)
        if args.push_to_hub:  # A bad token is found now, and not after hours of training.
            self._ranks.on_first(self._open_repository)
        self._notify("on_init_end")

    @property
    def generation_config(self) -> GenerationConfig:
        """The settings in force. The model's own stay as they are."""
        return self.task.generation_config

    # Running

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **lacking: Any) -> TrainOutput:
        """Train, continuing an unfinished run in the output folder if there is one."""
        upstream.TRAINER.check(lacking, ["resume_from_checkpoint"])
        started = time.perf_counter()
        given = self.args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        resume = parse_resume(given)
        self._rejoin()
        if self._model_init is not None and self.optimizer is not None:  # An earlier call has trained this one.
            self._adopt(self._model_init())
            self._has_started_objective = False
        with self._folder.running():
            self._ranks.on_first(self._check_folder, resume)  # An objective may take long to start.
            metrics = self._train(self._loader(), resume, started)
        self._results |= metrics
        return TrainOutput(self.state.global_step, metrics["train_loss"], metrics)

    def evaluate(
        self,
        eval_dataset: Dataset | Mapping[str, Dataset] | None = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **gen_kwargs: Any,
    ) -> dict[str, Any]:
        """The loss and the metrics on a data set, or on each in a dict of them."""
        dataset = self._as_dataset(self.eval_dataset if eval_dataset is None else eval_dataset, "eval")
        if dataset is None:
            raise UsageError("There is nothing to evaluate. Pass `eval_dataset`.")
        metrics: dict[str, Any] = {}
        for suffix, part in _by_suffix(dataset).items():
            loaded = self.get_eval_dataloader(part)
            metrics |= self._evaluate(part, loaded, metric_key_prefix + suffix, gen_kwargs).metrics
        metrics["epoch"] = self.state.epoch
        self.log(metrics)
        self._notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(
        self, test_dataset: Dataset, ignore_keys: Any = None, metric_key_prefix: str = "test", **gen_kwargs: Any
    ) -> PredictionOutput:
        """Generated ids for every row, in order, with the loss and metrics if the rows have labels."""
        keepers = (each for each in self.callbacks if isinstance(each, PredictionKeeper) and not self._is_training)
        test_dataset = self._as_dataset(test_dataset, "predict")
        loaded = self.get_test_dataloader(test_dataset)
        output = self._evaluate(test_dataset, loaded, metric_key_prefix, gen_kwargs, next(keepers, None))
        self._notify("on_predict", metrics=output.metrics)
        return output

    # Hooks, which a subclass may override as it would in transformers

    def compute_loss(
        self, model: Any, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The mean over a batch's target tokens."""
        outputs = model(**inputs)
        if self.compute_loss_func is not None:
            loss = self.compute_loss_func(outputs, inputs["labels"], num_items_in_batch=num_items_in_batch)
        else:
            loss = hooks.mean_loss(self.backend, outputs, inputs["labels"], self.args.label_smoothing_factor)
        return (loss, outputs) if return_outputs else loss

    def prediction_step(
        self, model: Any, inputs: Batch, prediction_loss_only: bool, ignore_keys: Any = None, **gen_kwargs: Any
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """A batch's mean loss, generated ids and labels."""
        writer = self._searching(self._writer_in_use or self._writer(), gen_kwargs)
        batch = datasets.as_arrays(inputs)
        found: dict[str, Any] = dict.fromkeys(("loss", "ids", "labels"))
        if "labels" in batch:
            total, tokens = self._evaluator(writer).loss_of(writer, batch)
            found["loss"] = np.array(total / max(1, tokens), np.float32)
        if not prediction_loss_only:
            found |= {"ids": writer.generate(batch), "labels": batch.get("labels")}
        loss, ids, label_ids = self._prepare_inputs(found).values()
        return loss, ids, label_ids

    def get_train_dataloader(self) -> Any:
        """An override may return any data set, or an iterable of batches with `set_epoch` if it shuffles."""
        return self.train_dataset

    def get_eval_dataloader(self, eval_dataset: Dataset | None = None) -> Any:
        return self.eval_dataset if eval_dataset is None else eval_dataset

    def get_test_dataloader(self, test_dataset: Dataset) -> Any:
        return test_dataset

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> Any:
        """An override returns the places of an epoch's rows. None leaves their order to the arguments."""
        return None

    def _prepare_inputs(self, inputs: Batch) -> dict[str, Any]:
        return self._hooks.as_tensors(inputs)

    # Saving

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        folder = RunFolder.at(Path(output_dir).expanduser(), self._ranks) if output_dir else self._folder
        folder = self._folder if folder.path == self.output_dir else folder
        with self._whole_model():
            folder.save_model(self._write_model, self._save_tokenizer)
        if self.args.push_to_hub and output_dir is None:
            self._upload("Save the model")

    def save_state(self) -> None:
        self._folder.write_json(checkpoints.STATE, dataclasses.asdict(self.state))

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        self._folder.write_json(f"{split}_results.json", metrics)
        if combined:
            earlier = self._folder.read_json(contents.ALL_RESULTS)
            others = {name: value for name, value in earlier.items() if not name.startswith(f"{split}_")}
            self._folder.write_json(contents.ALL_RESULTS, others | dict(metrics))

    def create_model_card(self, **metadata: Any) -> None:
        """Write README.md. `metadata`, such as `language` or `license`, goes into its header."""
        if not self._ranks.is_first:
            return
        rows = {"training rows": self.train_dataset, "validation rows": self.eval_dataset}
        facts: dict[str, Any] = {name: datasets.length_of(each) for name, each in rows.items()}
        facts |= {"steps": self.state.global_step, "epochs": self.state.epoch, "objective": self._objective.identity}
        saved = self._folder.read_json(contents.ALL_RESULTS)  # A script has added its own figures there.
        run = card.Run(self.args, facts, self._results, self._folder.read_json(contents.WARNINGS), saved)
        address = self._repository.name if self._repository else "."
        text = card.text(self.model, self.processing_class, self.task, run, address, metadata)
        self._folder.write(contents.CARD, text)

    def push_to_hub(self, commit_message: str = "End of training", **metadata: Any) -> str | None:
        """Upload the model, its results and its card. The first rank gets the commit's address."""
        upstream.TRAINER.check({name: metadata.pop(name) for name in upstream.TRAINER.names if name in metadata})
        self.save_model(self.output_dir)
        return self._upload(commit_message, **metadata)

    # Logs and callbacks

    def log(self, logs: Mapping[str, Any], start_time: float | None = None) -> None:
        logs = {**logs, "epoch": self.state.epoch}
        self.state.log_history.append({**logs, "step": self.state.global_step})
        self._notify("on_log", logs=logs)

    def log_metrics(self, split: str, metrics: Mapping[str, Any]) -> None:
        if self._ranks.is_first:
            print(printable(displays.metrics_table(split, metrics)))

    def add_callback(self, callback: Any) -> None:
        self.callbacks.append(callback() if isinstance(callback, type) else callback)

    def remove_callback(self, callback: Any) -> None:
        self.callbacks[:] = [other for other in self.callbacks if callback not in (other, type(other))]

    def pop_callback(self, callback: Any) -> Any:
        found = next((other for other in self.callbacks if callback in (other, type(other))), None)
        self.remove_callback(found)
        return found

    def is_world_process_zero(self) -> bool:
        return self._ranks.is_first

    def is_local_process_zero(self) -> bool:
        return self.is_world_process_zero()

    def _notify(self, event: str, **details: Any) -> None:
        details |= {"model": self.model, "processing_class": self.processing_class, "optimizer": self.optimizer}
        self.callbacks.notify(event, self.args, self.state, self.control, **details)

    # Setting up

    def _adopt(self, model: Any) -> None:
        args = self.args
        self.model = native.adopt(model, "cpu" if args.use_cpu else "auto")
        self.backend: Backend = self.model.backend
        members = as_model(self.model)
        given = {
            "seed": args.seed,
            "whole_sentences": args.whole_sentences,
            "model_source": members.library or "builtin",
        }
        given["system_prompt"] = getattr(self.processing_class, "system_prompt", None)
        self.task = Task.of(members, self.processing_class, args.generation_settings(), **given)
        self._learn_from(self.train_dataset)
        if args.gradient_checkpointing:
            if members.gradient_checkpointing_enable is None:
                raise UsageError("This model has no gradient_checkpointing_enable. Turn `gradient_checkpointing` off.")
            members.gradient_checkpointing_enable()

    def _as_dataset(self, given: Any, split: str) -> Any:
        """A DataFrame of texts is read and tokenized as the script would its file. One of token ids is a list."""
        if type(given) is dict:
            return {name: self._as_dataset(part, split) for name, part in given.items()}
        if (rows := as_rows(given)) is given:
            return given
        if "input_ids" in given or not isinstance(self.data_collator, DataCollatorForSeq2Seq):
            return rows
        if self.processing_class is None:
            raise UsageError("A DataFrame without `input_ids` must be tokenized. Pass `processing_class`.")
        task = self.task
        request = RowRequest(None, None, None, split != "predict", None, task.source_template, task.image_column)
        return TokenizedDataset(
            examples_from(rows, request_for(self.args, split, request)),
            prompting(self.processing_class, as_model(self.model).config_values),
            prefix=task.source_prefix,
            prompt=task.prompt_for(split),
            max_source_length=task.max_source_length,
            max_target_length=task.max_target_length if split == "train" else task.val_max_target_length,
            long_documents=task.long_documents,
        )

    def _learn_from(self, dataset: Dataset | None) -> None:
        if isinstance(dataset, TokenizedDataset):
            self.task = self.task.trained_on(dataset)
        elif dataset is not None and self.generation_config.shortest:
            pad = self.generation_config.pad_token_id
            self.task = self.task.taught(int((ids != pad).sum()) for ids in checks.sampled_labels(dataset))

    def _check_setup(self) -> None:
        args, device = self.args, self.backend.device
        args.apply_to(self.backend)
        if args.use_cpu and device != "cpu":
            raise UsageError(f"`use_cpu` is set, but the model is on the {device}. Load it with `device='cpu'`.")
        if self.eval_dataset is None and (args.eval_strategy != "no" or args.eval_on_start):
            raise UsageError("Evaluation in training needs an `eval_dataset`. Pass one, or set `eval_strategy='no'`.")
        if self.compute_metrics is not None and not (args.predict_with_generate or args.prediction_loss_only):
            raise UsageError("`compute_metrics` gets generated ids, never logits. Set `predict_with_generate=True`.")
        if self.processing_class is None and (self.metrics or args.faithfulness_model):
            raise UsageError("`metrics` and `faithfulness_model` score text, so the trainer needs `processing_class`.")

    def _check_folder(self, resume: Resume) -> None:
        self._folder.check_model_writable(self._save_tokenizer)
        self._folder.check_writable(
            ["train_results.json", contents.ALL_RESULTS, *[contents.CARD] * self.args.push_to_hub]
        )
        self._folder.check_trainable(resume, self.args.overwrite_output_dir)

    def _load_judge(self) -> Judge:
        judge = self.args.load_judge(self.backend)
        if known := [rows for rows in (self.train_dataset, self.eval_dataset) if isinstance(rows, TokenizedDataset)]:
            judge.choose_for([row.as_read for row in legibility.sample(known[0].examples)])
        return judge

    def _started_objective(self) -> Objective:
        if not self._has_started_objective:
            judge = functools.cache(lambda: self._judge or self._load_judge())
            self._objective.start(Setup(self.model, self.processing_class, self.args, self.task, self._folder, judge))
            self._has_started_objective = True
        return self._objective

    def _fit_to(self, dataset: Dataset, *to_evaluate: Dataset) -> None:
        for part in to_evaluate:
            datasets.check(part, "The data to evaluate")
        self._notify("on_data", datasets=[dataset, *to_evaluate])
        if not self._is_training:  # While it trains, the optimizer holds the tables as they are.
            largest_ids = checks.largest_ids(dataset, *to_evaluate)
            special_tokens.grow_for(as_model(self.model), self.processing_class, largest_ids)
            checks.ranks_agree(self.model, self.args, [dataset, *to_evaluate])

    # Training

    def _loader(self) -> Loader:
        dataset = self._as_dataset(self.get_train_dataloader(), "train")
        if dataset is None:
            raise UsageError("There is nothing to train on. Pass `train_dataset`.")
        datasets.check(dataset, "`train_dataset`")
        self._learn_from(dataset)
        self._fit_to(dataset, *_by_suffix(self.eval_dataset).values())
        legibility.check(dataset, self.processing_class, self.task.source_prefix, is_for_training=True)
        for part in _by_suffix(self.eval_dataset).values():  # It would otherwise be refused only after training.
            predicting.check_readable(self._writer(), part, self._judge)
        checks.labels_end_once(dataset, self.generation_config, self.processing_class)
        rows = self._started_objective().rows(dataset)
        loader = loader_for(rows, self.data_collator, self.args, self._ranks, self._hooks.sampler_for(rows))
        return loader if self._objective.repeats == 1 else RepeatingLoader(loader, self._objective.repeats)

    def _train(self, loader: Loader, resume: Resume, started: float) -> dict[str, Any]:
        args = self.args
        run = describe_run(self.model, loader, args, self._objective.identity)
        run[MADE_FROM] = {name: identity.digest(x) for name, x in self._objective.made_from().items()}
        judge = self._judge.signature() if self._judge else None
        run["eval_data"] = [judge, *map(datasets.fingerprint, _by_suffix(self.eval_dataset).values())]
        run["first_weights"] = self._starting_weights()
        self.state = TrainerState(
            is_local_process_zero=self._ranks.is_first, is_world_process_zero=self._ranks.is_first
        )
        self.control = TrainerControl()
        self.optimizer = None  # A card may have no room for an earlier call's beside the new one.
        self.optimizer = create_optimizer(self._replicas(), args)
        checkpointer = Checkpointer(
            self._folder, args, run, self.model, self._write_model, self.optimizer, self.state, self.callbacks
        )
        with self._requests.listening(), self._training():
            progress = checkpointer.start(resume, loader.steps_per_epoch)
            metrics = TrainingLoop(
                args=args,
                state=self.state,
                control=self.control,
                progress=progress,
                loader=loader,
                updater=self._updater(self.optimizer),
                checkpointer=checkpointer,
                requests=self._requests,
                notify=self._notify,
                log=self.log,
                evaluate=self.evaluate,
            ).train(started)
            self.save_state()
            self._folder.write_json(contents.LOSS_CURVE, progress.curves())
            self._folder.end_training(self.state.global_step)
        return metrics | ({"train_samples": len(loader.dataset)} if self._objective.identity else {})

    def _updater(self, optimizer: Optimizer) -> Updater:
        counts_padding = getattr(self.data_collator, "label_pad_token_id", IGNORED_LABEL) != IGNORED_LABEL
        parts = (self.model, self._objective, optimizer, self.state.max_steps, self._notify, counts_padding)
        if self.args.capture == "all":
            return CapturingUpdater(*parts, self._hooks.dense_loss(self._objective))
        return Updater(*parts)

    def _replicas(self) -> Replicas:
        model, parameters = as_model(self.model), self.model.trainable_parameters()
        if not self.args.fsdp or self._ranks.size == 1:
            return self.backend.replicas(parameters, may_repeat=self.args.auto_find_batch_size)
        layers = model.named_layers() if self._objective.makes_one_pass else []
        return sharding.sharded(self.backend, parameters, model.tensors(), layers)

    def _starting_weights(self) -> list[float] | None:
        if self._first_weights is None and as_model(self.model).name_or_path:
            self._first_weights = weight_summary(self.backend, self.model.trainable_parameters())
        return self._first_weights

    @contextmanager
    def _training(self) -> Iterator[None]:
        self._is_training = True
        try:
            yield
        finally:
            self._is_training = False

    def _rejoin(self) -> None:
        """A sharded run that was stopped has left the weights in parts."""
        if self.optimizer is not None and not self._is_training:
            self.optimizer.replicas.rejoin()

    def _whole_model(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.optimizer is None else self.optimizer.replicas.whole()

    # Evaluating

    def _evaluate(
        self,
        dataset: Dataset,
        loaded: Dataset,
        prefix: str,
        settings: Mapping[str, Any],
        keeper: PredictionKeeper | None = None,
    ) -> PredictionOutput:
        datasets.check(loaded, "The data to evaluate")
        self._rejoin()
        self._fit_to(loaded)
        outside, self._writer_in_use = self._writer_in_use, self._searching(self._writer(), settings)
        try:
            with self._whole_model(), self.backend.capturing(self.args.capture):
                output = self._evaluator(self._writer_in_use).run(loaded, dataset, prefix, keeper)
        finally:
            self._writer_in_use = outside  # This lets the prepared weights go.
        self._results |= output.metrics
        return output

    def _writer(self) -> Writer:
        """A new one each time, because it prepares the weights as they are now."""
        model = as_model(self.model)
        tokenizer = prompting(self.processing_class, model.config_values)
        return writer_of(Weights(model), tokenizer, self.task, self.args.per_device_eval_batch_size)

    def _searching(self, writer: Writer, settings: Mapping[str, Any]) -> Writer:
        given = {name: value for name, value in settings.items() if value is not None}
        own = {name: given.pop(name) for name in ("seed", "whole_sentences") if name in given}
        limit = {name: given.pop(name, None) for name in ("max_words", "sentences")}
        check_counts(**limit)
        task = writer.task.searching(writer.model, writer.tokenizer, given) if given else writer.task
        writer = dataclasses.replace(writer, task=dataclasses.replace(task, **own))
        return writer.within(Limit(*(count or 0 for count in limit.values()))) if any(limit.values()) else writer

    def _evaluator(self, writer: Writer) -> Evaluator:
        return Evaluator(
            args=self.args,
            backend=self.backend,
            writer=writer,
            collate=self.data_collator,
            loss=lambda batch: self._hooks.loss(self.model, batch, None),
            metrics=self.metrics,
            judge=self._judge,
            compute_metrics=self.compute_metrics,
            of_the_objective=self._started_objective().evaluate,
            notify=self._notify,
            should_stop=lambda: self._requests.signal > 0,
            hooked_step=self._hooks.predicted if self._hooks.is_overridden("prediction_step") else None,
        )

    # Writing and uploading

    def _write_model(self, folder: Path) -> None:
        with self.task.lent_to(self.model):
            self.model.save_pretrained(folder)
        self._save_tokenizer(folder)
        make_portable(folder)

    def _save_tokenizer(self, folder: Path) -> None:
        if self.processing_class is not None:
            self.processing_class.save_pretrained(str(folder))

    def _upload(self, message: str, **metadata: Any) -> str | None:
        self.create_model_card(**metadata)
        self._notify("on_push_begin")
        return self._ranks.on_first(lambda: self._open_repository().upload(self.output_dir, message))

    def _open_repository(self) -> Repository:
        if self._repository is None:
            name = self.args.hub_model_id or self.output_dir.resolve().name
            self._repository = Repository(name, self.args.hub_token, self.args.hub_private_repo)
        return self._repository


def _by_suffix(dataset: Dataset | Mapping[str, Dataset] | None) -> dict[str, Dataset]:
    """The data sets to evaluate, each under what its metrics' names gain."""
    if isinstance(dataset, Mapping):
        return {f"_{name}": part for name, part in dataset.items()}
    return {} if dataset is None else {"": dataset}
