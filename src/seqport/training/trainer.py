"""Seq2SeqTrainer, with the interface of the transformers class. It puts the parts together, and they do the work."""

import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from seqport import identity, upstream
from seqport.backends import Backend, Tensor
from seqport.backends.replicas import Replicas
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.inference import Summarizer, agreement, generation_settings, inputs
from seqport.models import native
from seqport.models.parameters import weight_summary
from seqport.models.protocol import OptionalMembers
from seqport.objectives import Objective, Setup
from seqport.runs import RunFolder, resuming
from seqport.runs.contents import ALL_RESULTS, CARD, LOSS_CURVE
from seqport.runs.folder import Resume
from seqport.runs.requests import Requests
from seqport.training import datasets, displays, labels, ranks_agree
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.callbacks import Callbacks, EarlyStoppingCallback
from seqport.training.checkpointing import Checkpointer, describe_run
from seqport.training.device_updates import DeviceUpdater
from seqport.training.evaluation import EvalPrediction, Evaluator, PredictionOutput
from seqport.training.hooks import Hooks
from seqport.training.loaders import Loader, RepeatingLoader, loader_for
from seqport.training.loop import TrainingLoop, planned_state
from seqport.training.optimizers import Optimizer, create_optimizer
from seqport.training.predicting import score_resumably
from seqport.training.saving import Saving
from seqport.training.state import TrainerControl, TrainerState
from seqport.training.updates import Updater
from seqport.wording import printable

logger = logging.getLogger(__name__)


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, Any]


