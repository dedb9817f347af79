"""JSON files of settings, and writing so that a crash or a full disk leaves the old file or the new one whole."""

import errno
import json
import math
import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from seqport import identity
from seqport.errors import UsageError

LOCK = ".lock"
_SCRATCH_PREFIX = ".incomplete-seqport-"


class WriteError(UsageError):
    cause = ""


@contextmanager
def writing(parent: Path, purpose: str) -> Iterator[None]:
    """Failures to write become a UsageError."""
    try:
        yield
    except Exception as error:
        # The Rust libraries say so only in their message.
        is_of_the_disk = isinstance(error, OSError) or "(os error " in str(error)
        if isinstance(error, UsageError) or not is_of_the_disk:
            raise
        number = getattr(error, "errno", None)
        full = number in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        cure = "Choose a shorter name" if number == errno.ENAMETOOLONG else "Make the folder writable"
        cure = "The disk is full: free some space" if full else cure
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
    scratch = parent / f"{_SCRATCH_PREFIX}{identity.digest(purpose)[:16]}"
    try:
        with writing(parent, purpose):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(parents=True)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_leftovers(parent: Path) -> None:
    """The scratch folders of a process that was killed."""
    for leftover in parent.glob(_SCRATCH_PREFIX + "[0-9a-f]" * 16):
        shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def staged(folder: Path, purpose: str) -> Iterator[Path]:
    """A place to write files that move into `folder` once all are on the disk."""
    with scratch_folder(folder, purpose) as scratch:
        yield scratch
        flush_tree(scratch)
        _move_into(folder, scratch)
        flush(folder)


@contextmanager
def locked(path: Path, if_taken: str | None = None) -> Iterator[None]:
    """Without `if_taken`, it waits. The lock is the operating system's, so it goes with a killed process."""
    with ExitStack() as undo:
        with writing(path.parent, "anything"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                if (status := path.lstat()).st_size or not stat.S_ISREG(status.st_mode):  # Our own are always empty.
                    raise UsageError(f"seqport needs {path} as a lock, but did not write what is there. Move it away.")
            try:
                undo.enter_context(FileLock(path.resolve(), timeout=-1 if if_taken is None else 0))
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


def is_among(file: Path | IO[Any], others: Iterable[Path | IO[Any]]) -> bool:
    """Whether it is one of these, by whatever path, link or redirection either is reached."""
    return (own := _identity_of(file)) is not None and own in map(_identity_of, others)


def private_cache(name: str, cache_dir: str | Path | None = None) -> Path:
    """A folder of this name that only its owner can enter, by default with Hugging Face's other files."""
    from huggingface_hub import constants

    folder = Path(cache_dir or constants.HF_ASSETS_CACHE).expanduser() / name
    with writing(folder.parent, name):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:  # Earlier releases left it open to all.
            folder.chmod(0o700)
    return folder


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
    write_text(path, as_json(values))


def as_json(values: Any) -> str:
    """Strict JSON: what is not finite becomes null."""
    return json.dumps(_plain(values), indent=2, sort_keys=True, ensure_ascii=False, default=str) + "\n"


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


def _move_into(folder: Path, source: Path) -> None:
    """A folder that is not there yet arrives in one step."""
    for path in sorted(source.iterdir()):
        if path.is_dir() and (folder / path.name).is_dir():
            _move_into(folder / path.name, path)
        else:
            path.replace(folder / path.name)


def _identity_of(file: Path | IO[Any]) -> tuple[int, int] | None:
    with suppress(OSError, ValueError, AttributeError):  # It is absent, or is a stream that no file stands behind.
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
