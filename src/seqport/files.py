"""JSON files of settings, and writing so that a crash or a full disk leaves the old file or the new one whole."""

import errno
import json
import math
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seqport.errors import UsageError

SCRATCH_PREFIX = ".incomplete-"


class WriteError(UsageError):
    cause = ""


@contextmanager
def writing(parent: Path, purpose: str) -> Iterator[None]:
    """Failures to write become a UsageError."""
    try:
        yield
    except Exception as error:
        is_of_the_disk = isinstance(error, OSError) or "(os error " in str(error)  # as the Rust libraries put it
        if isinstance(error, UsageError) or not is_of_the_disk:
            raise
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        cure = "The disk is full: free some space" if full else "Make the folder writable"
        cause = getattr(error, "strerror", None) or error
        problem = WriteError(
            f"Could not write {purpose} in {parent} ({cause}). "
            f"What was saved before is intact. {cure}, then run the same command again."
        )
        problem.cause = f"{parent}: {cause}"
        raise problem from None


@contextmanager
def scratch_folder(parent: Path, purpose: str) -> Iterator[Path]:
    """An empty folder on the same disk as `parent`, gone afterwards."""
    scratch = parent / f"{SCRATCH_PREFIX}{purpose}"
    try:
        with writing(parent, purpose):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(parents=True)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged(folder: Path, purpose: str) -> Iterator[Path]:
    """A place to write files that move into `folder` once all are on the disk."""
    with scratch_folder(folder, purpose) as scratch:
        yield scratch
        flush_tree(scratch)
        for path in files_in(scratch):
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        flush(folder)


@contextmanager
def locked(path: Path, if_taken: str) -> Iterator[None]:
    """The lock is the operating system's, so it goes with a killed process."""
    with ExitStack() as undo:
        try:
            undo.enter_context(FileLock(path, timeout=0))
        except Timeout:
            raise UsageError(if_taken) from None
        undo.callback(path.unlink, missing_ok=True)
        yield


def write_from(path: Path, offset: int, content: bytes) -> None:
    """Replace whatever follows the offset, and wait until it is on the disk."""
    with writing(path.parent, path.name), path.open("ab") as file:
        file.truncate(offset)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def check_unused(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(not path.name.startswith(".") for path in folder.iterdir())):
        raise UsageError(f"{folder} is already in use. Give a new or empty `output_dir`.")


def read_json(path: Path, missing_ok: bool = False) -> dict[str, Any]:
    if path.is_file():
        return parse_json(path.read_bytes(), str(path))
    if not missing_ok:
        raise UsageError(f"{path.parent} has no {path.name}. Check the path.")
    return {}


def parse_json(content: bytes, place: str) -> dict[str, Any]:
    try:
        values = json.loads(content)
    except ValueError as error:
        raise UsageError(f"{place} is not valid JSON ({error}). Repair it or copy it again.") from None
    if not isinstance(values, dict):
        raise UsageError(f"{place} is not a JSON object. Repair it or copy it again.")
    return values


def write_json(path: Path, values: Any) -> None:
    """Strict JSON: what is not finite becomes null."""
    text = json.dumps(_plain(values), indent=2, sort_keys=True, ensure_ascii=False, default=str)
    write_text(path, text + "\n")


def write_text(path: Path, text: str) -> None:
    """A file's name that is not UTF-8 holds lone surrogates. Spelt out, they are also how JSON writes them."""
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def remove_folder(folder: Path) -> None:
    """Renamed first, so that a half-removed folder is never taken for a whole one."""
    with scratch_folder(folder.parent, f"old-{folder.name}") as scratch:
        folder.rename(scratch / folder.name)


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def flush_tree(folder: Path) -> None:
    for path in (*files_in(folder), folder):
        flush(path)


def flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
