"""One run at a time in an output folder, and none over a finished one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from seqport.errors import UsageError
from seqport.training import checkpoints, files
from seqport.training.arguments import Seq2SeqTrainingArguments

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
            "Choose another --output_dir, or pass --overwrite_output_dir to train over it."
        )


def start_training(folder: Path, afresh: bool) -> None:
    """Mark the run as unfinished. Old checkpoints go first, or a crash in between would resume from them."""
    if afresh:
        for checkpoint in checkpoints.newest_first(folder):
            files.remove_folder(checkpoint)
    files.write_text(folder / _UNFINISHED, "")
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)


def finish_training(folder: Path) -> None:
    """Mark the run as finished, unless a wider claim, such as a script's that has yet to evaluate, will."""
    if _lock(folder).lock_counter == 1:
        (folder / _UNFINISHED).unlink(missing_ok=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.resolve() / ".lock", is_singleton=True)
