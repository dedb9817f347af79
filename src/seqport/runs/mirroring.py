"""Giving every machine a model that only the first one has on its disk."""

import contextlib
from pathlib import Path
from typing import Any

from seqport import files, hub, identity
from seqport.backends.ranks import Ranks
from seqport.errors import UsageError
from seqport.record import MODEL
from seqport.runs import contents
from seqport.runs.contents import RUN_SETTINGS

_PIECE = 2**24  # bytes
_TAKEN = "Another rank is writing the model."


def mirror_model(folder: Path, ranks: Ranks) -> None:
    """Nothing is sent where the folder is shared. Elsewhere, one rank of each machine writes."""
    if ranks.size == 1:
        return
    listing = ranks.ask_first(_listing, folder)
    own = listing if ranks.is_first else _listing(folder)
    if not ranks.total([own != listing])[0]:
        return
    record = contents.record_of(folder)
    with contextlib.ExitStack() as stack:
        scratch = None
        with ranks.together():
            if own != listing and _has_locked(folder, stack):
                record.check([*own, *listing])
                record.remove(own.keys() - listing.keys())
                scratch = stack.enter_context(record.placing(MODEL, "the model"))
        with ranks.together():
            for name, (size, _) in listing.items():
                _send(folder / name, size, scratch and scratch / name, ranks)
            stack.close()


def _has_locked(folder: Path, stack: contextlib.ExitStack) -> bool:
    """False if another rank of this machine was quicker."""
    try:
        stack.enter_context(files.locked(folder / files.LOCK, if_taken=_TAKEN))
    except UsageError as error:
        if str(error) != _TAKEN:
            raise
        return False
    return True


def _listing(folder: Path) -> dict[str, list[Any]]:
    paths = [*hub.model_files(folder), *folder.glob(RUN_SETTINGS)]
    return {path.name: [path.stat().st_size, identity.of_file(path)] for path in paths}


def _send(source: Path, size: int, target: Path | None, ranks: Ranks) -> None:
    with contextlib.ExitStack() as stack:
        read = stack.enter_context(source.open("rb")).read if ranks.is_first else lambda size: b""
        write = stack.enter_context(target.open("wb")).write if target else len
        for _ in range(0, size, _PIECE):
            write(ranks.first_bytes(read(_PIECE)))
