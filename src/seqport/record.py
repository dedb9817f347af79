"""Which of a folder's files seqport wrote. It replaces, deletes and hands over no others.

docs/script.md has the rules, and CONTRIBUTING.md the record's format.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from seqport import files, identity
from seqport.errors import UsageError
from seqport.wording import first_few

OF_A_RUN = ".seqport-run.json"
OF_COMMANDS = ".seqport-outputs.json"
MODEL = "model"  # This kind is needed by models that save themselves. A run's others are in runs/contents.py.

_FORMAT_VERSION = 1
_START_BYTES = 32
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Entry:
    """With neither `digests` nor a `start`, the name alone makes a file ours, so that a damaged one can go."""

    kind: str
    digests: tuple[str, ...] = ()  # There are two while a file is being replaced, since a kill may leave either.
    start: str | None = None  # A file that is still growing is known by its first bytes, here in hexadecimal.

    def describes(self, path: Path) -> bool:
        if self.start is None and not self.digests:
            return True
        if self.start is not None:
            with path.open("rb") as file:
                found = file.read(_START_BYTES).rstrip(b"\0").hex()  # A power cut can leave zeros.
            if found.startswith(self.start) or self.start.startswith(found):
                return True
        return bool(self.digests) and identity.of_file(path) in self.digests


class Record:
    """Each file is entered before it is written, so no kill leaves one of ours unrecorded."""

    def __init__(self, path: Path, if_absent: Callable[[Path], dict[str, Entry]] = lambda folder: {}) -> None:
        """`if_absent` gives the entries of a folder that has no record yet."""
        self.path = path
        self.folder = path.parent
        self._if_absent = if_absent

    # Reading

    def entries(self) -> dict[str, Entry]:
        """By their paths within the folder. Some may name files that are gone."""
        if not os.path.lexists(self.path):
            return self._if_absent(self.folder) if self.folder.is_dir() else {}
        try:
            stored = files.read_json(self.path)
            if (version := stored["format_version"]) <= _FORMAT_VERSION:
                listed = ((name, x) for name, x in stored["files"].items() if _is_inside(name))
                return {name: Entry(x["kind"], tuple(x["digests"]), x["start"]) for name, x in listed}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{self.path} is not a record that seqport wrote, or is damaged. Move it away.") from None
        raise UsageError(f"{self.path} has format {version}, and this seqport reads {_FORMAT_VERSION}. Upgrade it.")

    def names(self, *kinds: str) -> list[str]:
        """The files of these kinds, or of any, that are still there. The user may have edited them."""
        listed = (name for name, entry in self.entries().items() if not kinds or entry.kind in kinds)
        return sorted(name for name in listed if (self.folder / name).is_file())

    def own(self, names: Iterable[str]) -> list[str]:
        """The names, among these, whose files are still as seqport left them."""
        entries = self.entries()
        listed = (name for name in names if name in entries and self._is_plain_file(name))
        return [name for name in listed if entries[name].describes(self.folder / name)]

    def is_growing(self, name: str) -> bool:
        return name in (entries := self.entries()) and entries[name].start is not None and bool(self.own([name]))

    def strangers(self, names: Iterable[str]) -> list[str]:
        """The names, among these, of files that are not seqport's to replace. An empty file holds nothing to lose."""
        present = [name for name in dict.fromkeys(names) if os.path.lexists(self.folder / name)]
        empty = {name for name in present if self._is_plain_file(name) and not (self.folder / name).stat().st_size}
        return sorted(set(present) - empty - set(self.own(present)))

    def check(self, names: Iterable[str], harm: str = "replace", cure: str = "choose another `output_dir`") -> None:
        if strangers := self.strangers(names):
            shown = first_few([self.folder / name for name in strangers], _NAMES_SHOWN)
            them, were = ("them", "they were") if strangers[1:] else ("it", "it was")
            raise UsageError(
                f"This would {harm} {shown}. Either seqport did not write {them}, or {were} changed since. "
                f"Move {them} away, or {cure}."
            )

    # Writing

    @contextlib.contextmanager
    def placing(self, kind: str, purpose: str, by_content: bool = True, checked: bool = True) -> Iterator[Path]:
        """A place to write files, which then move into the folder. If `checked`, they replace only our own."""
        with files.staged(self.folder, purpose) as scratch:
            yield scratch
            written = {path.relative_to(scratch).as_posix(): path for path in files.files_in(scratch)}
            self.check(written if checked else ())
            new = {name: Entry(kind, (identity.of_file(x),) if by_content else ()) for name, x in written.items()}
            with self._changing() as entries:
                meanwhile = {name: _either(entries.get(name), entry) for name, entry in new.items()}
                entries |= meanwhile
        if meanwhile != new:
            self.enter(new)

    def enter(self, new: dict[str, Entry]) -> None:
        with self._changing() as entries:
            entries |= new

    def begin(self, name: str, kind: str, start: bytes) -> None:
        """Enter a file that will be written bit by bit, and will begin like this."""
        self.enter({name: Entry(kind, start=start[:_START_BYTES].hex())})

    def seal(self, names: Iterable[str], kind: str) -> None:
        """Enter these files as they are now."""
        self.enter({name: Entry(kind, (identity.of_file(self.folder / name),)) for name in names})

    def remove(self, names: Iterable[str]) -> None:
        """Delete those that are ours. The others stay, and are the user's from now on."""
        if not (names := list(names)):
            return
        if not self.path.exists():  # The files by which the others are recognised may be about to go.
            self.enter({})
        with files.writing(self.folder, "the folder"):
            for name in self.own(names):
                (self.folder / name).unlink()
                for parent in PurePosixPath(name).parents[:-1]:
                    with contextlib.suppress(OSError):  # It holds other files.
                        (self.folder / parent).rmdir()
        self.forget(names)

    def forget(self, names: Iterable[str]) -> None:
        with self._changing() as entries:
            for name in names:
                entries.pop(name, None)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        """Several commands may write different files of one folder at once, so they take turns at its record."""
        with files.locked(self.path.with_suffix(".lock")):
            entries = self.entries()
            if not self.path.exists():
                recognised = (name for name, entry in entries.items() if entry.start is None)
                entries |= {x: Entry(entries[x].kind, (identity.of_file(self.folder / x),)) for x in recognised}
            yield entries
            listed = {name: dataclasses.asdict(entry) for name, entry in entries.items()}
            with files.staged(self.folder, self.path.name) as scratch:
                files.write_json(scratch / self.path.name, {"format_version": _FORMAT_VERSION, "files": listed})

    def _is_plain_file(self, name: str) -> bool:
        """seqport makes no links, so whatever lies behind one is the user's."""
        path = self.folder / name
        return path.is_file() and os.path.realpath(path) == str(self.folder.resolve() / name)


