"""One run at a time in an output folder, and none over a finished one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from seqport.errors import UsageError
from seqport.training import checkpoints, files
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.checkpoints import Checkpoint

_UNFINISHED = ".unfinished"
_SIGNS_OF_A_MODEL = ("trainer_state.json", "config.json", "adapter_config.json", "model.safetensors")
_RESULTS = (
    *(f"{split}_results.json" for split in ("train", "eval", "predict", "all")),
    *("predictions.jsonl", "eval_predictions.jsonl", "generated_predictions.txt", "report.html"),
)


def path_of(args: Seq2SeqTrainingArguments) -> Path:
    return Path(args.output_dir or "trainer_output").expanduser()


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder. Claims nest. The lock is the operating system's, so it goes with a killed process."""
    lock = _lock(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another run is using {folder}. Wait for it, or choose another --output_dir.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder} ({error.strerror}). Choose another --output_dir.") from None
    try:
        if lock.lock_counter == 1:
            for leftover in folder.glob(f"{files.SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()


def is_finished(folder: Path) -> bool:
    return not (folder / _UNFINISHED).exists() and any((folder / name).exists() for name in _SIGNS_OF_A_MODEL)


def check_trainable(folder: Path, resume: str | Path | bool | None, overwrite: bool) -> None:
    continues = resume is True or (isinstance(resume, str | Path) and Path(resume).resolve().parent == folder.resolve())
    if is_finished(folder) and not (overwrite or continues):
        raise UsageError(
            f"{folder} already holds a finished run or a model. "
            "Choose another --output_dir, or pass --overwrite_output_dir to train over it. "
            "To evaluate it, pass it as --model_name_or_path with no training data."
        )


def start_training(folder: Path, start: Checkpoint | None, resume: str | Path | bool | None, model_path: str) -> None:
    """Mark the run as unfinished. Other checkpoints go first, or a crash in between would resume from them."""
    continues = start is not None and start.folder.resolve().parent == folder.resolve()
    if start is not None and continues:
        _set_aside_checkpoints_after(folder, start.trainer_state()["global_step"])
    else:
        for checkpoint in checkpoints.newest_first(folder):
            if model_path and Path(model_path).resolve() == checkpoint.resolve():
                raise UsageError(
                    f"Starting over would remove {checkpoint}, the model itself. Choose another --output_dir."
                )
        for checkpoint in checkpoints.newest_first(folder):
            files.remove_folder(checkpoint)
    if isinstance(resume, str | Path):
        files.write_text(folder / _UNFINISHED, str(Path(resume).resolve()))
    elif not (continues and (folder / _UNFINISHED).exists()):
        files.write_text(folder / _UNFINISHED, "")
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)


def began_from(folder: Path, checkpoint: Path) -> bool:
    """Whether the folder holds an unfinished run that was told to resume from that checkpoint."""
    marker = folder / _UNFINISHED
    return marker.exists() and marker.read_text(encoding="utf-8") == str(checkpoint.resolve())


def can_resume_at(folder: Path, step: int) -> bool:
    return (checkpoints.folder_for(folder, step) / checkpoints.OPTIMIZER).exists()


def _set_aside_checkpoints_after(folder: Path, step: int) -> None:
    """They belong to a course that the run no longer takes, but they may be the user's only copy of it."""
    for later in checkpoints.newest_first(folder):
        if checkpoints.step_of(later) > step:
            aside = later.with_name(f"{later.name}-abandoned")
            while aside.exists():
                aside = aside.with_name(f"{aside.name}+")
            later.rename(aside)


def finish_training(folder: Path) -> None:
    """Mark the run as finished, unless a wider claim, such as a script's that has yet to evaluate, will."""
    if _lock(folder).lock_counter == 1:
        (folder / _UNFINISHED).unlink(missing_ok=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.resolve() / ".lock", is_singleton=True)
