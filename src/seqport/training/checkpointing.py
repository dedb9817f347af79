"""What goes into a checkpoint, which one a run continues from, and how the run gets it back."""

import collections
import dataclasses
import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqport import files, identity
from seqport.data import datasets
from seqport.errors import UsageError
from seqport.metrics.base import same_judge
from seqport.models.parameters import HostView, weight_summary
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.runs import RunFolder, checkpoints
from seqport.runs.checkpoints import Checkpoint, DamagedCheckpointError
from seqport.runs.folder import Resume
from seqport.training.arguments import TrainingArguments
from seqport.training.callbacks import Callbacks
from seqport.training.loaders import Loader
from seqport.training.optimizers import Optimizer
from seqport.training.state import Progress, TrainerState, plan
from seqport.weights import write_safetensors
from seqport.weights.safetensors_file import stream_safetensors

logger = logging.getLogger(__name__)


def describe_run(model: Seq2SeqModel, loader: Loader, args: TrainingArguments, objective: str | None) -> dict[str, Any]:
    """What `choose_checkpoint` compares, to tell whether a checkpoint belongs to this run."""
    shapes = sorted((name, [int(size) for size in x.shape]) for name, x in model.trainable_parameters().items())
    return {
        "data": datasets.fingerprint(loader.dataset),
        "parameters": hashlib.sha256(repr(shapes).encode()).hexdigest(),
        "frozen_weights": as_model(model).fingerprint,
        "window_length": as_model(model).window_length or None,
        "objective": objective,
        "effective_batch_size": loader.rows_per_update,
        "optimizer": "adafactor" if args.optim == "adafactor" else "adamw",
        **{name: getattr(args, name) for name in (*FIXED_ARGUMENTS, *TUNABLE)},
    }


