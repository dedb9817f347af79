"""What goes into a checkpoint, and how a run gets it back."""

import collections
import dataclasses
import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqport import files
from seqport.data import datasets
from seqport.errors import UsageError
from seqport.metrics.base import same_judge
from seqport.models.parameters import HostView, weight_summary
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.runs import RunFolder, checkpoints, resuming
from seqport.runs.checkpoints import Checkpoint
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
    """What `resuming` compares, to tell whether a checkpoint belongs to this run."""
    shapes = sorted((name, [int(size) for size in x.shape]) for name, x in model.trainable_parameters().items())
    return {
        "data": datasets.fingerprint(loader.dataset),
        "parameters": hashlib.sha256(repr(shapes).encode()).hexdigest(),
        "frozen_weights": as_model(model).fingerprint,
        "window_length": as_model(model).window_length or None,
        "objective": objective,
        "effective_batch_size": loader.rows_per_update,
        "optimizer": "adafactor" if args.optim == "adafactor" else "adamw",
        **{name: getattr(args, name) for name in (*resuming.FIXED_ARGUMENTS, *resuming.TUNABLE)},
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
            resuming.choose_checkpoint, self.folder, resume, self.args.overwrite_output_dir, self.run, self.args.unasked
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
        self.run[resuming.MADE_FROM].pop(name, None)

    def load_best(self) -> None:
        if not self.state.best_model_checkpoint:
            return
        self.folder.ranks.on_first(self._assign_best, Path(self.state.best_model_checkpoint))
        self.folder.ranks.share_weights(list(self.optimizer.replicas.parameters.values()))

    def _assign_best(self, folder: Path) -> None:
        try:
            self._assign(Checkpoint.open(folder).parameters())
        except checkpoints.DamagedCheckpointError as damage:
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
        if is_comparable := not changed and all(before[name] == self.run[name] for name in resuming.WATCHED):
            for name in ("best_metric", "best_global_step", "best_model_checkpoint"):
                setattr(state, name, saved[name])
        states = saved["stateful_callbacks"].items()
        self.callbacks.restore_states({key: x for key, x in states if is_comparable or "EarlyStopping" not in key})
        self.run["first_weights"] = saved["run"]["first_weights"]
        return Progress.from_dict(saved["progress"])

    def _assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.optimizer.replicas.parameters.items():
            self.model.backend.assign(tensor, self.model.backend.asarray(arrays[name]))
