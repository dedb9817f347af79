"""A teacher writes the summaries that the training rows lack."""

import functools
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from seqport import files, identity
from seqport.answers import CUT, EMPTY, MAY_PASS, Answer, KeptAnswers
from seqport.backends.ranks import Ranks
from seqport.data import Example, legibility
from seqport.data.cells import as_summary
from seqport.data.examples import Mapped
from seqport.data.legibility import has_words
from seqport.data.sources import DAMAGE, Source
from seqport.errors import UsageError, check_counts
from seqport.flags import flag
from seqport.inference import Writer, predict, predicting
from seqport.inference.batches import chunks
from seqport.inference.endings import shortened
from seqport.inference.prompts import bare_summary
from seqport.inference.text_writer import TextWriter
from seqport.metrics import Prediction, flaws
from seqport.metrics.base import NO_TEXT, Judge, as_json_lines
from seqport.remote import estimated_tokens
from seqport.wording import counted

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class TeacherArguments:
    label_with: str | None = flag(None, "A teacher model that writes the missing summaries. It may be openai:NAME.")
    label_instruction: str | None = flag(None, "The instruction that the teacher gets. Default: to summarize.")
    labels_file: str | None = flag(None, "The file for the teacher's summaries. Default: labels.jsonl in --output_dir.")
    label_requests: int | None = flag(None, "How many requests a remote teacher is sent at once. Default: 8.")

    def __post_init__(self) -> None:
        check_counts(label_requests=self.label_requests)
        if not self.label_with and (given := [name for name, value in vars(self).items() if value is not None]):
            raise UsageError(f"`{given[0]}` needs a teacher. Name one with `label_with`.")


# The two kinds of teacher


class Teacher(Protocol):
    name: str  # It may be shown to others, so it is no path.

    @property
    def megabytes(self) -> float | None: ...

    def key(self, row: Example) -> str:
        """A digest of all that the row's label depends on."""

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        """Each answer with its row's index, as it arrives. No answer is written a second time."""

    def plan(self, rows: Sequence[Example]) -> str:
        """What `answers` would cost."""


class RemoteTeacher:
    megabytes = None

    def __init__(self, writer: TextWriter) -> None:
        self._writer, self.name = writer, writer.model.name

    def key(self, row: Example) -> str:
        return self._writer.model.key(self._writer.prompt(row))

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        """Whole sentences beyond the limit are dropped. A single one that is too long is still a sound label."""
        for place, answer in self._writer.answers(rows):
            text, is_cut = shortened(answer.text, self._writer.task.limit)
            yield place, answer if is_cut else answer._replace(text=text)

    def plan(self, rows: Sequence[Example]) -> str:
        model = self._writer.model
        tokens = [estimated_tokens(prompt) for prompt in map(self._writer.prompt, rows) if not model.kept(prompt)]
        return _plan(tokens, f"sent to {self.name} at {model.address}")


class LocalTeacher:
    def __init__(self, name: str, megabytes: float, digest: str, load: Callable[[], Writer], kept: KeptAnswers) -> None:
        """`digest` is of its files and its settings. It is loaded only if a label is missing."""
        self.name, self.megabytes = name, megabytes
        self._digest, self._load, self._kept = digest, functools.cache(load), kept

    def key(self, row: Example) -> str:
        return identity.digest([self._digest, row.text, row.span])

    def answers(self, rows: Sequence[Example]) -> Iterator[tuple[int, Answer]]:
        missing = []
        for place, row in enumerate(rows):
            if answer := self._kept.get(self.key(row)):
                yield place, answer
            else:
                missing.append(place)
        if not missing:
            return
        writer, plan = self._load(), predicting.Plan(is_whole_job=False)
        missing.sort(key=lambda place: -len(rows[place].text))  # Rows of like length waste less padding.
        for places in chunks(missing, writer.batch_size):  # A kill then loses one batch.
            started = time.perf_counter()
            [stretch] = predict(writer, [rows[place] for place in places], plan=plan)
            seconds = (time.perf_counter() - started) / len(places)
            for place, summary in zip(places, stretch.predictions, strict=True):
                text = bare_summary(summary.text)
                problem = summary.skipped or CUT * summary.hit_limit or EMPTY * (not legibility.has_words(text))
                self._kept.keep(self.key(rows[place]), answer := Answer(text, problem, seconds))
                yield place, answer

    def plan(self, rows: Sequence[Example]) -> str:
        tokens = [estimated_tokens(row.text) for row in rows if not self._kept.get(self.key(row))]
        return _plan(tokens, f"labelled by {self.name} on this machine")


