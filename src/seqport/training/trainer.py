"""Seq2SeqTrainer, with the interface of the transformers class."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models import native
from seqport.models.config import read_json
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.training import datasets, files, generation_settings, output_folder, publishing, ranks, resuming
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.callbacks import EarlyStoppingCallback
from seqport.training.displays import ProgressCallback, TensorBoardCallback
from seqport.training.evaluation import EvalPrediction, Evaluator, PredictionOutput, hit_limit, speed_metrics
from seqport.training.loaders import Loader, loader_for
from seqport.training.loop import TrainingLoop
from seqport.training.optimizers import Optimizer
from seqport.training.requests import Requests
from seqport.training.state import TrainerControl, TrainerState

logger = logging.getLogger(__name__)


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
            raise UsageError("args must be seqport's Seq2SeqTrainingArguments. Import it from seqport.")
        if (model is None) == (model_init is None):
            raise UsageError("Give the trainer either model or model_init.")
        self._model_init, self._generation = model_init, generation_settings.requested_settings(args)
        self._adopt(model_init() if model_init else model)
        self.processing_class = self.tokenizer = tokenizer if processing_class is None else processing_class
        self.data_collator = data_collator or DataCollatorForSeq2Seq(self.processing_class, self.model)
        self.train_dataset, self.eval_dataset, self.compute_metrics = train_dataset, eval_dataset, compute_metrics
        self.output_dir = output_folder.path_of(args)
        self._check_setup()

        self.state = TrainerState(is_world_process_zero=self.is_world_process_zero())
        self.control = TrainerControl()
        self.optimizer: Optimizer | None = None
        self.callbacks: list[Any] = []
        for callback in (*self._default_callbacks(), *(callbacks or ())):
            self.add_callback(callback)
        self._requests = Requests(self.output_dir, self.backend)
        self._first_weights: list[float] | None = None
        self._results: dict[str, Any] = {}
        self._repository: str | None = None
        if args.push_to_hub:  # now, so that a bad token is not found after hours of training
            self._on_first_rank(self._create_repository)
        self.notify("on_init_end")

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
        started, args = time.perf_counter(), self.args
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        resume = resuming.parse_resume(resume)
        if self._model_init is not None and self.optimizer is not None:  # an earlier call has trained this one
            self._adopt(self._model_init())
        loader = self._loader()
        run = resuming.describe_run(self.model, loader, args) | {"first_weights": self._starting_weights()}
        self._requests = Requests(self.output_dir, self.backend)

        with self._holding_output_dir(), self._requests.listening():
            with ranks.together(self.backend):
                checkpoint = resuming.choose_checkpoint(self.output_dir, resume, args.overwrite_output_dir, run)
                loop = TrainingLoop(self, loader, run, self._requests)
                if checkpoint is not None:
                    loop.restore(checkpoint, goes_on=bool(resume) and output_folder.is_finished(self.output_dir))
            source = getattr(self.model, "name_or_path", "")
            self._on_first_rank(lambda: output_folder.start_training(self.output_dir, checkpoint, resume, source))
            metrics = loop.train(started)
            self.save_state()
            self._on_first_rank(lambda: output_folder.finish_training(self.output_dir))
        self._results |= metrics
        return TrainOutput(self.state.global_step, metrics["train_loss"], metrics)

    def evaluate(
        self, eval_dataset: Any = None, *, metric_key_prefix: str = "eval", **gen_kwargs: Any
    ) -> dict[str, Any]:
        """The loss and `compute_metrics` on a data set, or on each in a dict of them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise UsageError("There is nothing to evaluate. Pass eval_dataset.")
        named = {f"_{name}": x for name, x in dataset.items()} if isinstance(dataset, Mapping) else {"": dataset}
        metrics: dict[str, Any] = {}
        for suffix, part in named.items():
            metrics |= self._score(part, metric_key_prefix + suffix, gen_kwargs).metrics
        metrics["epoch"] = self.state.epoch
        self.log(metrics)
        self.notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(self, test_dataset: Any, *, metric_key_prefix: str = "test", **gen_kwargs: Any) -> PredictionOutput:
        """Generated ids for every row, in order, with the loss and metrics if the rows have labels."""
        output = self._score(test_dataset, metric_key_prefix, gen_kwargs)
        self.notify("on_predict", metrics=output.metrics)
        return output

    # Saving

    def save_model(self, output_dir: str | Path | None = None) -> None:
        self._on_first_rank(lambda: self._save_model(Path(output_dir or self.output_dir)))
        if self.args.push_to_hub and output_dir is None:
            self._upload("Save the model")

    def save_state(self) -> None:
        self._write("trainer_state.json", files.to_json(dataclasses.asdict(self.state)))

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        self._write(f"{split}_results.json", files.to_json(dict(metrics)))
        if combined:
            path = self.output_dir / "all_results.json"
            earlier = read_json(path) if path.exists() else {}
            earlier = {name: value for name, value in earlier.items() if not name.startswith(f"{split}_")}
            self._write(path.name, files.to_json(earlier | dict(metrics)))

    def create_model_card(self, **metadata: Any) -> None:
        """Write README.md. `metadata`, such as `language` or `license`, goes into its header."""
        facts = {"backend": self.backend.name, "device": self.backend.device, "ranks": self.backend.world_size}
        facts |= {"dtype": self.args.compute_dtype, "steps": self.state.global_step, "epochs": self.state.epoch}
        facts |= {"num_beams": self.generation_config.num_beams, "max_length": self.generation_config.longest}
        name, base = (self.args.run_name or self.output_dir.resolve().name, getattr(self.model, "name_or_path", ""))
        self._write("README.md", publishing.model_card(name, base, self.args, facts, self._results, metadata))

    def push_to_hub(self, commit_message: str = "End of training", **metadata: Any) -> str | None:
        """Upload the model, its results and its card. The first rank gets the commit's address."""
        self.save_model(self.output_dir)
        return self._upload(commit_message, **metadata)

    def write_model(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        if self.processing_class is not None:
            self.processing_class.save_pretrained(str(folder))

    # Logs and callbacks

    def log(self, logs: Mapping[str, Any]) -> None:
        logs = {**logs, "epoch": self.state.epoch}
        self.state.log_history.append({**logs, "step": self.state.global_step})
        self.notify("on_log", logs=logs)

    def log_metrics(self, split: str, metrics: Mapping[str, Any]) -> None:
        if self.is_world_process_zero():
            width = max(map(len, metrics), default=0)
            lines = (f"  {k:{width}}  {round(x, 4) if isinstance(x, float) else x}" for k, x in sorted(metrics.items()))
            print(f"{split} metrics", *lines, sep="\n")

    def add_callback(self, callback: Any) -> None:
        self.callbacks.append(callback() if isinstance(callback, type) else callback)

    def remove_callback(self, callback: Any) -> None:
        self.callbacks = [other for other in self.callbacks if callback not in (other, type(other))]

    def notify(self, event: str, **details: Any) -> None:
        details |= {"model": self.model, "processing_class": self.processing_class, "optimizer": self.optimizer}
        for callback in self.callbacks:
            if handler := getattr(callback, event, None):
                returned = handler(self.args, self.state, self.control, **details)
                if returned is not None and returned is not self.control:
                    vars(self.control).update(vars(returned))

    def is_world_process_zero(self) -> bool:
        return self.backend.rank == 0

    def _check_setup(self) -> None:
        args, backend = self.args, self.backend
        check_precision(args, backend)
        if args.use_cpu and backend.device != "cpu":
            raise UsageError(f"use_cpu is set, but the model is on the {backend.device}. Load it with device='cpu'.")
        if self.eval_dataset is None and (args.eval_strategy != "no" or args.eval_on_start):
            raise UsageError("Evaluation during training needs an eval_dataset. Pass one, or set eval_strategy='no'.")
        if self.compute_metrics is not None and not args.predict_with_generate:
            raise UsageError("compute_metrics is given generated ids, never logits. Set predict_with_generate=True.")

    def _adopt(self, model: Any) -> None:
        self.model: Any = native.adopt(model, "cpu" if self.args.use_cpu else "auto")
        self.backend: Backend = self.model.backend
        self.generation_config = generation_settings.resolve(self.model, self._generation)
        if isinstance(getattr(self.model, "generation_config", None), GenerationConfig):
            self.model.generation_config = self.generation_config
        if self.args.gradient_checkpointing:
            if not hasattr(self.model, "gradient_checkpointing_enable"):
                raise UsageError("This model has no gradient_checkpointing_enable. Turn gradient_checkpointing off.")
            self.model.gradient_checkpointing_enable()

    def _default_callbacks(self) -> Iterator[Any]:
        if self.args.early_stopping_patience:
            yield EarlyStoppingCallback(self.args.early_stopping_patience)
        if self.is_world_process_zero():
            yield ProgressCallback()
            if self.args.report_to:
                yield TensorBoardCallback(self.output_dir)

    def _loader(self) -> Loader:
        if (data := self.get_train_dataloader()) is None:
            raise UsageError("There is nothing to train on. Pass train_dataset.")
        datasets.check(data, "train_dataset")
        return loader_for(data, self.data_collator, self.args, self.backend)

    def _starting_weights(self) -> list[float] | None:
        if self._first_weights is None and getattr(self.model, "name_or_path", None):
            self._first_weights = resuming.weight_summary(self.backend, self.model.trainable_parameters())
        return self._first_weights

    def _score(self, dataset: Any, prefix: str, overrides: dict[str, Any]) -> PredictionOutput:
        started, args = time.perf_counter(), self.args
        datasets.check(dataset, "The data to evaluate")
        overrides = {name: value for name, value in overrides.items() if value is not None}
        config = (
            generation_settings.resolve(self.model, self._generation | overrides)
            if overrides
            else self.generation_config
        )
        settings = self._generation | overrides | {"max_length": config.longest, "seed": args.seed}
        settings.pop("max_new_tokens", None)
        pad = self.pad_token_id
        evaluator = Evaluator(
            self.model,
            self.compute_loss,
            self.data_collator,
            args.per_device_eval_batch_size,
            generation=settings if args.predict_with_generate else None,
            keeps_inputs=bool(args.include_for_metrics),
            pad_token_id=pad,
        )
        with self.backend.autocast(args.compute_dtype):
            tally = evaluator.run(
                dataset,
                lambda count: self.notify("on_prediction_step", batches=count),
                lambda: self._requests.signal > 0,
            )
        predictions, labels, inputs = (evaluator.gathered(tally, name) for name in ("predictions", "labels", "inputs"))

        found: dict[str, Any] = {"loss": tally.loss / tally.tokens} if tally.tokens else {}
        if predictions is not None:
            found["gen_len"] = float((predictions != pad).sum(1).mean())
            found["hit_limit_share"] = float(hit_limit(predictions, pad, config.longest).mean())
            if labels is not None and self.compute_metrics is not None:
                found |= self.compute_metrics(EvalPrediction(predictions, labels, inputs, dataset))
        metrics = {f"{prefix}_{name.removeprefix(f'{prefix}_')}": _scalar(value) for name, value in found.items()}
        metrics |= speed_metrics(prefix, started, tally.rows, tally.batches)
        self._results |= metrics
        return PredictionOutput(predictions, labels, metrics)

    @property
    def pad_token_id(self) -> int:
        owners = (self.generation_config, self.processing_class, self.data_collator)
        return next((pad for owner in owners if (pad := getattr(owner, "pad_token_id", None)) is not None), 0)

    def _save_model(self, folder: Path) -> None:
        with output_folder.claim(folder), files.staged(folder, "the model") as scratch:
            self.write_model(scratch)

    def _upload(self, message: str, **metadata: Any) -> str | None:
        self.create_model_card(**metadata)
        self.notify("on_push_begin")
        return self._on_first_rank(
            lambda: publishing.upload(self.args, self.output_dir, self._create_repository(), message)
        )

    def _create_repository(self) -> str:
        self._repository = self._repository or publishing.create_repository(self.args, self.output_dir)
        return self._repository

    def _write(self, name: str, text: str) -> None:
        if self.is_world_process_zero():
            files.write_text(self.output_dir / name, text)

    def _on_first_rank(self, action: Callable[[], Any]) -> Any:
        with ranks.together(self.backend):
            return action() if self.is_world_process_zero() else None

    @contextlib.contextmanager
    def _holding_output_dir(self) -> Iterator[None]:
        with contextlib.ExitStack() as claims:
            self._on_first_rank(lambda: claims.enter_context(output_folder.claim(self.output_dir)))
            yield


def check_precision(args: Seq2SeqTrainingArguments, backend: Backend) -> None:
    if args.compute_dtype not in backend.dtypes:
        raise UsageError(
            f"{backend.name} cannot compute in {args.compute_dtype} on this {backend.device} device, only in "
            f"{' and '.join(backend.dtypes)}. Leave --{'bf16' if args.bf16 else 'fp16'} out."
        )


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
