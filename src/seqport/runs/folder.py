"""One run at a time in an output folder, and none over a finished one."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from seqport import files
from seqport.adapters.folders import replaced_files
from seqport.backends.ranks import Ranks
from seqport.errors import UsageError
from seqport.runs import checkpoints

Resume: TypeAlias = Path | bool | None  # a checkpoint, the newest or none; None leaves it to the folder

WARNINGS = "run_warnings.json"
LOSS_CURVE = "train_curve.json"
CANDIDATES = "candidates.jsonl"
PREDICTING = ".unfinished-{}.jsonl"
_UNFINISHED = ".unfinished"
_SIGNS_OF_A_MODEL = ("trainer_state.json", "config.json", "adapter_config.json", "model.safetensors")
_RESULTS = (
    *(f"{split}_results.json" for split in ("train", "eval", "predict", "all")),
    *("predictions.jsonl", "eval_predictions.jsonl", "generated_predictions.txt", "report.html"),
    *("untuned_predictions.jsonl", "untuned_eval_predictions.jsonl", LOSS_CURVE),
)
_held: ContextVar[tuple["RunFolder", ...]] = ContextVar("held run folders", default=())


class RunFolder:
    """Every rank makes the same calls, and the first alone writes."""

    def __init__(self, path: Path, ranks: Ranks | None = None) -> None:
        self.path = path
        self.ranks = ranks or Ranks(None)
        self._is_running = False
        self._last_step: int | None = None  # once training has ended

    @classmethod
    def at(cls, path: Path, ranks: Ranks) -> "RunFolder":
        """The one that a script around the caller holds, so that script and trainer agree, or else a new one."""
        return next((held for held in _held.get() if held.path.resolve() == path.resolve()), cls(path, ranks))

    # Owning

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The lock is the operating system's, so it goes with a killed process."""
        with contextlib.ExitStack() as undo:
            if self not in _held.get():
                self.ranks.on_first(self._lock, undo)
                undo.callback(_held.reset, _held.set((*_held.get(), self)))
            yield

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Hold the folder for a run that trains, which is finished when the block ends well.

        A trainer inside a script joins the script's run, which has yet to evaluate and predict.
        """
        if self._is_running:
            yield
            return
        with self.held():
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False
            self.ranks.on_first(self._finish)

    # What it holds

    @property
    def is_finished(self) -> bool:
        has_model = any((self.path / name).exists() for name in _SIGNS_OF_A_MODEL)
        return has_model and not (self.path / _UNFINISHED).exists()

    @property
    def is_held(self) -> bool:
        return self in _held.get()

    def holds(self, checkpoint: Path) -> bool:
        return checkpoint.resolve().parent == self.path.resolve()

    def began_from(self, checkpoint: Path) -> bool:
        """Whether it holds an unfinished run that was told to resume from that checkpoint."""
        marker = self.path / _UNFINISHED
        return marker.exists() and marker.read_bytes() == str(checkpoint.resolve()).encode(errors="backslashreplace")

    def check_trainable(self, resume: Resume, overwrite: bool) -> None:
        continues = resume is True or (isinstance(resume, Path) and self.holds(resume))
        if self.is_finished and not (overwrite or continues):
            raise UsageError(
                f"{self.path} already holds a finished run or a model. "
                "Choose another `output_dir`, or pass `overwrite_output_dir=True` to train over it. "
                "To evaluate it, pass it as `model_name_or_path` with no training data."
            )

    def take_request(self, name: str) -> bool:
        """Whether the user has left a file of this name, which is then removed. Only the first rank looks."""
        if found := self.ranks.is_first and (self.path / name).is_file():
            (self.path / name).unlink(missing_ok=True)
        return found

    # Writing

    def start_training(self, start: checkpoints.Checkpoint | None, resume: Resume, model_path: str) -> None:
        self._last_step = None
        self.ranks.on_first(self._start, start, resume, model_path)

    def end_training(self, step: int) -> None:
        self._last_step = step

    def save_checkpoint(self, fill: Callable[[Path], Any], step: int, limit: int | None, best: str | None) -> None:
        """It waits for no other rank, since they may be sending what `fill` writes."""
        if self.ranks.is_first:
            newest = checkpoints.folder_for(self.path, step)
            checkpoints.write(newest, fill)
            checkpoints.rotate(newest, limit, protected=Path(best or newest))

    def save_model(self, write: Callable[[Path], None]) -> None:
        with self.held():
            self.ranks.on_first(self._save_model, write)

    def forget_predicting(self) -> None:
        """Once the results that were kept as they came are in their own files."""
        for path in self.path.glob(PREDICTING.format("*")) if self.ranks.is_first else ():
            path.unlink()

    def write(self, name: str, text: str) -> None:
        if self.ranks.is_first:
            with files.staged(self.path, name) as scratch:
                files.write_text(scratch / name, text)

    def write_json(self, name: str, values: Mapping[str, Any]) -> None:
        if self.ranks.is_first:
            with files.staged(self.path, name) as scratch:
                files.write_json(scratch / name, dict(values))

    def read_json(self, name: str) -> dict[str, Any]:
        return files.read_json(self.path / name, missing_ok=True)

    def _lock(self, undo: contextlib.ExitStack) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            undo.enter_context(FileLock(self.path.resolve() / ".lock", timeout=0))
        except Timeout:
            raise UsageError(f"Another run is using {self.path}. Wait, or choose another `output_dir`.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path} ({error.strerror}). Choose another `output_dir`.") from None
        for leftover in self.path.glob(f"{files.SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)

    def _start(self, start: checkpoints.Checkpoint | None, resume: Resume, model_path: str) -> None:
        # Other checkpoints go before the mark is made, or a crash in between would resume from them.
        continues = start is not None and self.holds(start.folder)
        if start is not None and continues:
            checkpoints.set_aside_after(self.path, start.trainer_state()["global_step"])
        else:
            self._remove_checkpoints(model_path)
        if isinstance(resume, Path):
            self.write(_UNFINISHED, str(resume.resolve()))
        elif not (continues and (self.path / _UNFINISHED).exists()):
            self.write(_UNFINISHED, "")
        for name in _RESULTS:
            (self.path / name).unlink(missing_ok=True)

    def _remove_checkpoints(self, model_path: str) -> None:
        found = checkpoints.newest_first(self.path)
        if model_path and Path(model_path).resolve() in map(Path.resolve, found):
            raise UsageError(f"Starting over would remove {model_path}, the model itself. Choose another `output_dir`.")
        for checkpoint in found:
            files.remove_folder(checkpoint)

    def _save_model(self, write: Callable[[Path], None]) -> None:
        with files.staged(self.path, "the model") as scratch:
            write(scratch)
            replaced = replaced_files(scratch, self.path)
        if self._last_step is None:
            return
        for name in replaced:
            (self.path / name).unlink(missing_ok=True)
        if not (checkpoints.folder_for(self.path, self._last_step) / checkpoints.OPTIMIZER).exists():
            self._finish()  # or, after a stop, the same command would train over this model

    def _finish(self) -> None:
        (self.path / _UNFINISHED).unlink(missing_ok=True)