def note_saved_model(folder: Path, *names: str) -> None:
    """A model that a program saves into a run's folder is that run's, just as if the trainer had saved it."""
    if (folder / OF_A_RUN).exists():
        Record(folder / OF_A_RUN).seal(names, MODEL)


@contextlib.contextmanager
def new_model_folder(folder: Path) -> Iterator[Path]:
    """A place to write a model, whose files then move into this folder. It must be new or empty."""
    _check_unused(folder)
    with files.locked(folder / files.LOCK, f"Something else is writing to {folder}. Give another `output_dir`."):
        _check_unused(folder)
        with Record(folder / OF_A_RUN).placing(MODEL, "the model") as scratch:
            yield scratch


def written_under(folder: Path) -> set[Path]:
    """The files at any depth that a run or a command wrote."""
    records = [Record(path) for name in (OF_A_RUN, OF_COMMANDS) for path in folder.rglob(name)]
    return {record.folder / name for record in records for name in record.own(record.names())}


def _check_unused(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(not path.name.startswith(".") for path in folder.iterdir())):
        raise UsageError(f"{folder} is already in use. Give a new or empty `output_dir`.")


def _either(old: Entry | None, new: Entry) -> Entry:
    if old is None or not new.digests or old == new:
        return new
    return Entry(new.kind, (*old.digests, *new.digests), old.start)


def _is_inside(name: str) -> bool:
    """A record comes with a folder that may be someone else's, so it is trusted with nothing outside that."""
    return not Path(name).anchor and ".." not in Path(name).parts
