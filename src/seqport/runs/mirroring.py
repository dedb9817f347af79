"""Giving every machine a model that only the first one has on its disk."""

import contextlib
from pathlib import Path

from filelock import FileLock, Timeout

from seqport import files, hub
from seqport.backends.ranks import Ranks
from seqport.inference.loading import RUN_SETTINGS

_PIECE = 2**24  # bytes


def mirror_model(folder: Path, ranks: Ranks) -> None:
    """Nothing is sent where the folder is shared. Elsewhere, one rank of each machine writes."""
    if ranks.size == 1:
        return
    listing = ranks.ask_first(_listing, folder)
    own = listing if ranks.is_first else _listing(folder)
    if not ranks.total([own != listing])[0]:
        return
    with ranks.together(), contextlib.ExitStack() as stack:
        scratch = None
        if own != listing:
            with contextlib.suppress(Timeout), files.writing(folder, "the model"):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder.resolve() / ".lock", timeout=0))
                for name in own.keys() - listing.keys():
                    (folder / name).unlink()
                scratch = stack.enter_context(files.staged(folder, "the model"))
        for name, (size, _) in listing.items():
            _send(folder / name, size, scratch and scratch / name, ranks)


def _listing(folder: Path) -> dict[str, list[int]]:
    present = {path.name for path in folder.glob("*") if path.is_file()}
    names = [*hub.needed_files(present, weights=True), *present & {RUN_SETTINGS}]
    return {name: [(folder / name).stat().st_size, files.crc32(folder / name)] for name in names}


def _send(source: Path, size: int, target: Path | None, ranks: Ranks) -> None:
    with contextlib.ExitStack() as stack:
        read = stack.enter_context(source.open("rb")).read if ranks.is_first else lambda size: b""
        write = stack.enter_context(target.open("wb")).write if target else len
        for _ in range(0, size, _PIECE):
            write(ranks.first_bytes(read(_PIECE)))
