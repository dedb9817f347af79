"""The training loop, and what it does between steps."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqport.backends import Tensor
from seqport.errors import UsageError
from seqport.models.parameters import HostView
from seqport.training import callbacks, checkpoints, files, ranks, resuming
from seqport.training.arguments import in_steps
from seqport.training.checkpoints import Checkpoint
from seqport.training.evaluation import EvaluationStoppedError, speed_metrics
from seqport.training.loaders import Loader, Window
from seqport.training.requests import Interrupted, Requests
from seqport.training.state import LossMean, Progress, TrainerControl, TrainerState
from seqport.training.updates import Outcome, Updater
from seqport.weights import write_safetensors

if TYPE_CHECKING:
    from seqport.training.trainer import Seq2SeqTrainer

logger = logging.getLogger(__name__)


class TrainingLoop:
    """One call of `Seq2SeqTrainer.train`."""

    def __init__(self, trainer: "Seq2SeqTrainer", loader: Loader, run: dict[str, Any], requests: Requests) -> None:
        self.trainer, self.loader, self.run, self.requests = trainer, loader, run, requests
        self.args, self.backend, self.folder = trainer.args, trainer.backend, trainer.output_dir
        self.state = trainer.state = self._new_state()
        self.control = trainer.control = TrainerControl()
        self.progress = Progress()
        self.updater = Updater(trainer.model, trainer.compute_loss, self.args, self.state.max_steps, trainer.notify)
        trainer.optimizer = self.updater.optimizer
        multiplied = (x for name, x in self.updater.parameters.items() if not any(map(name.count, ("embed", "shared"))))
        self._flos_per_token = 6 * sum(math.prod(x.shape) for x in multiplied)  # transformers' estimate
        self._rows = 0
        self._resumable_at: int | None = None  # the step of the last whole checkpoint written

    def train(self, started: float) -> dict[str, Any]:
        state, progress, control, first_step = self.state, self.progress, self.control, self.state.global_step
        self._align_ranks()
        self.trainer.notify("on_train_begin")
        control.should_evaluate = progress.evaluation_due or (self.args.eval_on_start and first_step == 0)
        control.should_training_stop = progress.ended_early or first_step >= state.max_steps
        control.should_save = progress.evaluation_due and self.args.save_strategy != "no"
        self._between_steps(None)

        while not control.should_training_stop:
            self.trainer.notify("on_epoch_begin")
            steps_before, control.should_epoch_stop = state.global_step, False
            for window in self.loader.epoch(progress.epoch, skip=progress.step_in_epoch):
                self._between_steps(self._step(window))
                if control.should_epoch_stop or control.should_training_stop:
                    break
            if state.global_step == steps_before:
                raise UsageError(
                    f"The training data gave no batch in epoch {progress.epoch + 1}. A generator can be read only "
                    "once: pass a list or an object that iterates afresh, with rows enough for one update."
                )

        self._between_steps(None)  # for a signal that came while the last checkpoint was being written
        self.updater.check_weights()
        self._load_best_model()
        metrics = speed_metrics("train", started, self._rows, state.global_step - first_step)
        metrics |= {"train_loss": progress.run_loss.value, "total_flos": state.total_flos, "epoch": state.epoch}
        metrics |= {"aborted_at_step": state.global_step} if progress.aborted else {}
        self.trainer.log(metrics)
        self.trainer.notify("on_train_end")
        return metrics

    def restore(self, checkpoint: Checkpoint, goes_on: bool) -> None:
        """`goes_on` continues even a run that had been ended early."""
        self._assign(self.updater.parameters, checkpoint.parameters())
        self._assign(self.updater.optimizer.state, checkpoint.optimizer_state())
        self.progress = Progress.from_dict(checkpoint.manifest["progress"])
        if goes_on:
            self.progress.ended_early = self.progress.aborted = False
        saved = checkpoint.trainer_state()
        for name in ("epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"):
            setattr(self.state, name, saved[name])
        if all(checkpoint.manifest["run"][name] == self.run[name] for name in resuming.WATCHED):
            self._restore_best(saved, checkpoint.folder.parent)
        callbacks.restore_states(self.trainer.callbacks, saved["stateful_callbacks"])
        self.run["first_weights"] = checkpoint.manifest["run"]["first_weights"]
        logger.info(
            "Resuming from %s, at step %d of %d.", checkpoint.folder, saved["global_step"], self.state.max_steps
        )

    def _restore_best(self, saved: Mapping[str, Any], run_folder: Path) -> None:
        self.state.best_metric, self.state.best_global_step = saved["best_metric"], saved["best_global_step"]
        if saved["best_model_checkpoint"]:  # the run's folder may have moved
            beside = checkpoints.folder_for(run_folder, saved["best_global_step"])
            self.state.best_model_checkpoint = str(beside) if beside.is_dir() else saved["best_model_checkpoint"]

    def _new_state(self) -> TrainerState:
        args, per_epoch = self.args, self.loader.steps_per_epoch
        if per_epoch == 0:
            raise UsageError("The training data has too few rows for one update. Turn --dataloader_drop_last off.")
        if per_epoch is None and args.max_steps <= 0:
            raise UsageError("The training data has no length, so the schedule has no end. Set max_steps.")
        total = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * (per_epoch or 0))
        return TrainerState(
            max_steps=total,
            num_train_epochs=math.ceil(total / per_epoch) if per_epoch else 1,
            logging_steps=in_steps(args.logging_steps, total),
            eval_steps=in_steps(args.eval_steps or 0, total),
            save_steps=in_steps(args.save_steps, total),
            train_batch_size=args.per_device_train_batch_size,
            is_local_process_zero=self.backend.rank == 0,
            is_world_process_zero=self.backend.rank == 0,
        )

    def _align_ranks(self) -> None:
        latest, negated_earliest = ranks.largest(self.backend, [self.state.global_step, -self.state.global_step])
        if latest != -negated_earliest:
            raise UsageError(
                f"The ranks found different checkpoints, from step {-negated_earliest:.0f} to step {latest:.0f}. "
                "Put --output_dir on a disk that is shared by all machines, or copy the checkpoint to each."
            )
        ranks.share_weights(self.backend, list(self.updater.parameters.values()))

    def _step(self, window: Window) -> Outcome:
        state, progress, control = self.state, self.progress, self.control
        self.trainer.notify("on_step_begin")
        outcome = self.updater.update(window, state.global_step, progress)
        state.global_step += 1
        progress.step_in_epoch += 1
        share_of_epoch = min(1, progress.step_in_epoch / (self.loader.steps_per_epoch or state.max_steps))
        state.epoch = progress.epoch + (1.0 if window.ends_epoch else share_of_epoch)
        state.num_input_tokens_seen += outcome.source_tokens
        state.total_flos += outcome.source_tokens * self._flos_per_token
        self._rows += outcome.rows
        if math.isfinite(outcome.loss):
            progress.run_loss.add(outcome.loss)
            progress.unlogged_loss.add(outcome.loss)

        control.should_training_stop |= state.global_step >= state.max_steps
        control.should_log |= self.args.logging_first_step and state.global_step == 1
        self._plan("steps")
        self.trainer.notify("on_step_end")
        control.should_epoch_stop |= window.ends_epoch
        if control.should_epoch_stop or control.should_training_stop:
            self._plan("epoch")
            self.trainer.notify("on_epoch_end")
        if control.should_epoch_stop:
            progress.epoch, progress.step_in_epoch = progress.epoch + 1, 0
        return outcome

    def _plan(self, unit: str) -> None:
        args, state, control = self.args, self.state, self.control

        def is_due(strategy: str, interval: int) -> bool:
            return strategy == unit and (unit == "epoch" or state.global_step % interval == 0)

        has_waited = args.eval_delay <= (state.epoch if unit == "epoch" else state.global_step)
        control.should_log |= is_due(args.logging_strategy, state.logging_steps)
        control.should_evaluate |= is_due(args.eval_strategy, state.eval_steps) and has_waited
        control.should_save |= is_due(args.save_strategy, state.save_steps)

    def _between_steps(self, outcome: Outcome | None) -> None:
        control, progress = self.control, self.progress
        if control.should_log and outcome is not None:
            logs = {"loss": progress.unlogged_loss.value, "grad_norm": outcome.grad_norm}
            progress.unlogged_loss = LossMean()
            self.trainer.log(logs | {"learning_rate": outcome.learning_rate})
        if control.should_evaluate:
            self._evaluate()

        request = self.requests.poll()
        progress.aborted |= request.abort and not control.should_training_stop
        control.should_training_stop |= request.abort
        progress.ended_early = control.should_training_stop and self.state.global_step < self.state.max_steps
        is_last = control.should_training_stop and outcome is not None and self.args.save_strategy in ("steps", "epoch")
        on_demand = request.save_now or bool(
            request.signal and self.args.enable_jit_checkpoint and self.state.global_step
        )
        if on_demand or is_last or control.should_save:
            self._save(with_optimizer=on_demand or not self.args.save_only_model)
        if request.signal:
            logger.warning("Stopped at step %d. Run the same command again to resume.", self.state.global_step)
            raise Interrupted(request.signal)
        control.should_log = control.should_evaluate = control.should_save = False

    def _evaluate(self) -> None:
        args, state = self.args, self.state
        try:
            metrics = self.trainer.evaluate()
        except EvaluationStoppedError:
            self.progress.evaluation_due = True
            return
        self.progress.evaluation_due = False
        if args.metric_for_best_model and callbacks.improvement(args, state, metrics) > 0 and state.global_step:
            state.best_metric, state.best_global_step = callbacks.watched_metric(args, metrics), state.global_step
            # Saved whatever the schedule says, or there might be no best model to load.
            self.control.should_save |= args.load_best_model_at_end or args.save_strategy == "best"

    def _save(self, with_optimizer: bool) -> None:
        state, updater = self.state, self.updater
        if updater.non_finite_steps:
            logger.warning("No checkpoint at step %d: the loss is not finite.", state.global_step)
            return
        if self._resumable_at == state.global_step:
            return
        updater.check_weights()
        folder = checkpoints.folder_for(self.folder, state.global_step)
        if state.best_global_step == state.global_step:
            state.best_model_checkpoint = str(folder)
        state.stateful_callbacks = callbacks.saved_states(self.trainer.callbacks)

        def fill(scratch: Path) -> None:
            self.trainer.write_model(scratch)
            if not getattr(self.trainer.model, "saves_parameters_by_name", False):
                write_safetensors(scratch / checkpoints.PARAMETERS, HostView(self.backend, updater.parameters))
            if with_optimizer:
                write_safetensors(scratch / checkpoints.OPTIMIZER, HostView(self.backend, updater.optimizer.state))
            (scratch / checkpoints.STATE).write_text(files.to_json(dataclasses.asdict(state)), encoding="utf-8")

        with ranks.together(self.backend):
            if self.backend.rank == 0:
                manifest = {"run": self.run, "progress": dataclasses.asdict(self.progress)}
                checkpoints.write(
                    folder, fill, manifest | {"weights": resuming.weight_summary(self.backend, updater.parameters)}
                )
                checkpoints.rotate(folder, self.args.save_total_limit, [Path(state.best_model_checkpoint or folder)])
        self._resumable_at = state.global_step if with_optimizer else None
        self.trainer.notify("on_save")

    def _load_best_model(self) -> None:
        if not (self.args.load_best_model_at_end and self.state.best_model_checkpoint):
            return
        try:
            if self.backend.rank == 0:  # the other machines may not see its disk
                best = Checkpoint.open(Path(self.state.best_model_checkpoint))
                self._assign(self.updater.parameters, best.parameters())
        except checkpoints.DamagedCheckpointError as damage:
            logger.warning("%s It was the best; ending with the last weights instead.", damage)
        ranks.share_weights(self.backend, list(self.updater.parameters.values()))

    def _assign(self, tensors: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in tensors.items():
            self.backend.assign(tensor, self.backend.asarray(arrays[name]))