@dataclass
class Checkpointer:
    folder: RunFolder
    args: TrainingArguments
    run: dict[str, Any]  # from `describe_run`, with the summary of its "first_weights"
    model: Seq2SeqModel
    write_model: Callable[[Path], None]
    optimizer: Optimizer
    state: TrainerState
    callbacks: Callbacks

    def start(self, resume: Resume, steps_per_epoch: int | None) -> Progress:
        """Take up the checkpoint that the run continues from, if any, and bring all ranks to the same weights."""
        ranks, replicas = self.folder.ranks, self.optimizer.replicas
        plan(self.state, self.args, steps_per_epoch)
        # The other machines may not see the first one's disk.
        checkpoint = ranks.on_first(
            choose_checkpoint, self.folder, resume, self.args.overwrite_output_dir, self.run, self.args.unasked
        )
        saved = ranks.ask_first(lambda: checkpoint and self._read(checkpoint, resume))
        ranks.share_weights(list(replicas.parameters.values()))
        replicas.split()
        if saved:
            self.optimizer.load_state(checkpoint.optimizer_state() if checkpoint else None)
            # What the user has left open stays as the run began, whatever the script would choose today.
            begun = {name: value for name, value in saved["run"].items() if name in self.args.unasked}
            vars(self.args).update(begun)
            self.run |= begun
            plan(self.state, self.args, steps_per_epoch)
            if checkpoint:
                logger.info(
                    "Resuming from %s, at step %d of %d.", checkpoint.folder, saved["global_step"], self.state.max_steps
                )
        progress = self._restore(saved) if saved else Progress()
        self.folder.start_training(checkpoint, resume, as_model(self.model).name_or_path, self.state.max_steps)
        return progress

    def save(self, progress: Progress, with_optimizer: bool) -> None:
        state, backend, parameters = self.state, self.model.backend, self.optimizer.replicas.parameters
        if state.best_global_step == state.global_step:
            state.best_model_checkpoint = str(checkpoints.folder_for(self.folder.path, state.global_step))
        state.stateful_callbacks = self.callbacks.saved_states()

        moments = self.optimizer.whole_state() if with_optimizer else iter(())
        others_part = moments if self.optimizer.replicas.splits_state else ()

        def write(scratch: Path) -> dict[str, Any]:
            self.write_model(scratch)
            if not as_model(self.model).saves_parameters_by_name:
                write_safetensors(scratch / checkpoints.PARAMETERS, HostView(backend, parameters))
            if with_optimizer:
                stream_safetensors(scratch / checkpoints.OPTIMIZER, self.optimizer.state_shapes, moments)
            files.write_json(scratch / checkpoints.STATE, dataclasses.asdict(state))
            weights = weight_summary(backend, parameters)
            return {"run": self.run, "progress": dataclasses.asdict(progress), "weights": weights}

        with self.optimizer.replicas.whole(), self.folder.ranks.together():
            try:
                self.folder.save_checkpoint(
                    write, state.global_step, self.args.save_total_limit, state.best_model_checkpoint
                )
            finally:  # the others send their shares, even to a first rank that has failed
                collections.deque(others_part, maxlen=0)

    def allow_change_of(self, name: str | None) -> None:
        """Let this input differ when the run resumes. It is what has failed, so the user must mend it first."""
        self.run[MADE_FROM].pop(name, None)

    def load_best(self) -> None:
        if not self.state.best_model_checkpoint:
            return
        self.folder.ranks.on_first(self._assign_best, Path(self.state.best_model_checkpoint))
        self.folder.ranks.share_weights(list(self.optimizer.replicas.parameters.values()))

    def _assign_best(self, folder: Path) -> None:
        try:
            self._assign(Checkpoint.open(folder).parameters())
        except DamagedCheckpointError as damage:
            raise UsageError(
                f"{damage} It was the best. Restore it, or resume without `load_best_model_at_end` to keep the last."
            ) from None

    def _read(self, checkpoint: Checkpoint, resume: Resume) -> dict[str, Any]:
        """On the first rank: take its weights, and return what every rank needs besides tensors."""
        self._assign(checkpoint.parameters())
        saved, progress = checkpoint.trainer_state(), checkpoint.manifest["progress"]
        if saved["best_model_checkpoint"]:  # the run's folder may have moved
            beside = checkpoints.folder_for(checkpoint.folder.parent, saved["best_global_step"])
            saved["best_model_checkpoint"] = str(beside) if beside.is_dir() else saved["best_model_checkpoint"]
        if resume and self.folder.is_finished:  # asked to go on, even if the run had been ended early
            progress = progress | {"ended_early": False, "aborted": False}
        return saved | {"run": checkpoint.manifest["run"], "progress": progress}

    def _restore(self, saved: dict[str, Any]) -> Progress:
        state = self.state
        for name in ("epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"):
            setattr(state, name, saved[name])
        before = {"eval_data": self.run["eval_data"]} | saved["run"]  # Older checkpoints lack this key.
        (judge_before, *rows_before), (judge, *rows) = before["eval_data"], self.run["eval_data"]
        changed = "validation data" if rows_before != rows else "" if same_judge(judge_before, judge) else "judge"
        if changed and saved["best_metric"] is not None:
            logger.warning("The %s has changed, so the search for the best model starts afresh.", changed)
        if is_comparable := not changed and all(before[name] == self.run[name] for name in WATCHED):
            for name in ("best_metric", "best_global_step", "best_model_checkpoint"):
                setattr(state, name, saved[name])
        states = saved["stateful_callbacks"].items()
        self.callbacks.restore_states({key: x for key, x in states if is_comparable or "EarlyStopping" not in key})
        self.run["first_weights"] = saved["run"]["first_weights"]
        return Progress.from_dict(saved["progress"])

    def _assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.optimizer.replicas.parameters.items():
            self.model.backend.assign(tensor, self.model.backend.asarray(arrays[name]))


# Which checkpoint a run continues from, and whether it is still the same run

WATCHED = ("metric_for_best_model", "greater_is_better")  # If these change, the best score so far means nothing.
# These may change between two parts of a run, with a notice.
TUNABLE = (
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "max_steps", "num_train_epochs"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "label_smoothing_factor"),
    *WATCHED,
)
MADE_FROM = "objective_made_from"  # digests by name, which earlier releases did not write
FIXED_ARGUMENTS = ("seed", "data_seed", "train_sampling_strategy", "dataloader_drop_last")
_FIXED = {
    "data": "the training data (its rows, tokenizer, prefix or lengths)",
    "parameters": "the model (the names or shapes of what is trained)",
    "frozen_weights": "the model (its frozen weights or its adapter's settings)",
    "window_length": "`window_length` ({} then, {} now)",
    "objective": "the objective ({} then, {} now)",
    "effective_batch_size": "the effective batch size ({} then, {} now)",
    "optimizer": "the optimizer ({} then, {} now)",
    **{name: f"`{name}` ({{}} then, {{}} now)" for name in FIXED_ARGUMENTS},
}


