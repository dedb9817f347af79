"""The training loop, and what it does between steps."""

import logging
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from seqport.errors import NotFiniteError, UsageError
from seqport.inference.predicting import StoppedError
from seqport.runs.contents import REQUESTS
from seqport.runs.folder import RunFolder
from seqport.training import callbacks
from seqport.training.arguments import TrainingArguments
from seqport.training.checkpointing import Checkpointer
from seqport.training.evaluation import speed_metrics
from seqport.training.loaders import Loader, UpdateBatches, one_ahead
from seqport.training.objective import PreparationError
from seqport.training.state import Progress, TrainerControl, TrainerState
from seqport.training.updates import Outcome, Updater

logger = logging.getLogger(__name__)


@dataclass
class TrainingLoop:
    """One call of `Seq2SeqTrainer.train`."""

    args: TrainingArguments
    state: TrainerState
    control: TrainerControl
    progress: Progress
    loader: Loader
    updater: Updater
    checkpointer: Checkpointer
    requests: "Requests"
    notify: Callable[[str], None]
    log: Callable[[Mapping[str, Any]], None]
    evaluate: Callable[[], dict[str, Any]]
    _rows: int = 0
    _latest: Outcome | None = None
    _resumable_at: int | None = None  # the step of the last whole checkpoint written

    def train(self, started: float) -> dict[str, Any]:
        state, progress = self.state, self.progress
        first_step = state.global_step
        try:
            self._begin()
            while not self.control.should_training_stop:
                self._epoch()
        except PreparationError as error:
            if state.global_step:
                self.checkpointer.allow_change_of(error.to_mend)
                self._resumable_at = None
                self._save(with_optimizer=True)
            raise
        self._answer_requests(after_step=False)  # a signal may have come during the last checkpoint
        self._take_outcomes()
        self.updater.check_weights()
        self.updater.replicas.rejoin()
        if self.args.load_best_model_at_end:
            self.checkpointer.load_best()

        metrics = speed_metrics("train", started, self._rows, state.global_step - first_step)
        metrics |= {"train_loss": progress.run_loss.value, "total_flos": state.total_flos, "epoch": state.epoch}
        if progress.aborted:
            metrics["aborted_at_step"] = state.global_step
        self.log(metrics)
        self.notify("on_train_end")
        return metrics

    def _begin(self) -> None:
        """Do what was left undone when the run stopped, or what is due before its first step."""
        state, progress, control = self.state, self.progress, self.control
        self.notify("on_train_begin")
        control.should_training_stop = progress.ended_early or state.global_step >= state.max_steps
        control.should_save = progress.evaluation_due and self.args.save_strategy != "no"
        if progress.evaluation_due or (self.args.eval_on_start and state.global_step == 0):
            self._evaluate()
        self._answer_requests(after_step=False)

    def _epoch(self) -> None:
        control, progress = self.control, self.progress
        self.notify("on_epoch_begin")
        control.should_epoch_stop = False
        first_step = self.state.global_step
        updates = self.loader.epoch(progress.epoch, skip=progress.step_in_epoch)
        for batches in one_ahead(updates) if self.updater.backend.shapes.stays_on_device else updates:
            self._step(batches)
            if control.should_log:
                self._log()
            if control.should_evaluate:
                self._evaluate()
            self._answer_requests(after_step=True)
            if control.should_epoch_stop or control.should_training_stop:
                break
        if self.state.global_step == first_step:
            raise UsageError(
                f"The training data gave no batch in epoch {progress.epoch + 1}. A generator can be read only "
                "once: pass a list or an object that iterates afresh, with rows enough for one update."
            )

    def _step(self, batches: UpdateBatches) -> None:
        state, progress, control = self.state, self.progress, self.control
        self.notify("on_step_begin")
        self.updater.update(batches, state.global_step, progress)
        self._count(batches.ends_epoch)
        self._take_outcomes(wait=False)

        control.should_training_stop |= state.global_step >= state.max_steps
        control.should_log |= self.args.logging_first_step and state.global_step == 1
        self._plan("steps")
        self.notify("on_step_end")
        control.should_epoch_stop |= batches.ends_epoch
        if control.should_epoch_stop or control.should_training_stop:
            self._plan("epoch")
            self.notify("on_epoch_end")
        if control.should_epoch_stop:
            progress.epoch += 1
            progress.step_in_epoch = 0

    def _count(self, ends_epoch: bool) -> None:
        state, progress = self.state, self.progress
        state.global_step += 1
        progress.step_in_epoch += 1
        share_of_epoch = min(1, progress.step_in_epoch / (self.loader.steps_per_epoch or state.max_steps))
        state.epoch = progress.epoch + (1.0 if ends_epoch else share_of_epoch)

    def _take_outcomes(self, wait: bool = True) -> None:
        state, progress = self.state, self.progress
        for outcome in self.updater.outcomes(wait):
            self._latest = outcome
            state.num_input_tokens_seen += outcome.source_tokens
            state.total_flos += outcome.source_tokens * self.updater.flos_per_token
            self._rows += outcome.rows
            if math.isfinite(outcome.loss):
                progress.add(outcome.step, outcome.loss, outcome.metrics, state.max_steps)

    def _plan(self, unit: str) -> None:
        args, state, control = self.args, self.state, self.control

        def is_due(strategy: str, interval: int) -> bool:
            return strategy == unit and (unit == "epoch" or state.global_step % interval == 0)

        has_waited = args.eval_delay <= (state.epoch if unit == "epoch" else state.global_step)
        control.should_log |= is_due(args.logging_strategy, state.logging_steps)
        control.should_evaluate |= is_due(args.eval_strategy, state.eval_steps) and has_waited
        control.should_save |= is_due(args.save_strategy, state.save_steps)

    def _log(self) -> None:
        self._take_outcomes()
        outcome = self._latest
        assert outcome is not None
        self.log(
            self.progress.take_unlogged() | {"grad_norm": outcome.grad_norm, "learning_rate": outcome.learning_rate}
        )

    def _evaluate(self) -> None:
        args, state = self.args, self.state
        self.progress.evaluation_due = True
        try:
            metrics = self.evaluate()
        except StoppedError:  # A signal is waiting for a checkpoint, and an evaluation can outlast its grace period.
            return
        except NotFiniteError as problem:  # the run may yet recover, and its checkpoint must still be written
            logger.warning("The evaluation at step %d is left out. %s", state.global_step, problem)
            metrics = {}
        self.progress.evaluation_due = False
        is_better = metrics and args.metric_for_best_model and callbacks.improvement(args, state, metrics) > 0
        if is_better and state.global_step:
            state.best_metric = callbacks.watched_metric(args, metrics)
            state.best_global_step = state.global_step
            # Saved whatever the schedule says, or there might be no best model to load.
            self.control.should_save |= args.load_best_model_at_end or args.save_strategy == "best"

    def _answer_requests(self, after_step: bool) -> None:
        """Save and stop, as the schedule, the callbacks and the user ask."""
        args, state, progress, control = self.args, self.state, self.progress, self.control
        request = self.requests.poll()
        if request.abort and not control.should_training_stop:
            progress.aborted = control.should_training_stop = True
        progress.ended_early = control.should_training_stop and state.global_step < state.max_steps

        is_last_step = after_step and control.should_training_stop
        if request.save_now or (request.signal and args.enable_jit_checkpoint and state.global_step):
            self._save(with_optimizer=True)
        elif control.should_save or (is_last_step and args.save_strategy in ("steps", "epoch")):
            self._save(with_optimizer=not args.save_only_model)
        if request.signal:
            logger.warning("Stopped at step %d. Run the same command again to resume.", state.global_step)
            raise Interrupted(request.signal)
        control.should_log = control.should_evaluate = control.should_save = False

    def _save(self, with_optimizer: bool) -> None:
        step = self.state.global_step
        self._take_outcomes()
        if self.updater.non_finite_steps:
            logger.warning("No checkpoint at step %d: the loss is not finite.", step)
        elif self._resumable_at != step:
            self.updater.check_weights()
            self.checkpointer.save(self.progress, with_optimizer)
            self._resumable_at = step if with_optimizer else None
            self.notify("on_save")


