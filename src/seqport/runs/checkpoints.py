"""Checkpoint folders: written whole or not at all, and checked before use. docs/checkpoints.md has the format."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqport import files
from seqport.errors import UsageError
from seqport.weights import read_safetensors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
OPTIMIZER = "optimizer.safetensors"
PARAMETERS = "parameters.safetensors"
STATE = "trainer_state.json"


class DamagedCheckpointError(UsageError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        """The checkpoint, once every file has the size and checksum that it was written with."""
        if _is_another_trainers(folder):
            raise DamagedCheckpointError(
                f"{folder} was written by transformers' Trainer or its like, whose runs cannot be resumed here. "
                "To train on from its weights, pass it as `model_name_or_path`, with another `output_dir`."
            )
        try:
            manifest = files.read_json(folder / MANIFEST)
            version, listed, _, _ = (manifest[key] for key in ("format_version", "files", "run", "progress"))
            is_newer = version > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise DamagedCheckpointError(f"{folder} is damaged or not ours: it has no readable {MANIFEST}.") from None
        if is_newer:
            raise UsageError(f"{folder} has format {version}, and this seqport reads {FORMAT_VERSION}. Upgrade it.")
        for name, description in listed.items():
            if not (folder / name).is_file() or _describe(folder / name) != description:
                raise DamagedCheckpointError(f"{folder} is damaged: {name} is missing or is not as it was written.")
        return cls(folder, manifest)

    @property
    def is_resumable(self) -> bool:
        return OPTIMIZER in self.manifest["files"]

    def parameters(self) -> Mapping[str, np.ndarray]:
        name = PARAMETERS if PARAMETERS in self.manifest["files"] else "model.safetensors"
        return read_safetensors(self.folder / name)

    def optimizer_state(self) -> Mapping[str, np.ndarray]:
        return read_safetensors(self.folder / OPTIMIZER)

    def weights_of_siblings(self) -> Iterator[list[float]]:
        for folder in newest_first(self.folder.parent):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                yield list(files.read_json(folder / MANIFEST)["weights"])

    def trainer_state(self) -> dict[str, Any]:
        return files.read_json(self.folder / STATE)


def folder_for(output_dir: Path, step: int) -> Path:
    return output_dir / f"checkpoint-{step}"


def newest_first(output_dir: Path) -> list[Path]:
    folders = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(filter(Path.is_dir, folders), key=step_of, reverse=True)


def newest_resumable(output_dir: Path) -> Checkpoint | None:
    """None if there are no checkpoints. If there are some and none can resume, that is an error."""
    folders = newest_first(output_dir)
    if folders and all(map(_is_another_trainers, folders)):
        return Checkpoint.open(folders[0])  # which says so
    for folder in folders:
        try:
            if (checkpoint := Checkpoint.open(folder)).is_resumable:
                return checkpoint
            logger.warning("%s was saved with `save_only_model`, so it cannot resume.", folder)
        except DamagedCheckpointError as damage:
            logger.warning("%s Passing over it.", damage)
    if folders:
        raise DamagedCheckpointError(
            f"No checkpoint in {output_dir} can resume. "
            "Pass `overwrite_output_dir=True` to start over, or choose another `output_dir`."
        )
    return None


def write(folder: Path, fill: Callable[[Path], Mapping[str, Any]]) -> None:
    """`fill` writes the files, and returns what the manifest should hold beside their list."""
    with files.scratch_folder(folder.parent, folder.name) as scratch:
        manifest = fill(scratch)
        listed = {path.relative_to(scratch).as_posix(): _describe(path) for path in files.files_in(scratch)}
        files.write_json(scratch / MANIFEST, {"format_version": FORMAT_VERSION, "files": listed, **manifest})
        files.flush_tree(scratch)
        if folder.exists():
            files.remove_folder(folder)
        scratch.rename(folder)
        files.flush(folder.parent)


def rotate(newest: Path, limit: int | None, protected: Path) -> None:
    """Keep `limit` checkpoints, or more if need be: the one just written, the protected, and one that resumes."""
    if not limit:
        return
    folders = newest_first(newest.parent)
    resumable = [folder for folder in folders if (folder / OPTIMIZER).exists()][:1]
    kept = {newest, *resumable, *(folder for folder in folders if folder == protected)}
    for folder in folders:
        if len(kept) < limit:
            kept.add(folder)
        elif folder not in kept:
            files.remove_folder(folder)


def set_aside_after(output_dir: Path, step: int) -> None:
    """They belong to a course that the run no longer takes, but they may be the user's only copy of it."""
    for later in newest_first(output_dir):
        if step_of(later) > step:
            aside = later.with_name(f"{later.name}-abandoned")
            while aside.exists():
                aside = aside.with_name(f"{aside.name}+")
            later.rename(aside)


def step_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def _is_another_trainers(folder: Path) -> bool:
    signs = ("training_args.bin", "optimizer.pt", "scheduler.pt", "optimizer.pdopt")
    return not (folder / MANIFEST).exists() and any((folder / name).exists() for name in signs)


def _describe(path: Path) -> dict[str, int]:
    return {"bytes": path.stat().st_size, "crc32": files.crc32(path)}
