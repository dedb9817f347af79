"""The stage before training: rows get their labels, and those that would teach the wrong thing are left out."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from tqdm import tqdm

from seqport import identity
from seqport.answers import MAY_PASS, Answer, KeptAnswers
from seqport.backends.ranks import Ranks
from seqport.data import Example
from seqport.data.cells import as_summary
from seqport.data.examples import Mapped
from seqport.data.legibility import has_words
from seqport.errors import UsageError
from seqport.inference import batches
from seqport.labelling.file import Label, LabelFile
from seqport.labelling.teachers import Teacher
from seqport.metrics import Prediction, flaws
from seqport.metrics.base import NO_TEXT, Judge

logger = logging.getLogger(__name__)

LOOPING, COPYING, UNSUPPORTED, ERASED = "looping", "repeating their source", "unsupported", "erased by hand"
_ROWS_AT_ONCE = 128  # The other ranks wait for so many, and no longer.


@dataclass
class Account:
    """Of one split."""

    labelled: int = 0  # rows that are used with the teacher's label
    corrected: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    unsupported: list[str | int] = field(default_factory=list)  # Their ids, for the file of labels knows of no judge.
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
            for places in batches.chunks(asked, _ROWS_AT_ONCE):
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
        doubted = [
            n
            for n, label in enumerate(labels)
            if not (label.answer.problem or label.is_corrected or rows[n].references)
        ]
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
