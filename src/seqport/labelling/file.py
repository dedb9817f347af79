"""The file of labels. It is the user's to correct, so seqport only ever adds to it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from seqport import files, identity
from seqport.answers import Answer
from seqport.data import Example
from seqport.data.sources import DAMAGE, Source
from seqport.errors import UsageError
from seqport.metrics.base import as_json_lines

NAME = "labels.jsonl"


class Label(NamedTuple):
    answer: Answer
    is_corrected: bool = False


class LabelFile:
    """JSON Lines. A later line for the same key takes the place of an earlier one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._torn = 0  # bytes at its end
        self.labels = dict(self._read()) if path.exists() else {}

    def add(self, key: str, row: Example, answer: Answer, teacher: str) -> None:
        line: dict[str, Any] = {
            "id": row.id,
            "summary": answer.text,
            "problem": answer.problem,
            "text": row.text,
            "teacher": teacher,
        }
        line |= {"seconds": round(answer.seconds, 3), "key": key, "as_written": _digest(answer.text)}
        with files.writing(self.path.parent, self.path.name):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            with files.locked(self.path.with_name(f".{self.path.name}.lock")), self.path.open("rb") as file:
                size = file.seek(0, 2) - self._torn
                file.seek(max(size - 1, 0))
                gap = "\n" * (size > 0 and file.read(1) != b"\n")  # An editor may have dropped the last line's end.
                files.write_from(self.path, size, (gap + as_json_lines([line])).encode(errors="replace"))
        self._torn = 0
        self.labels[key] = Label(answer)

    def corrections(self) -> dict[str, str]:
        return {key: label.answer.text for key, label in self.labels.items() if label.is_corrected}

    def _read(self) -> Iterator[tuple[str, Label]]:
        if not self.path.is_file():
            raise UsageError(f"{self.path} is no file. Name one for the labels with `labels_file`.")
        for number, line in Source(str(self.path), self.path).lines("utf-8"):
            try:
                if line.strip():
                    yield _label_in(json.loads(line, strict=False), has_damage=bool(DAMAGE.search(line)))
            except (ValueError, KeyError, TypeError):
                # A kill can leave the start of a line, which is one that no editor has closed.
                if not line.endswith(("\n", "}")) and line.startswith('{"id": '[: len(line)]):
                    self._torn = len(self.path.read_bytes().rpartition(b"\n")[2])
                    return
                raise UsageError(
                    f"{self.path}, line {number}, is not a label as seqport writes them, in JSON and UTF-8. Correct "
                    "it, or, if the file is another of yours, choose one for the labels with `labels_file`."
                ) from None


def _label_in(line: dict[str, Any], has_damage: bool) -> tuple[str, Label]:
    if has_damage or not isinstance(summary := line["summary"], str):
        raise ValueError
    is_corrected = _digest(summary) != line["as_written"]
    return line["key"], Label(Answer(summary, "" if is_corrected else line["problem"], line["seconds"]), is_corrected)


def _digest(summary: str) -> str:
    return identity.digest(summary)[:8]
