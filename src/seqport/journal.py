"""Results that are kept as they come, so that a killed job goes on where it was."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from seqport import files, identity

FIRST_BYTES = b'{"crc": '


class Journal:
    """JSON Lines. The first line says what the job is, and each further one is an entry with its checksum."""

    def __init__(self, path: Path, job: Any) -> None:
        """`job` is all that decides the entries. Those of another job are never read."""
        self.path = path
        self._header = _line(identity.digest(job))
        self._sound_bytes = 0

    @property
    def is_of_another_job(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            return (first := file.readline()).endswith(b"\n") and first != self._header
        return False

    def entries(self, is_sound: Callable[[Any], bool] = lambda entry: True) -> Iterator[Any]:
        """The entries up to the first that is torn, damaged or not sound. Read them all before appending."""
        self._sound_bytes = 0
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError), self.path.open("rb") as file:
            if file.readline() != self._header:
                return
            self._sound_bytes = file.tell()
            while (line := file.readline()) and line == _line(entry := json.loads(line)["entry"]) and is_sound(entry):
                self._sound_bytes = file.tell()
                yield entry

    def append(self, entry: Any) -> None:
        text = (b"" if self._sound_bytes else self._header) + _line(entry)
        files.write_from(self.path, self._sound_bytes, text)
        self._sound_bytes += len(text)


def journal_beside(output: Path) -> Path:
    """Where the journal of a command's `--output` is kept."""
    return output.with_name(f"{output.name}.unfinished")


def is_journal(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(FIRST_BYTES)) == FIRST_BYTES
    return False


def _line(entry: Any) -> bytes:
    text = json.dumps(entry)
    return f'{{"crc": {zlib.crc32(text.encode())}, "entry": {text}}}\n'.encode()