class Seq2SeqTrainer(Hooks, Saving):
    """Trains and evaluates any `Seq2SeqModel`. Override its hooks to change how."""

    def __init__(
        self,
        model: Any = None,
        args: Seq2SeqTrainingArguments | None = None,
        data_collator: datasets.Collator | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        model_init: Callable[[], Any] | None = None,
        *,
        compute_metrics: Callable[[EvalPrediction], Mapping[str, Any]] | None = None,
        callbacks: Sequence[Any] | None = None,
        tokenizer: Any = None,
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
        self._generation = args.generation_settings()
        self.processing_class = self.tokenizer = tokenizer if processing_class is None else processing_class
        self._adopt(model_init() if model_init else model)
        self.data_collator = data_collator or DataCollatorForSeq2Seq(self.processing_class, self.model)
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self.compute_metrics = compute_metrics
        self.compute_loss_func = compute_loss_func
        self._check_hooks()
        self._check_setup()
        self.judging = self._load_judge() if args.faithfulness_model else None
        self._objective = self._chosen_objective(objective)
        self._has_started_objective = False

        self.output_dir = args.output_path
        self._ranks = self.backend.ranks
        self._folder = RunFolder.at(self.output_dir, self._ranks)
        self._requests = Requests(self._folder)
        self.warnings: set[str] = set()
        self._is_training = False
        self._evaluator_with = lambda **more: self._evaluator(more)
        self._results: dict[str, Any] = {}
        self._first_weights: list[float] | None = None
        self.state = TrainerState(is_world_process_zero=self._ranks.is_first)
        self.control = TrainerControl()
        self.optimizer: Optimizer | None = None
        self.callbacks = Callbacks([self._objective] if hasattr(self._objective, "state_dict") else [])  # to be saved
        stopping = [EarlyStoppingCallback(args.early_stopping_patience)] if args.early_stopping_patience else []
        for callback in (*stopping, *(displays.wanted(args) if self._ranks.is_first else ()), *(callbacks or ())):
            self.add_callback(callback)
        if args.push_to_hub:  # now, so that a bad token is not found after hours of training
            self._ranks.on_first(self._open_repository)
        self._notify("on_init_end")

    # Running

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **lacking: Any) -> TrainOutput:
        """Train, continuing an unfinished run in the output folder if there is one."""
        upstream.TRAINER.check(lacking, ["resume_from_checkpoint"])
        started = time.perf_counter()
        resume = self.args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        self._rejoin()
        if self._model_init is not None and self.optimizer is not None:  # an earlier call has trained this one
            self._adopt(self._model_init())
            self._has_started_objective = False
        with self._folder.running():
            self._ranks.on_first(
                self._check_folder, resuming.parse_resume(resume)
            )  # An objective may take long to start.
            metrics = self._train(self._loader(), resuming.parse_resume(resume), started)
        self._results |= metrics
        return TrainOutput(self.state.global_step, metrics["train_loss"], metrics)

    def _check_folder(self, resume: Resume) -> None:
        self._folder.check_model_writable(self._save_tokenizer)
        self._folder.check_writable(["train_results.json", ALL_RESULTS, *[CARD] * self.args.push_to_hub])
        self._folder.check_trainable(resume, self.args.overwrite_output_dir)

    def _loader(self) -> Loader:
        dataset = self.get_train_dataloader()
        if dataset is None:
            raise UsageError("There is nothing to train on. Pass `train_dataset`.")
        datasets.check(dataset, "`train_dataset`")
        self._fit_to(dataset, *_by_suffix(self.eval_dataset).values())
        ranks_agree.check(self.model, self.args, [dataset, *_by_suffix(self.eval_dataset).values()])
        rows = self._started_objective().rows(dataset)
        loader = loader_for(rows, self.data_collator, self.args, self._ranks, self._sampler_for(rows))
        return loader if self._objective.repeats == 1 else RepeatingLoader(loader, self._objective.repeats)

    def _train(self, loader: Loader, resume: Resume, started: float) -> dict[str, Any]:
        args = self.args
        run = describe_run(self.model, loader, args, self._objective.identity)
        run[resuming.MADE_FROM] = {name: identity.digest(x) for name, x in self._objective.made_from().items()}
        judge = self.judging.judge.signature() if self.judging else None
        run["eval_data"] = [judge, *map(datasets.fingerprint, _by_suffix(self.eval_dataset).values())]
        run["first_weights"] = self._starting_weights()
        self.state = planned_state(args, loader.steps_per_epoch, self._ranks.is_first)
        self.control = TrainerControl()
        self.optimizer = None  # a card may have no room for an earlier call's beside the new one
        self.optimizer = create_optimizer(self._replicas(), args)
        checkpointer = Checkpointer(
            self._folder, args, run, self.model, self._write_model, self.optimizer, self.state, self.callbacks
        )
        with self._requests.listening(), self._training():
            progress = checkpointer.start(resume)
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
            self._folder.write_json(LOSS_CURVE, progress.curves())
            self._folder.end_training(self.state.global_step)
        return metrics | ({"train_samples": len(loader.dataset)} if self._objective.identity else {})

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval", **gen_kwargs: Any
    ) -> dict[str, Any]:
        """The loss and `compute_metrics` on a data set, or on each in a dict of them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise UsageError("There is nothing to evaluate. Pass `eval_dataset`.")
        metrics: dict[str, Any] = {}
        for suffix, part in _by_suffix(dataset).items():
            loaded = self.get_eval_dataloader(part)
            metrics |= self._score(part, loaded, metric_key_prefix + suffix, gen_kwargs).metrics
        metrics["epoch"] = self.state.epoch
        self.log(metrics)
        self._notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(
        self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test", **gen_kwargs: Any
    ) -> PredictionOutput:
        """Generated ids for every row, in order, with the loss and metrics if the rows have labels."""
        resumes = self._folder.is_held and not self._is_training  # in a script, whose folder it is
        output = self._score(
            test_dataset, self.get_test_dataloader(test_dataset), metric_key_prefix, gen_kwargs, resumes
        )
        self._notify("on_predict", metrics=output.metrics)
        return output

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

    def _adopt(self, model: Any) -> None:
        self.model: Any = native.adopt(model, "cpu" if self.args.use_cpu else "auto")
        self.backend: Backend = self.model.backend
        agreement.reconcile(self.model, self.processing_class)
        members = OptionalMembers.of(self.model)
        self.generation_config = generation_settings.resolve(self.model, self._generation, self.processing_class)
        if isinstance(members.generation_config, GenerationConfig):  # so that the run's settings are saved with it
            self.model.generation_config = self.generation_config
            if members.config is not None:
                inputs.store_generation(members.config, self.generation_config, self.args.whole_sentences)
        if self.args.gradient_checkpointing:
            if members.gradient_checkpointing_enable is None:
                raise UsageError("This model has no gradient_checkpointing_enable. Turn `gradient_checkpointing` off.")
            members.gradient_checkpointing_enable()

    def _check_setup(self) -> None:
        args, device = self.args, self.backend.device
        args.apply_to(self.backend)
        if args.use_cpu and device != "cpu":
            raise UsageError(f"`use_cpu` is set, but the model is on the {device}. Load it with `device='cpu'`.")
        if self.eval_dataset is None and (args.eval_strategy != "no" or args.eval_on_start):
            raise UsageError("Evaluation in training needs an `eval_dataset`. Pass one, or set `eval_strategy='no'`.")
        if self.compute_metrics is not None and not (args.predict_with_generate or args.prediction_loss_only):
            raise UsageError("`compute_metrics` gets generated ids, never logits. Set `predict_with_generate=True`.")

    def _replicas(self) -> Replicas:
        model, parameters = self.model, self.model.trainable_parameters()
        if not self.args.fsdp or self._ranks.size == 1:
            return self.backend.replicas(parameters, may_repeat=self.args.auto_find_batch_size)
        everything = dict(model.named_parameters()) if hasattr(model, "named_parameters") else parameters
        layers = OptionalMembers.of(model).named_layers() if self._objective.makes_one_pass else []
        return self.backend.sharded(parameters, everything, layers)

    def _rejoin(self) -> None:
        """A sharded run that was stopped has left the weights in parts."""
        if self.optimizer is not None and not self._is_training:
            self.optimizer.replicas.rejoin()

    def _updater(self, optimizer: Optimizer) -> Updater:
        kind = DeviceUpdater if self.backend.shapes.stays_on_device and not self.args.fp16 else Updater
        return kind(self.model, self._objective, optimizer, self.state.max_steps, self._notify)

    def _started_objective(self) -> Objective:
        if not self._has_started_objective:
            judge = functools.cache(lambda: (self.judging or self._load_judge()).judge)
            self._objective.start(
                Setup(self.model, self.processing_class, self.args, self.generation_config, self._folder, judge)
            )
            self._has_started_objective = True
        return self._objective

    def _load_judge(self) -> Any:
        from seqport.training.judging import Judging

        return Judging(self.args, self.model, self.processing_class)

    def _starting_weights(self) -> list[float] | None:
        if self._first_weights is None and OptionalMembers.of(self.model).name_or_path:
            self._first_weights = weight_summary(self.backend, self.model.trainable_parameters())
        return self._first_weights

    @contextmanager
    def _training(self) -> Iterator[None]:
        self._is_training = True
        try:
            yield
        finally:
            self._is_training = False

    def _fit_to(self, dataset: Any, *to_evaluate: Any) -> None:
        for part in to_evaluate:
            datasets.check(part, "The data to evaluate")
        if not self._is_training:  # the optimizer holds the tables as they are
            agreement.grow_for(self.model, self.processing_class, labels.largest_ids(dataset, *to_evaluate))
        for problem in labels.problems(dataset, self.generation_config, self.processing_class):
            if problem not in self.warnings:
                self.warnings.add(problem)
                logger.warning("%s", problem)

    def _score(
        self, dataset: Any, loaded: Any, prefix: str, overrides: Mapping[str, Any], resumes: bool = False
    ) -> PredictionOutput:
        started = time.perf_counter()
        datasets.check(loaded, "The data to evaluate")
        self._rejoin()
        self._fit_to(loaded)
        if not self._is_training:
            ranks_agree.check(self.model, self.args, [loaded])
        evaluator = self._evaluator(overrides)
        outside = self._evaluator_with
        self._evaluator_with = lambda **more: self._evaluator({**overrides, **more}) if more else evaluator
        try:
            keeping = (prefix, self._folder, self._notify)
            with self._whole_model():
                scored = score_resumably(evaluator, loaded, *keeping) if resumes else evaluator.score(loaded)
                output = evaluator.output(scored, prefix, dataset, started)
        finally:
            self._evaluator_with = outside  # which lets the prepared weights go
        self._results |= output.metrics
        return output

    def _evaluator(self, overrides: Mapping[str, Any]) -> Evaluator:
        """A new one each time, because it prepares the weights as they are now."""
        args = self.args
        settings: dict[str, Any] = {"seed": args.seed, "batch_size": args.per_device_eval_batch_size}
        settings["whole_sentences"] = args.whole_sentences
        settings |= self._generation | {"max_length": self.generation_config.longest, "max_new_tokens": None}
        settings |= {name: value for name, value in overrides.items() if value is not None}
        return Evaluator(
            args=args,
            summarizer=Summarizer(self.model, tokenizer=self.processing_class, **settings),
            compute_loss=self._loss,
            compute_metrics=self.compute_metrics,
            collate=self.data_collator,
            notify=self._notify,
            should_stop=lambda: self._requests.signal > 0,
            predict_batch=self._predicted if self._is_overridden("prediction_step") else None,
            scorers=[self._started_objective().evaluate, *filter(None, [self.judging])],
        )


def _by_suffix(dataset: Any) -> dict[str, Any]:
    """The data sets to evaluate, each under what its metrics' names gain."""
    if isinstance(dataset, Mapping):
        return {f"_{name}": part for name, part in dataset.items()}
    return {} if dataset is None else {"": dataset}
