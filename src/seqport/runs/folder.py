"""One run at a time in an output folder, none over a finished one, and none over files that are not seqport's."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

from seqport import files, hub, identity
from seqport.backends.ranks import Ranks
from seqport.errors import UsageError
from seqport.journal import FIRST_BYTES, Journal
from seqport.record import MODEL
from seqport.runs import checkpoints, contents
from seqport.runs.contents import PRIVATE, PUBLIC, RUN_SETTINGS, UNFINISHED, WORK

Resume: TypeAlias = Path | bool | None  # a checkpoint, the newest or none; None leaves it to the folder

_SIGNS_OF_A_MODEL = (checkpoints.STATE, "config.json", hub.ADAPTER_CONFIG, "model.safetensors")
_held: ContextVar[tuple["RunFolder", ...]] = ContextVar("held run folders", default=())


def parse_resume(value: str | Resume) -> Resume:
    return {"true": True, "false": False}.get(value.lower(), Path(value)) if isinstance(value, str) else value


class RunFolder:
    """Every rank makes the same calls, and the first alone writes."""

    def __init__(self, path: Path, ranks: Ranks | None = None, inputs: Iterable[Path] = ()) -> None:
        """`inputs` are the files that the run reads, which it therefore never replaces or removes."""
        self.path = path
        self.ranks = ranks or Ranks(None)
        self.record = contents.record_of(path)
        self._inputs = list(inputs)
        self._is_running = False
        self._last_step: int | None = None  # once training has ended
        self._prepared: set[str] = set()  # What was written before training began belongs to this run.

    @classmethod
    def at(cls, path: Path, ranks: Ranks) -> "RunFolder":
        """The one that a script around the caller holds, so that script and trainer agree, or else a new one."""
        return next((held for held in _held.get() if held.path.resolve() == path.resolve()), cls(path, ranks))

    # Owning

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The lock is the operating system's, so it goes with a killed process."""
        with contextlib.ExitStack() as undo:
            if self not in _held.get():
                self.ranks.on_first(self._lock, undo)
                undo.callback(_held.reset, _held.set((*_held.get(), self)))
            yield

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Hold the folder for a run that trains, which is finished when the block ends well.

        A trainer inside a script joins the script's run, which has yet to evaluate and predict.
        """
        if self._is_running:
            yield
            return
        with self.held():
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False
            self.ranks.on_first(self._finish)

    # What it holds

    @property
    def is_finished(self) -> bool:
        has_model = any((self.path / name).exists() for name in _SIGNS_OF_A_MODEL)
        return has_model and not (self.path / UNFINISHED).exists()

    def holds(self, checkpoint: Path) -> bool:
        return checkpoint.resolve().parent == self.path.resolve()

    def began_from(self, checkpoint: Path) -> bool:
        """Whether it holds an unfinished run that was told to resume from that checkpoint."""
        marker = self.path / UNFINISHED
        return marker.exists() and marker.read_bytes() == str(checkpoint.resolve()).encode(errors="backslashreplace")

    def read_json(self, name: str) -> dict[str, Any]:
        """Empty unless seqport wrote a file of this name."""
        return files.read_json(self.path / name) if name in self.record.names() else {}

    def take_request(self, name: str) -> bool:
        """Whether the user has left a file of this name, which is then removed. Only the first rank looks."""
        if found := self.ranks.is_first and (self.path / name).is_file():
            (self.path / name).unlink(missing_ok=True)
        return found

    # Checks, on the first rank and before any work

    def check_writable(self, names: Iterable[str]) -> None:
        self.check_not_inputs(names := list(names))
        self.record.check(names)

    def check_not_inputs(self, names: Iterable[str]) -> None:
        if clash := next((self.path / name for name in names if files.is_among(self.path / name, self._inputs)), None):
            raise UsageError(
                f"{clash} is an input of this run, which would replace or remove it. "
                "Move it, or choose another `output_dir`."
            )

    def check_model_writable(self, save_tokenizer: Callable[[Path], Any] | None = None) -> None:
        """A stranger's file is in the way even if the model has none of that name, since loading would read it."""
        self.check_not_inputs(names := self._model_files())
        self._adopt_copies(save_tokenizer)
        self.record.check(names, "replace, or take for a part of the model,")

    def check_trainable(self, resume: Resume, overwrite: bool) -> None:
        self.check_writable(contents.OF_TRAINING)
        # A request is made with `touch` or with `echo`, so it holds a line break at most.
        requests = (name for name in contents.REQUESTS if (self.path / name).is_file())
        self.record.check((name for name in requests if (self.path / name).stat().st_size > 2), "obey and delete")
        continues = resume is True or (isinstance(resume, Path) and self.holds(resume))
        if self.is_finished and not (overwrite or continues):
            raise UsageError(
                f"{self.path} already holds a finished run or a model. "
                "Choose another `output_dir`, or pass `overwrite_output_dir=True` to train over it. "
                "To evaluate it, pass it as `model_name_or_path` with no training data."
            )

    # Training

    def start_training(
        self, start: checkpoints.Checkpoint | None, resume: Resume, model_path: str, last_step: int
    ) -> None:
        self._last_step = None
        self.ranks.on_first(self._start, start, resume, model_path, last_step)

    def end_training(self, step: int) -> None:
        self._last_step = step
        self._prepared.clear()

    def save_checkpoint(self, fill: Callable[[Path], Any], step: int, limit: int | None, best: str | None) -> None:
        """It waits for no other rank, since they may be sending what `fill` writes."""
        if self.ranks.is_first:
            newest = checkpoints.folder_for(self.path, step)
            checkpoints.write(self.record, newest, fill)
            read = {self.path / path.resolve().parent.name for path in self._inputs if self.holds(path.parent)}
            checkpoints.rotate(self.record, newest, limit, protected={Path(best or newest), *read})

    def save_model(self, write: Callable[[Path], Any], save_tokenizer: Callable[[Path], Any] | None = None) -> None:
        with self.held():
            self.ranks.on_first(self._save_model, write, save_tokenizer)

    # Other files

    def write(self, name: str, text: str) -> None:
        if self.ranks.is_first:
            with self.record.placing(contents.kind_of(name), name) as scratch:
                files.write_text(scratch / name, text)
            self._prepared.update([name] if self._last_step is None else [])

    def write_private(self, name: str, lines: Iterable[str]) -> None:
        """Only its owner may read it."""
        if self.ranks.is_first:
            with self.record.placing(contents.PRIVATE, name) as scratch:
                (scratch / name).touch(0o600)
                with (scratch / name).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                    file.writelines(lines)

    def write_json(self, name: str, values: Mapping[str, Any]) -> None:
        self.write(name, files.as_json(dict(values)))

    def append(self, name: str, text: str, is_first: bool, is_last: bool) -> None:
        """Until its last part, the file is known to be unfinished."""
        if not self.ranks.is_first:
            return
        path, content = self.path / name, text.encode(errors="backslashreplace")
        if is_first:
            self.check_writable([name])
            self.record.remove([name])
            self.record.begin(name, contents.kind_of(name), content)
        files.write_from(path, 0 if is_first else path.stat().st_size, content)
        if is_last:
            self.record.seal([name], contents.kind_of(name))

    def journal(self, name: str, job: Any, overwrite: bool = False) -> Journal:
        """With `overwrite`, the entries that a finished run left are not used, even if they are of this job."""
        self.ranks.on_first(self._begin_journal, name, overwrite)
        return Journal(self.path / name, job)

    def forget_predicting(self) -> None:
        """Remove the journals of the predictions whose own files are now complete."""
        if self.ranks.is_first:
            unfinished = [x for x in ("eval", "predict") if self.record.is_growing(contents.predictions_file(x))]
            journals = (name for name in self.record.entries() if Path(name).match(contents.PREDICTING.format("*")))
            self.record.remove(set(journals) - set(map(contents.PREDICTING.format, unfinished)))

    def remove(self, names: Iterable[str], with_checkpoints: bool = False) -> None:
        """Only the first rank may call this."""
        earlier = checkpoints.own_folders(self.record) if with_checkpoints else []
        self.check_not_inputs([*(names := list(names)), *checkpoints.own_files(self.record, *earlier)])
        for checkpoint in earlier:
            checkpoints.remove(self.record, checkpoint)
        self.record.remove(names)

    def _lock(self, undo: contextlib.ExitStack) -> None:
        taken = f"Another run is using {self.path}. Wait, or choose another `output_dir`."
        try:
            undo.enter_context(files.locked(self.path / files.LOCK, taken))
        except files.WriteError as error:
            raise UsageError(f"Cannot write to {error.cause}. Choose another `output_dir`.") from None
        files.remove_leftovers(self.path)

    def _start(self, start: checkpoints.Checkpoint | None, resume: Resume, model_path: str, last_step: int) -> None:
        step = start.trainer_state()["global_step"] if start else 0
        continues = start is not None and self.holds(start.folder)
        if continues:
            checkpoints.set_aside_after(self.record, step)
        checkpoints.check_room(self.record, range(step + 1, last_step + 1))
        outdated = self.record.names(PUBLIC, PRIVATE) if continues else self.record.names(PUBLIC, PRIVATE, WORK)
        outdated = [name for name in outdated if name not in (*self._prepared, UNFINISHED, RUN_SETTINGS)]
        self.check_not_inputs(outdated)
        # Other checkpoints go before the mark is made, or a crash in between would resume from them.
        if not continues:
            self._remove_checkpoints(model_path)
        if isinstance(resume, Path):
            self.write(UNFINISHED, str(resume.resolve()))
        elif not (continues and (self.path / UNFINISHED).exists()):
            self.write(UNFINISHED, "")
        self.record.remove(outdated)
        # The earlier model stays until there is a new one. Its settings stay with it, and then go with it.
        if not continues and (settings := self.record.entries().get(RUN_SETTINGS)):
            self.record.enter({RUN_SETTINGS: dataclasses.replace(settings, kind=MODEL)})

    def _remove_checkpoints(self, model_path: str) -> None:
        found = checkpoints.own_folders(self.record)
        if model_path and Path(model_path).expanduser().resolve() in map(Path.resolve, found):
            raise UsageError(f"Starting over would remove {model_path}, the model itself. Choose another `output_dir`.")
        self.remove([], with_checkpoints=True)

    def _begin_journal(self, name: str, overwrite: bool) -> None:
        self.check_writable([name])
        if overwrite and self.is_finished and not self.record.is_growing(name):
            self.record.remove([name])
        self.record.begin(name, WORK, FIRST_BYTES)
        self._prepared.add(name)

    def _model_files(self) -> list[str]:
        return [path.name for path in self.path.glob("*") if hub.is_model_file(path.name)]

    def _adopt_copies(self, save_tokenizer: Callable[[Path], Any] | None) -> None:
        """Many programs save their tokenizer beside the trainer's model. Writing the same again loses nothing."""
        if not (save_tokenizer and (names := self.record.strangers(self._model_files()))):
            return
        with files.scratch_folder(self.path, "the tokenizer") as scratch:
            save_tokenizer(scratch)
            pairs = {name: (scratch / name, self.path / name) for name in names}
            files_alike = {name: pair for name, pair in pairs.items() if all(map(Path.is_file, pair))}
            copies = [name for name, pair in files_alike.items() if len(set(map(identity.of_file, pair))) == 1]
        if copies:
            self.record.seal(copies, MODEL)

    def _save_model(self, write: Callable[[Path], Any], save_tokenizer: Callable[[Path], Any] | None) -> None:
        self._adopt_copies(save_tokenizer)
        with self.record.placing(MODEL, "the model") as scratch:
            write(scratch)
            written = {path.relative_to(scratch).as_posix() for path in files.files_in(scratch)}
            base = files.read_json(scratch / hub.ADAPTER_CONFIG, missing_ok=True).get("base_model_name_or_path")
        leftovers = set(self.record.names(MODEL)) - written
        if base and Path(base).resolve() == self.path.resolve():
            leftovers -= contents.whole_model_files(leftovers)
        self.record.remove(leftovers)
        last = None if self._last_step is None else checkpoints.folder_for(self.path, self._last_step)
        if last and not (last / checkpoints.OPTIMIZER).exists():
            self._finish()  # Otherwise, after a stop, the same command would train over this model.

    def _finish(self) -> None:
        if self.record.is_growing(contents.CANDIDATES):
            self.record.seal([contents.CANDIDATES], WORK)
        if UNFINISHED in self.record.names() or not self.record.strangers([UNFINISHED]):
            (self.path / UNFINISHED).unlink(missing_ok=True)
