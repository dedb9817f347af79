"""Token ids in NumPy's files, which ranks and later runs map into memory instead of tokenizing again."""

import contextlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from seqport import files
from seqport.errors import UsageError

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Pieces = Callable[[], Iterable[Mapping[str, np.ndarray]]]  # of some one-dimensional arrays, which it makes in order
WORTH_KEEPING = 1_000_000  # characters. Less takes under a second to tokenize.
_CHECKSUMS = "checksums.json"


@dataclass(frozen=True)
class TokenCache:
    """Without a `cache_dir` it lies with Hugging Face's other files, and small data sets are not kept."""

    cache_dir: str | Path | None = None
    overwrite: bool = False

    def arrays(self, key: str, characters: int, make: Pieces) -> Arrays:
        if self.cache_dir is None and characters < WORTH_KEEPING:
            return joined(make)
        try:
            return self._kept(files.private_cache("seqport-tokens", self.cache_dir) / key, make)
        except files.WriteError as problem:
            logger.warning("The token ids are not kept (%s). Give another `cache_dir` to keep them.", problem.cause)
            return joined(make)

    def _kept(self, folder: Path, make: Pieces) -> Arrays:
        if not self.overwrite and (found := _opened(folder)):
            logger.info("Using the token ids kept in %s.", folder)
            return found
        # The other ranks wait at the lock, and then find it made.
        with files.writing(folder.parent, "the token cache"), FileLock(f"{folder}.lock", mode=0o600):
            if not self.overwrite and (found := _opened(folder)):
                return found
            if folder.exists() and not self.overwrite:
                logger.warning("The token cache in %s is damaged, and is made again.", folder)
            _write(folder, make)
            logger.info("The token ids, which spell out this data, are kept in %s. Deleting them is safe.", folder)
            return _opened(folder) or joined(make)


def joined(make: Pieces) -> Arrays:
    pieces = list(make())
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _opened(folder: Path) -> Arrays | None:
    with contextlib.suppress(OSError, ValueError, UsageError):
        checksums = files.read_json(folder / _CHECKSUMS)
        paths = {path.stem: path for path in folder.glob("*.npy")}
        if checksums == {name: files.crc32(path) for name, path in paths.items()}:
            return {name: np.asarray(np.load(path, mmap_mode="r")) for name, path in paths.items()}
    return None


def _write(folder: Path, make: Pieces) -> None:
    """A piece at a time. NumPy's header leaves room for the length to be put right at the end."""
    with files.scratch_folder(folder.parent, folder.name) as scratch, contextlib.ExitStack() as closing:
        (made := scratch / "made").mkdir(0o700)
        opened: dict[str, IO[bytes]] = {}
        headers: dict[str, dict] = {}
        for piece in make():
            for name, values in piece.items():
                if name not in opened:
                    opened[name] = closing.enter_context((made / f"{name}.npy").open("wb"))
                    headers[name] = np.lib.format.header_data_from_array_1_0(values[:0])
                    np.lib.format.write_array_header_1_0(opened[name], headers[name])
                opened[name].write(values.tobytes())
                headers[name]["shape"] = (headers[name]["shape"][0] + len(values),)
        for name, file in opened.items():
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, headers[name])
        closing.close()
        (made / _CHECKSUMS).write_text(json.dumps({name: files.crc32(made / f"{name}.npy") for name in opened}))
        for path in made.iterdir():
            path.chmod(0o600)
        shutil.rmtree(folder, ignore_errors=True)
        made.rename(folder)
