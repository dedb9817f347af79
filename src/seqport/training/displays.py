"""The callbacks that show how a run is going: on a terminal, and in the trackers that `report_to` names."""

import importlib.util
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from seqport.errors import UsageError, explained
from seqport.runs import contents
from seqport.training.arguments import TrainingArguments as Arguments
from seqport.training.callbacks import TrainerCallback
from seqport.training.state import TrainerControl, TrainerState

_NOT_SHOWN = ("_per_second", "_signature", "total_flos", "step")


def metrics_table(split: str, metrics: Mapping[str, Any]) -> str:
    width = max(map(len, metrics), default=0)
    lines = (f"  {name:{width}}  {round(x, 4) if isinstance(x, float) else x}" for name, x in sorted(metrics.items()))
    return "\n".join([f"{split} metrics", *lines])


class ProgressCallback(TrainerCallback):
    def __init__(self) -> None:
        self._training: Any = None
        self._predicting: tqdm | None = None

    def on_train_begin(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training = _bar(args, "Training", total=state.max_steps, initial=state.global_step, unit=" steps")

    def on_step_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training.update()

    def on_train_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._training.close()

    def on_prediction_step(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._predicting is None:
            self._predicting = _bar(args, "Evaluating", total=kwargs["batches"], unit=" batches", leave=False)
        self._predicting.update()

    def on_evaluate(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._predicting is not None:
            self._predicting.close()
        self._predicting = None

    on_predict = on_evaluate

    def on_log(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._training is not None and args.log_level in ("passive", "debug", "info"):
            shown = {name: value for name, value in kwargs["logs"].items() if not name.endswith(_NOT_SHOWN)}
            figures = (f"{name} {x:.4g}" if isinstance(x, float) else f"{name} {x}" for name, x in shown.items())
            tqdm.write(f"step {state.global_step}/{state.max_steps}  {'  '.join(figures)}")


def _bar(args: Arguments, title: str, **options: Any) -> tqdm:
    return tqdm(desc=title, disable=args.disable_tqdm, dynamic_ncols=True, **options)


# Trackers. Each library is imported only when it is asked for.


class Tracker(TrainerCallback, ABC):
    """Opens its run when training begins, or at the first log. Evaluations after training go to the same run."""

    package: ClassVar[str]
    _run: Any = None

    @abstractmethod
    def open(self, args: Arguments, first_step: int | None) -> Any: ...

    @abstractmethod
    def write(self, figures: Mapping[str, float], step: int) -> None: ...

    def on_train_begin(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._open(args, state.global_step + 1)

    def on_log(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._run is None:
            self._open(args, None)
        self.write({name: x for name, x in kwargs["logs"].items() if isinstance(x, int | float)}, state.global_step)

    def _open(self, args: Arguments, first_step: int | None) -> None:
        with explained(f"{self.package} could not start a run", "Check its login and settings, or change `report_to`."):
            self._run = self.open(args, first_step)


class TensorBoard(Tracker):
    package = "tensorboardX"

    def open(self, args: Arguments, first_step: int | None) -> Any:
        from tensorboardX import SummaryWriter

        folder = Path(args.logging_dir or args.output_path / "runs" / (args.run_name or "")).resolve()
        earlier = set(folder.glob("*"))
        # Purging hides what a killed or overwritten run logged beyond the step that this one starts from.
        writer = SummaryWriter(str(folder), purge_step=first_step)
        if folder.is_relative_to(run := args.output_path.resolve()):
            for path in set(folder.glob("events.out.tfevents.*")) - earlier:
                contents.record_of(run).begin(path.relative_to(run).as_posix(), contents.WORK, b"")
        return writer

    def write(self, figures: Mapping[str, float], step: int) -> None:
        for name, value in _by_section(figures).items():
            self._run.add_scalar(name, value, step)
        self._run.flush()

    def on_train_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._run.close()
        self._run = None


class WeightsAndBiases(Tracker):
    package = "wandb"
    _started_here: ClassVar[Any] = None

    def open(self, args: Arguments, first_step: int | None) -> Any:
        import wandb

        # An earlier stage or trainer began this run.
        if wandb.run is not None and wandb.run is WeightsAndBiases._started_here:
            wandb.finish()
        if wandb.run is None:
            project = os.environ.get("WANDB_PROJECT", "seqport")
            WeightsAndBiases._started_here = wandb.init(project=project, name=args.run_name)
        run: Any = wandb.run
        run.config.update(args.to_dict(), allow_val_change=True)
        run.define_metric("*", step_metric="train/global_step")
        return run

    def write(self, figures: Mapping[str, float], step: int) -> None:
        self._run.log(_by_section(figures) | {"train/global_step": step})


class MLflow(Tracker):
    package = "mlflow"
    _started_here = False

    def open(self, args: Arguments, first_step: int | None) -> Any:
        import mlflow

        self._started_here = mlflow.active_run() is None
        run = mlflow.active_run() or mlflow.start_run(run_name=args.run_name)
        logged = mlflow.get_run(run.info.run_id).data.params  # it refuses to change one
        mlflow.log_params({name: value for name, value in args.to_dict().items() if name not in logged})
        if first_step is None:
            self._end()
        return run

    def write(self, figures: Mapping[str, float], step: int) -> None:
        import mlflow

        mlflow.log_metrics(dict(figures), step=step, run_id=self._run.info.run_id)

    def on_train_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._end()

    def _end(self) -> None:
        """A run that has ended still takes metrics, and the next trainer then starts its own."""
        import mlflow

        if self._started_here:
            mlflow.end_run()


_TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases, "mlflow": MLflow}


def wanted(args: Arguments) -> list[TrainerCallback]:
    if not (names := args.report_to):
        return [ProgressCallback()]
    installed = [name for name, tracker in _TRACKERS.items() if importlib.util.find_spec(tracker.package)]
    if missing := [name for name in names if name not in (*installed, "all")]:
        raise UsageError(f"`report_to={missing[0]!r}` needs its client. Run: pip install {missing[0]}")
    return [ProgressCallback(), *(_TRACKERS[name]() for name in installed if name in names or "all" in names)]


def _by_section(figures: Mapping[str, float]) -> dict[str, float]:
    return {key.replace("_", "/", 1) if key.startswith("eval_") else f"train/{key}": x for key, x in figures.items()}
