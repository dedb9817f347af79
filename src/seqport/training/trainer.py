"""Seq2SeqTrainer, with the interface of the transformers class. It puts the parts together, and they do the work."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqport.backends import Backend, Tensor
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.inference import Summarizer, generation_settings
from seqport.models import native
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, OptionalMembers
from seqport.runs import RunFolder, publishing, resuming
from seqport.runs.requests import Requests
from seqport.training import datasets, displays
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.callbacks import Callbacks, EarlyStoppingCallback
from seqport.training.checkpointing import Checkpointer, describe_run, weight_summary
from seqport.training.evaluation import EvalPrediction, Evaluator, PredictionOutput
from seqport.training.loaders import loader_for
from seqport.training.loop import TrainingLoop, planned_state
from seqport.training.optimizers import Optimizer, create_optimizer
from seqport.training.state import TrainerControl, TrainerState
from seqport.training.updates import Updater

_IN_THE_CARD = (
    *("optim", "learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay", "max_grad_norm"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "label_smoothing_factor", "seed"),
)


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, Any]


class Seq2SeqTrainer:
    """Trains and evaluates any `Seq2SeqModel`. Override `compute_loss` or `get_train_dataloader` to change how."""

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
    ) -> None:
        self.args = args = args or Seq2SeqTrainingArguments()
        if not isinstance(args, Seq2SeqTrainingArguments):
            raise UsageError("`args` must be seqport's Seq2SeqTrainingArguments. Import it from seqport.")
        if (model is None) == (model_init is None):
            raise UsageError("Give the trainer either `model` or `model_init`.")
        self._model_init = model_init
        self._generation = args.generation_settings()
        self._adopt(model_init() if model_init else model)
        self.processing_class = self.tokenizer = tokenizer if processing_class is None else processing_class
        self.data_collator = data_collator or DataCollatorForSeq2Seq(self.processing_class, self.model)
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self.compute_metrics = compute_metrics
        self._check_setup()

        self.output_dir = args.output_path
        self._ranks = self.backend.ranks
        self._folder = RunFolder.at(self.output_dir, self._ranks)
        self._requests = Requests(self._folder)
        self._results: dict[str, Any] = {}
        self._repository: publishing.Repository | None = None
        self._first_weights: list[float] | None = None
        self.state = TrainerState(is_world_process_zero=self._ranks.is_first)
        self.control = TrainerControl()
        self.optimizer: Optimizer | None = None
        self.callbacks = Callbacks()
        stopping = [EarlyStoppingCallback(args.early_stopping_patience)] if args.early_stopping_patience else []
        for callback in (*stopping, *(displays.wanted(args) if self._ranks.is_first else ()), *(callbacks or ())):
            self.add_callback(callback)
        if args.push_to_hub:  # now, so that a bad token is not found after hours of training
            self._ranks.on_first(self._open_repository)
        self._notify("on_init_end")

    # Hooks

    def compute_loss(self, model: Any, inputs: Batch, dropout: Dropout | None = None) -> tuple[Tensor, int]:
        """A batch's loss summed over its target tokens, and their number. `dropout` is None in evaluation."""
        return model.loss(inputs, label_smoothing=self.args.label_smoothing_factor, dropout=dropout)

    def get_train_dataloader(self) -> Any:
        """An override may return any data set, or an iterable of batches with `set_epoch` if it shuffles."""
        return self.train_dataset

    # Running

    def train(self, resume_from_checkpoint: str | Path | bool | None = None) -> TrainOutput:
        """Train, continuing an unfinished run in the output folder if there is one."""
        started = time.perf_counter()
        args = self.args
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        if self._model_init is not None and self.optimizer is not None:  # an earlier call has trained this one
            self._adopt(self._model_init())
        loader = loader_for(self.get_train_dataloader(), self.data_collator, args, self._ranks)
        run = describe_run(self.model, loader, args) | {"first_weights": self._starting_weights()}
        self.state = planned_state(args, loader.steps_per_epoch, self._ranks.is_first)
        self.control = TrainerControl()
        self.optimizer = create_optimizer(self.backend, self.model.trainable_parameters(), args)
        checkpointer = Checkpointer(
            self._folder, args, run, self.model, self._write_model, self.optimizer, self.state, self.callbacks
        )
        with self._folder.running(), self._requests.listening():
            metrics = TrainingLoop(
                args=args,
                state=self.state,
                control=self.control,
                progress=checkpointer.start(resuming.parse_resume(resume)),
                loader=loader,
                updater=Updater(self.model, self.compute_loss, self.optimizer, self.state.max_steps, self._notify),
                checkpointer=checkpointer,
                requests=self._requests,
                notify=self._notify,
                log=self.log,
                evaluate=self.evaluate,
            ).train(started)
            self.save_state()
            self._folder.end_training(self.state.global_step)
        self._results |= metrics
        return TrainOutput(self.state.global_step, metrics["train_loss"], metrics)

    def evaluate(
        self, eval_dataset: Any = None, *, metric_key_prefix: str = "eval", **gen_kwargs: Any
    ) -> dict[str, Any]:
        """The loss and `compute_metrics` on a data set, or on each in a dict of them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise UsageError("There is nothing to evaluate. Pass `eval_dataset`.")
        named = {f"_{name}": x for name, x in dataset.items()} if isinstance(dataset, Mapping) else {"": dataset}
        metrics: dict[str, Any] = {}
        for suffix, part in named.items():
            metrics |= self._score(part, metric_key_prefix + suffix, gen_kwargs).metrics
        metrics["epoch"] = self.state.epoch
        self.log(metrics)
        self._notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(self, test_dataset: Any, *, metric_key_prefix: str = "test", **gen_kwargs: Any) -> PredictionOutput:
        """Generated ids for every row, in order, with the loss and metrics if the rows have labels."""
        output = self._score(test_dataset, metric_key_prefix, gen_kwargs)
        self._notify("on_predict", metrics=output.metrics)
        return output

    # Saving

    def save_model(self, output_dir: str | Path | None = None) -> None:
        folder = RunFolder.at(Path(output_dir), self._ranks) if output_dir else self._folder
        (self._folder if folder.path == self.output_dir else folder).save_model(self._write_model)
        if self.args.push_to_hub and output_dir is None:
            self._upload("Save the model")

    def save_state(self) -> None:
        self._folder.write_json("trainer_state.json", dataclasses.asdict(self.state))

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        self._folder.write_json(f"{split}_results.json", metrics)
        if combined:
            earlier = self._folder.read_json("all_results.json")
            others = {name: value for name, value in earlier.items() if not name.startswith(f"{split}_")}
            self._folder.write_json("all_results.json", others | dict(metrics))

    def create_model_card(self, **metadata: Any) -> None:
        """Write README.md. `metadata`, such as `language` or `license`, goes into its header."""
        facts = {"backend": self.backend.name, "device": self.backend.device, "ranks": self._ranks.size}
        facts |= {"dtype": self.args.compute_dtype, "steps": self.state.global_step, "epochs": self.state.epoch}
        facts |= {"num_beams": self.generation_config.num_beams, "max_length": self.generation_config.longest}
        facts |= {setting: getattr(self.args, setting) for setting in _IN_THE_CARD}
        name = self.args.run_name or self.output_dir.resolve().name
        base = OptionalMembers.of(self.model).name_or_path
        self._folder.write("README.md", publishing.model_card(name, base, facts, self._results, metadata))

    def push_to_hub(self, commit_message: str = "End of training", **metadata: Any) -> str | None:
        """Upload the model, its results and its card. The first rank gets the commit's address."""
        self.save_model(self.output_dir)
        return self._upload(commit_message, **metadata)

    # Logs and callbacks

    def log(self, logs: Mapping[str, Any]) -> None:
        logs = {**logs, "epoch": self.state.epoch}
        self.state.log_history.append({**logs, "step": self.state.global_step})
        self._notify("on_log", logs=logs)

    def log_metrics(self, split: str, metrics: Mapping[str, Any]) -> None:
        if self._ranks.is_first:
            print(displays.metrics_table(split, metrics))

    def add_callback(self, callback: Any) -> None:
        self.callbacks.append(callback() if isinstance(callback, type) else callback)

    def remove_callback(self, callback: Any) -> None:
        self.callbacks[:] = [other for other in self.callbacks if callback not in (other, type(other))]

    def is_world_process_zero(self) -> bool:
        return self._ranks.is_first

    def _notify(self, event: str, **details: Any) -> None:
        details |= {"model": self.model, "processing_class": self.processing_class, "optimizer": self.optimizer}
        self.callbacks.notify(event, self.args, self.state, self.control, **details)

    def _adopt(self, model: Any) -> None:
        self.model: Any = native.adopt(model, "cpu" if self.args.use_cpu else "auto")
        self.backend: Backend = self.model.backend
        members = OptionalMembers.of(self.model)
        self.generation_config = generation_settings.resolve(self.model, self._generation)
        if isinstance(members.generation_config, GenerationConfig):  # so that the run's settings are saved with it
            self.model.generation_config = self.generation_config
        if self.args.gradient_checkpointing:
            if members.gradient_checkpointing_enable is None:
                raise UsageError("This model has no gradient_checkpointing_enable. Turn `gradient_checkpointing` off.")
            members.gradient_checkpointing_enable()

    def _check_setup(self) -> None:
        args, device = self.args, self.backend.device
        args.check_precision(self.backend)
        if args.use_cpu and device != "cpu":
            raise UsageError(f"`use_cpu` is set, but the model is on the {device}. Load it with `device='cpu'`.")
        if self.eval_dataset is None and (args.eval_strategy != "no" or args.eval_on_start):
            raise UsageError("Evaluation in training needs an `eval_dataset`. Pass one, or set `eval_strategy='no'`.")
        if self.compute_metrics is not None and not args.predict_with_generate:
            raise UsageError("`compute_metrics` gets generated ids, never logits. Set `predict_with_generate=True`.")

    def _starting_weights(self) -> list[float] | None:
        if self._first_weights is None and OptionalMembers.of(self.model).name_or_path:
            self._first_weights = weight_summary(self.backend, self.model.trainable_parameters())
        return self._first_weights

    def _score(self, dataset: Any, prefix: str, overrides: Mapping[str, Any]) -> PredictionOutput:
        args = self.args
        settings: dict[str, Any] = {"seed": args.seed, "batch_size": args.per_device_eval_batch_size}
        settings |= self._generation | {"max_length": self.generation_config.longest, "max_new_tokens": None}
        settings |= {name: value for name, value in overrides.items() if value is not None}
        # A new one each time, because it prepares the weights as they are now.
        summarizer = Summarizer(self.model, tokenizer=self.processing_class, **settings)
        evaluator = Evaluator(
            args=args,
            summarizer=summarizer,
            compute_loss=self.compute_loss,
            compute_metrics=self.compute_metrics,
            collate=self.data_collator,
            notify=self._notify,
            should_stop=lambda: self._requests.signal > 0,
        )
        output = evaluator.run(dataset, prefix)
        self._results |= output.metrics
        return output

    def _write_model(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        if self.processing_class is not None:
            self.processing_class.save_pretrained(str(folder))

    def _upload(self, message: str, **metadata: Any) -> str | None:
        self.create_model_card(**metadata)
        self._notify("on_push_begin")
        return self._ranks.on_first(lambda: self._open_repository().upload(self.output_dir, message))

    def _open_repository(self) -> publishing.Repository:
        if self._repository is None:
            name = self.args.hub_model_id or self.output_dir.resolve().name
            self._repository = publishing.Repository(name, self.args.hub_token, self.args.hub_private_repo)
        return self._repository
