"""Checkpoint folders: written whole or not at all, and checked before use. CONTRIBUTING.md has the format."""

import contextlib
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqport import files, hub
from seqport.errors import UsageError
from seqport.record import Entry, Record
from seqport.weights import read_safetensors

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
OPTIMIZER = "optimizer.safetensors"
PARAMETERS = "parameters.safetensors"
STATE = "trainer_state.json"
OF_THE_TRAINER = (MANIFEST, OPTIMIZER, PARAMETERS, STATE)
KIND = "checkpoint"  # in the record of a run's folder

_OF_OTHER_TRAINERS = ("training_args.bin", "optimizer.pt", "scheduler.pt", "optimizer.pdopt")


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
    """The checkpoints in a folder. One that has the name of a checkpoint but none of its files is left out."""
    signs = (STATE, OPTIMIZER, *_OF_OTHER_TRAINERS)
    return [x for x in _numbered(output_dir) if any((x / name).exists() for name in signs) or listed_files(x)]


def newest_resumable(output_dir: Path) -> Checkpoint | None:
    """None if there are no checkpoints. If there are some and none can resume, that is an error."""
    folders = newest_first(output_dir)
    if folders and all(map(_is_another_trainers, folders)):
        return Checkpoint.open(folders[0])  # This raises the error that says what is damaged.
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


def listed_files(folder: Path) -> list[str]:
    """Those that its manifest shows to be seqport's, with the manifest itself. Empty if it has none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        manifest = files.read_json(folder / MANIFEST)
        if manifest.keys() >= {"format_version", "run", "progress"}:
            present = {path.relative_to(folder).as_posix() for path in files.files_in(folder)}
            return [MANIFEST, *sorted(present.intersection(manifest["files"]))]
    return []


def own_files(record: Record, *folders: Path) -> list[str]:
    """The files that seqport wrote. The record covers a damaged manifest, and the manifest a copied checkpoint."""
    recorded = record.own(record.names(KIND))
    found = (name for folder in folders for name in recorded if name.startswith(f"{folder.name}/"))
    listed = (f"{folder.name}/{name}" for folder in folders if not folder.is_symlink() for name in listed_files(folder))
    return list(dict.fromkeys([*listed, *found]))


def own_folders(record: Record) -> list[Path]:
    """The checkpoints that seqport wrote, and those that it set aside."""
    named = [x for x in record.folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+(-abandoned\+*)?", x.name)]
    names = {name.partition("/")[0] for name in own_files(record, *named)}
    return [folder for folder in named if folder.name in names]


def check_room(record: Record, steps: range) -> None:
    """A signal may ask for a checkpoint at any step, so nothing of the user's may be where one would go."""
    folders = [folder for folder in _numbered(record.folder) if step_of(folder) in steps]
    in_the_way = {folder.name for folder in folders if folder.is_symlink() or not folder.is_dir()}
    inside = (path for folder in folders if folder.name not in in_the_way for path in folder.iterdir())
    in_the_way |= {f"{x.parent.name}/{x.name}" for x in inside if x.name in OF_THE_TRAINER or hub.is_model_file(x.name)}
    record.check(in_the_way.difference(own_files(record, *folders)))


def write(record: Record, folder: Path, fill: Callable[[Path], Mapping[str, Any]]) -> None:
    """`fill` writes the files, and returns what the manifest should hold beside their list."""
    with record.placing(KIND, folder.name, by_content=False) as scratch:
        (new := scratch / folder.name).mkdir()
        manifest = fill(new)
        listed = {path.relative_to(new).as_posix(): _describe(path) for path in files.files_in(new)}
        files.write_json(new / MANIFEST, {"format_version": FORMAT_VERSION, "files": listed, **manifest})
        if folder.exists():
            files.flush_tree(new)
            remove(record, folder)


def remove(record: Record, folder: Path) -> None:
    """Remove a checkpoint's own files. Whatever else has been put into its folder stays."""
    own = own_files(record, folder)
    others = {path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}
    record.enter(dict.fromkeys(own, Entry(KIND)))
    if own and not others.difference(record.folder / name for name in own):
        files.remove_folder(folder)
    record.remove(own)


def rotate(record: Record, newest: Path, limit: int | None, protected: Collection[Path]) -> None:
    """Keep `limit` checkpoints, or more if need be: the one just written, the protected, and one that resumes."""
    if not limit:
        return
    own = own_folders(record)
    folders = [folder for folder in _numbered(newest.parent) if folder in own]
    resumable = [folder for folder in folders if (folder / OPTIMIZER).exists()][:1]
    kept = {newest, *resumable, *(folder for folder in folders if folder in protected)}
    for folder in folders:
        if len(kept) < limit:
            kept.add(folder)
        elif folder not in kept:
            remove(record, folder)


def set_aside_after(record: Record, step: int) -> None:
    """Rename the checkpoints after this step. The run will write others, but the user may still want these."""
    for later in _numbered(record.folder):
        if step_of(later) > step and ((own := own_files(record, later)) or (later / OPTIMIZER).exists()):
            aside = later.with_name(f"{later.name}-abandoned")
            while aside.exists():
                aside = aside.with_name(f"{aside.name}+")
            record.enter({aside.name + name.removeprefix(later.name): Entry(KIND) for name in own})
            later.rename(aside)
            record.forget(own)


def step_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def _numbered(output_dir: Path) -> list[Path]:
    named = (path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(named, key=step_of, reverse=True)


def _is_another_trainers(folder: Path) -> bool:
    return not (folder / MANIFEST).exists() and any((folder / name).exists() for name in _OF_OTHER_TRAINERS)


def _describe(path: Path) -> dict[str, int]:
    return {"bytes": path.stat().st_size, "crc32": files.crc32(path)}
