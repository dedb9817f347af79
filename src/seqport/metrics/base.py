"""A summary with all that is known of it, and what a metric is."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple, Protocol

from seqport.wording import CONTROLS, printable

Scores = Mapping[str, Any]
# It has `sentence`, `summary_span`, `id`, `span` and `text`, and may have `page`, `time` and `support`.
Citation = dict[str, Any]
NO_TEXT, UNREADABLE, FAILED, NO_ANSWER = "no text", "unreadable", "failed", "no answer"


class Part(NamedTuple):
    start: int  # in the document's characters, without the prefix or what a template put before it
    end: int
    summary: str


@dataclass(frozen=True, slots=True)
class Prediction:
    """The result for one row: in a program, in a run, in a file and in a report."""

    id: str | int | None
    text: str
    references: tuple[str, ...] = ()
    hit_limit: bool = False  # The length limit cut it off.
    source_tokens: int | None = None  # The prefix and the special tokens count too.
    read_tokens: int | None = None
    parts: tuple[Part, ...] = ()
    scores: Scores = field(default_factory=dict)  # a judge's
    source: str = field(default="", repr=False, compare=False)  # Metrics get the document. It is not kept afterwards.
    place: int | None = None  # in its split, for a row of a sample
    skipped: str = ""  # Why the row has no summary and no score, such as NO_TEXT.
    error: str = ""  # why its file could not be read, or a remote model gave no answer
    citations: tuple[Citation, ...] | None = None  # if they were asked for
    unsupported: tuple[int, ...] = ()  # the numbers of the sentences that have none
    left_out: tuple[dict[str, Any], ...] = ()  # Of a combined summary: each such document's `id` and `error`.

    def as_row(self) -> dict[str, Any]:
        """A line of predictions.jsonl."""
        row: dict[str, Any] = {"id": self.id, "prediction": self.text, "hit_limit": self.hit_limit}
        row |= {name: value for name in ("skipped", "error") if (value := getattr(self, name))}
        row |= {"left_out": list(self.left_out)} if self.left_out else {}
        if self.source_tokens is not None:
            row |= {"source_tokens": self.source_tokens, "read_tokens": self.read_tokens}
        row |= {"parts": [part._asdict() for part in self.parts]} if self.parts else {}
        row |= {"references": list(self.references)} if self.references else {}
        if self.citations is not None:
            row |= {"citations": list(self.citations), "unsupported": list(self.unsupported)}
        return row | dict(self.scores) | ({} if self.place is None else {"place": self.place})

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Prediction":
        marks = {name: row[name] for name in ("place", "skipped", "error") if name in row}
        known = ("id", "prediction", "references", "hit_limit", "source_tokens", "read_tokens", "parts", *marks)
        reading = (bool(row.get("hit_limit")), row.get("source_tokens"), row.get("read_tokens"))
        scores = {name: value for name, value in row.items() if name not in known}
        references = tuple(row.get("references") or ())
        return cls(str(row["id"]), row["prediction"], references, *reading, scores=scores, **marks)

    @property
    def can_be_scored(self) -> bool:
        """Whether it has a summary, and references to score that against."""
        return bool(self.references) and not self.skipped


class Metric(Protocol):
    def __call__(self, predictions: Sequence[Prediction], /) -> Sequence[Scores]:
        """Each prediction's scores by name. One that cannot be scored gets none."""


class Judge(Metric, Protocol):
    """A metric that is slow, so its scores are kept with the predictions. It can also choose among candidates."""

    score_name: str  # The higher this score, the better the candidate.

    @property
    def identity(self) -> str:
        """All that its scores depend on besides the texts."""

    def signature(self) -> str: ...

    def check(self, sources: Iterable[str]) -> None:
        """Refuse sources most of which it cannot read. It scores a row that it cannot read as None."""


def totals(rows: Sequence[Scores]) -> dict[str, Any]:
    """The mean of each number, over the rows that have it. A text that all share, such as a signature, is kept."""
    found: dict[str, Any] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        if not (values := [row[name] for row in rows if row.get(name) is not None]):
            continue
        if all(isinstance(value, Real) or getattr(value, "shape", None) == () for value in values):
            found[name] = fmean(map(float, values))
        elif all(isinstance(value, str) and value == values[0] for value in values):
            found[name] = values[0]
    return found


def cells_of(column: Any) -> list[Any]:
    """A pandas DataFrame, which would iterate as its columns' names, gives each row's cell or its list of several."""
    if not hasattr(column, "notna"):
        return list(column)
    cells = column.astype(object).where(column.notna(), "").to_numpy().tolist()
    return [row[0] if len(row) == 1 else list(filter(None, row)) for row in cells] if column.ndim == 2 else cells


def same_judge(first: str | None, second: str | None) -> bool:
    """Compare two judges' signatures. Earlier releases recorded no weights, and then the names are compared."""
    if not (first and second):
        return not (first or second)
    one, other = (dict(part.partition(":")[::2] for part in signature.split("|")) for signature in (first, second))
    shared = one.keys() & other.keys() - {"seqport"}
    return all(one[name] == other[name] for name in shared - ({"judge"} if "weights" in shared else set()))


def as_json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    """With escapes for whatever else some readers take for a line's end, or a terminal for a command."""
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(lines))


def as_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(printable(" ".join(row["prediction"].splitlines())) + "\n" for row in rows)