def _plan(tokens: Sequence[int], fate: str) -> str:
    return f"{counted(len(tokens), 'row')}, about {sum(tokens):,} tokens, would be {fate}."


# The file of labels. It is the user's to correct, so seqport only ever adds to it.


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
        line: dict[str, Any] = {"id": row.id, "summary": answer.text, "problem": answer.problem, "text": row.text}
        line |= {"teacher": teacher, "seconds": round(answer.seconds, 3)}
        line |= {"key": key, "as_written": _digest(answer.text)}  # The digest shows whether someone has corrected it.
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


# The stage before training: rows get their labels, and those that would teach the wrong thing are left out.

LOOPING, COPYING, UNSUPPORTED, ERASED = "looping", "repeating their source", "unsupported", "erased by hand"
_ROWS_AT_ONCE = 128  # The other ranks wait for so many, and no longer.


@dataclass
class Account:
    """What became of the labels of one split."""

    labelled: int = 0  # rows that are used with the teacher's label
    corrected: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    unsupported: list[str | int] = field(default_factory=list)  # The ids of the rows that the judge has doubted.
    seconds: list[float] = field(default_factory=list)
    # The teacher's own summaries, with their places among the rows that are used and with the references of those.
    predictions: list[Prediction] = field(default_factory=list)

    def as_metrics(self, teacher: Teacher) -> dict[str, Any]:
        found: dict[str, Any] = {"teacher": teacher.name, "model_written_labels": self.labelled}
        found |= {"corrected_labels": self.corrected} if self.corrected else {}
        found |= {"labels_left_out": self.reasons} if self.left_out else {}
        found |= {"teacher_seconds_a_row": fmean(self.seconds)} if self.seconds else {}
        return found | ({"teacher_megabytes": teacher.megabytes} if teacher.megabytes else {})

    @property
    def reasons(self) -> str:
        return ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.most_common())