def choose_checkpoint(
    folder: RunFolder, resume: Resume, overwrite: bool, run: Mapping[str, Any], unasked: Collection[str]
) -> Checkpoint | None:
    """The checkpoint to continue from, or None to start afresh.

    `run` describes the run that is about to start. It will take its `unasked` settings from the checkpoint.
    """
    folder.check_trainable(resume, overwrite)
    checkpoint = _named(resume, folder, overwrite) if isinstance(resume, Path) else _newest(folder, resume, overwrite)
    if checkpoint is None:
        return None
    if changes := "; ".join(_changes(checkpoint, run)):
        if overwrite and not resume:
            logger.warning("Starting over in %s, where this has changed: %s.", folder.path, changes)
            return None
        raise UsageError(
            f"Cannot resume from {checkpoint.folder}, because this has changed: {changes}. "
            "Restore it, choose another `output_dir`, or pass `overwrite_output_dir=True` to start over."
        )
    for name in TUNABLE:
        if (before := checkpoint.manifest["run"][name]) != run[name] and name not in unasked:
            logger.warning("Resuming with `%s=%s`; the checkpoint had %s.", name, run[name], before)
    return checkpoint


def _newest(folder: RunFolder, resume: bool | None, overwrite: bool) -> Checkpoint | None:
    if resume is False or (folder.is_finished and not resume):
        if checkpoints.newest_first(folder.path) and not overwrite:
            raise UsageError(f"{folder.path} holds checkpoints. Resume from them, or pass `overwrite_output_dir=True`.")
        return None
    try:
        newest = checkpoints.newest_resumable(folder.path)
    except DamagedCheckpointError:
        if overwrite and not resume:
            return None
        raise
    if newest is None and folder.is_finished and not overwrite:
        raise UsageError(
            f"{folder.path} holds a finished run but no checkpoint. "
            "To train it further, pass it as `model_name_or_path` with another `output_dir`."
        )
    if newest is None and resume:
        logger.warning("%s has no checkpoint to resume from. Starting from the beginning.", folder.path)
    return newest


def _named(path: Path, folder: RunFolder, overwrite: bool) -> Checkpoint:
    # The same command again: the run that began from there has got further since.
    if folder.began_from(path) and (own := checkpoints.newest_resumable(folder.path)):
        return own
    if not path.is_dir():
        raise UsageError(f"There is no checkpoint at {path}. Give a checkpoint-N folder, or true for the newest.")
    if not folder.holds(path) and checkpoints.newest_first(folder.path) and not overwrite:
        raise UsageError(f"{folder.path} holds checkpoints of its own. Choose another `output_dir`, or overwrite it.")
    checkpoint = checkpoints.newest_resumable(path) or Checkpoint.open(path)
    if not checkpoint.is_resumable:
        raise UsageError(f"{path} was saved with `save_only_model`. Use it as `model_name_or_path` instead.")
    return checkpoint


def _changes(checkpoint: Checkpoint, run: Mapping[str, Any]) -> Iterator[str]:
    lacking_in_the_first_release = {"window_length": None, "objective": None}
    before = lacking_in_the_first_release | checkpoint.manifest["run"]
    yield from (text.format(before[key], run[key]) for key, text in _FIXED.items() if before[key] != run[key])
    yield from identity.changes(before.get(MADE_FROM, {}), run[MADE_FROM])
    # The run's first weights identify it, and so do those of its checkpoints. A model with random ones has neither.
    if before["parameters"] == run["parameters"] and before["first_weights"] and run["first_weights"]:
        known = (before["first_weights"], checkpoint.manifest["weights"], *checkpoint.weights_of_siblings())
        known = known[:1] if run["objective"] else known  # an objective compares the model with what it started as
        known_here = (summary for summary in known if len(summary) == len(run["first_weights"]))
        if not any(np.allclose(summary, run["first_weights"], rtol=1e-5, atol=1e-9) for summary in known_here):
            yield "the model (it starts from other weights)"
