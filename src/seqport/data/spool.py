"""Bytes that leave memory for a temporary file once there are many, and are then mapped from it."""

import mmap
import tempfile
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqport import files

MOST_IN_MEMORY = 4_000_000


class Spool:
    def __init__(self, records: Iterable[bytes]) -> None:
        self._ends = array("q", [0])
        with tempfile.SpooledTemporaryFile(MOST_IN_MEMORY) as file:
            for record in records:
                with files.writing(Path(tempfile.gettempdir()), "the rows"):
                    file.write(record)
                self._ends.append(self._ends[-1] + len(record))
            with files.writing(Path(tempfile.gettempdir()), "the rows"):
                file.seek(0)
                is_small = self._ends[-1] <= MOST_IN_MEMORY
                self._bytes = file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._bytes[self._ends[index] : self._ends[index + 1]]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bytes": self._bytes[:]}