@dataclass
class Labeller:
    teacher: Teacher
    file: LabelFile
    ranks: Ranks
    kept: KeptAnswers
    judge: Callable[[], Judge] | None
    retries: bool  # A run that resumes must have the rows that it had, so it does not ask again where a request failed.

    def plan(self, splits: dict[str, Sequence[Example]]) -> str:
        wanted = {self.teacher.key(rows[n]): rows[n] for split, rows in splits.items() for n in _asked(split, rows)}
        return self.teacher.plan([row for key, row in wanted.items() if not self._has(key)])

    def labelled(self, split: str, rows: Sequence[Example]) -> tuple[Sequence[Example], Account]:
        asked, labels = _asked(split, rows), dict[int, Label]()
        is_quiet = not self.ranks.is_first or None
        with tqdm(desc="Labelling", total=len(asked), unit=" rows", delay=2, disable=is_quiet) as bar:
            for places in chunks(asked, _ROWS_AT_ONCE):
                found = self.ranks.ask_first(self._labels, [rows[place] for place in places], bar.update)
                labels |= {
                    place: Label(Answer(*answer), mark) for place, (answer, mark) in zip(places, found, strict=True)
                }
        account, used = Account(), list[tuple[int, str | None]]()
        for place, row in enumerate(rows):
            answer, is_corrected = labels.get(place, Label(Answer("", NO_TEXT)))
            if not row.references and answer.problem:
                account.left_out[answer.problem] += 1
                account.unsupported += [row.id] * (answer.problem == UNSUPPORTED)
                continue
            if answer.text and answer.problem in ("", LOOPING, COPYING):  # A poor one still stands for the teacher.
                account.predictions.append(Prediction(row.id, answer.text, row.references, place=len(used)))
                account.seconds.append(answer.seconds)
            used.append((place, None if row.references else as_summary(answer.text)))
            account.labelled += not row.references
            account.corrected += is_corrected and not row.references
        self._give_account(split, account, len(rows))

        def row_of(choice: tuple[int, str | None]) -> Example:
            return rows[choice[0]] if choice[1] is None else replace(rows[choice[0]], references=(choice[1],))

        return Mapped(row_of, used), account

    def _give_account(self, split: str, account: Account, rows: int) -> None:
        name, gone = "training" if split == "train" else "validation", account.left_out.total()
        if 2 * gone > rows:
            raise UsageError(
                f"Too few labels remain: {gone:,} of the {rows:,} {name} rows have no usable one ({account.reasons}). "
                f"Read and correct {self.file.path}, or change `label_with` or `label_instruction`."
            )
        if account.labelled:
            logger.info("Model-written labels of %s rows: %d, in %s.", name, account.labelled, self.file.path)
        if gone:
            logger.warning("Labels of %s rows that are left out: %s.", name, account.reasons)
        if account.unsupported:
            logger.info("The judge doubts the labels of these ids: %s.", ", ".join(map(str, account.unsupported[:50])))

    def _has(self, key: str) -> bool:
        return key in self.file.labels and not (self.retries and self.file.labels[key].answer.problem in MAY_PASS)

    def _labels(self, rows: Sequence[Example], advance: Callable[[int], Any]) -> list[Label]:
        keys = list(map(self.teacher.key, rows))
        missing = list({key: row for key, row in zip(keys, rows, strict=True) if not self._has(key)}.items())
        advance(len(rows) - len(missing))
        for place, answer in self.teacher.answers([row for _, row in missing]):
            key, row = missing[place]
            self.file.add(key, row, _screened(Label(answer), row).answer, self.teacher.name)
            advance(1)
        labels = [_screened(self.file.labels[key], row) for key, row in zip(keys, rows, strict=True)]
        is_settled = [label.answer.problem or label.is_corrected for label in labels]
        doubted = [n for n, row in enumerate(rows) if not (is_settled[n] or row.references)]
        if self.judge and doubted:
            problems = self._judged(self.judge(), [(labels[n].answer.text, rows[n].text) for n in doubted])
            for n, problem in zip(doubted, problems, strict=True):
                labels[n] = Label(labels[n].answer._replace(problem=problem))
        return labels

    def _judged(self, judge: Judge, pairs: Sequence[tuple[str, str]]) -> list[str]:
        """A label that the judge cannot score stays."""
        judge.check(source for _, source in pairs)
        keys = [identity.digest([judge.identity, *pair]) for pair in pairs]
        problems = {key: kept.problem for key in keys if (kept := self.kept.get(key))}
        if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in problems}:
            scores = judge([Prediction(None, label, source=source) for label, source in new.values()])
            for key, row in zip(new, scores, strict=True):
                problems[key] = UNSUPPORTED * any(sentence["doubtful"] for sentence in row["sentences"])
                if row[judge.score_name] is not None:
                    self.kept.keep(key, Answer("", problems[key]))
        return [problems[key] for key in keys]


def _asked(split: str, rows: Sequence[Example]) -> list[int]:
    """The teacher also summarizes the validation rows that have a summary, so that the report can compare it."""
    wanted = ((place, row) for place, row in enumerate(rows) if split == "eval" or not row.references)
    return [place for place, row in wanted if has_words(row.text[slice(*row.span)])]


def _screened(label: Label, row: Example) -> Label:
    """What a person has corrected stands."""
    words = flaws.words_of(label.answer.text)
    if label.is_corrected:
        problem = ERASED * (not words)
    else:
        problem = label.answer.problem or LOOPING * flaws.loops(words)
        problem = problem or COPYING * flaws.repeats_most_of(flaws.words_of(row.text[slice(*row.span)]), words)
    return label._replace(answer=label.answer._replace(problem=problem))