# Asking the loop to save or stop from outside: by a signal, or by a file in its output folder


class Interrupted(SystemExit):
    """Ends the process with 128 plus the signal, as a shell would report it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


class Request(NamedTuple):
    signal: int  # 0 for none
    save_now: bool
    abort: bool


class Requests:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hold SIGTERM and SIGINT until the next `poll`. Only the main thread can."""
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._hold) for number in numbers}
        try:
            yield
        finally:
            self.signal = 0
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def poll(self) -> Request:
        """What any rank has been asked, so that all act at the same step."""
        asked = map(self._folder.take_request, REQUESTS)
        number, save_now, abort = self._folder.ranks.largest([self.signal, *asked])
        return Request(int(number), bool(save_now), bool(abort))

    def _hold(self, number: int, frame: FrameType | None) -> None:
        # A launcher passes the terminal's Ctrl-C on to its ranks, so there a second one is no sign of impatience.
        is_alone = self._folder.ranks.size == 1
        if number == signal.SIGINT and self.signal and is_alone:
            raise Interrupted(number)
        if not self.signal:  # os.write, because the interrupted code may be holding sys.stderr
            way_out = b" Press Ctrl-C again to stop at once, without saving." if is_alone else b""
            os.write(2, b"\nStopping after this step." + way_out + b"\n")
        self.signal = self.signal or number
