"""Reading a document that is longer than the model's window: in overlapping windows, or in parts."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from seqport.backends import Backend
from seqport.data import Example, TokenizedDataset
from seqport.data.cells import as_text
from seqport.data.tokenized import LONG_DOCUMENTS
from seqport.flags import flag
from seqport.inference.cutting import Count, end_of_piece, fitting, pieces
from seqport.inference.writer import Summarize
from seqport.metrics.base import Part
from seqport.models.dropout import Dropout
from seqport.models.sequences import Layout, Sequences
from seqport.wording import counted

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class LongDocumentArguments:
    long_documents: str | None = flag(
        None,
        "How to read a text that is too long. truncate cuts it, windows encodes it in overlapping pieces, and parts "
        "summarizes its pieces and then their summaries. auto cuts a table's rows and reads whole files in parts. "
        "Default: as the model was tuned, or else auto.",
        choices=LONG_DOCUMENTS,
    )
    window_length: int | None = flag(
        None,
        "The number of tokens in a window or a part. Default: 512 for a window, and --max_source_length for a part.",
    )


# Windows: a long row is encoded in overlapping pieces, and the decoder attends to them all (SLED, arXiv 2208.00748).

WINDOWS_AT_ONCE = 8  # This bounds the memory of encoding, however long the rows are.


class Window(NamedTuple):
    row: int
    number: int
    tokens: np.ndarray  # their places in the row
    kept: slice  # those of them whose state is taken from this window


def windows_of(row: int, repeated: np.ndarray, length: int) -> list[Window]:
    """`repeated` marks the tokens at the row's start and end that frame every window. They get half of it at most.

    Each window begins halfway through the one before, and the last ends with the row. A token is kept from the
    window whose middle is nearest, where it has most context on its shorter side.
    """
    size = len(repeated)
    if size <= length:
        return [Window(row, 0, np.arange(size), slice(0, size))]
    tail = min(int(repeated[::-1].argmin()), length // 2)
    head = min(int(repeated.argmin()), length // 2 - tail)
    width = length - head - tail
    last = size - tail - width
    starts = [*range(head, last, max(width // 2, 1)), last]
    borders = [0, *((a + b + width + 1) // 2 for a, b in itertools.pairwise(starts)), size]
    return [
        Window(
            row,
            number,
            np.r_[:head, start : start + width, size - tail : size],
            slice(borders[number] - start + head, borders[number + 1] - start + head),
        )
        for number, start in enumerate(starts)
    ]


@dataclass(eq=False)
class Windows(Sequences):
    """To the decoder, this is a pass over the whole rows: one state for each token."""

    repeated: Sequence[np.ndarray] = field(kw_only=True)
    length: int = field(kw_only=True)

    def forward(self) -> "Windows":
        self.layout = Layout([len(row) for row in self.rows], self.backend.shapes)
        windows = [each for row, marks in enumerate(self.repeated) for each in windows_of(row, marks, self.length)]
        outputs = []
        places: list[list[np.ndarray]] = [[] for _ in self.rows]  # of each row's states, among all the outputs
        offset = 0
        for first in range(0, len(windows), WINDOWS_AT_ONCE):
            group = windows[first : first + WINDOWS_AT_ONCE]
            encoded = self._encode(group)
            for window, start in zip(group, encoded.layout.starts, strict=False):
                places[window.row].append(offset + start + np.arange(window.kept.start, window.kept.stop))
            outputs.append(encoded.output)
            offset += encoded.layout.size
        kept = self.layout.pack(list(map(np.concatenate, places)), fill=0)
        self.output = self.backend.take(self.backend.concat(outputs), kept)  # [tokens, width]
        return self

    def _encode(self, group: list[Window]) -> Sequences:
        group = group + group[-1:] * (self.backend.shapes.size(len(group), WINDOWS_AT_ONCE) - len(group))
        ids = [self.rows[window.row][window.tokens] for window in group]
        dropout = self.dropout and _WindowDropout(**dataclasses.asdict(self.dropout), windows=group)
        return Sequences(self.backend, self.stack, ids, None, dropout, self.recompute).forward()


@dataclass(frozen=True)
class _WindowDropout(Dropout):
    """A window's masks follow from its row and its number, and not from the windows that it is encoded with."""

    windows: Sequence[Window] = ()

    def draw(self, keep: np.ndarray, row: int, site: str, rate: float) -> None:
        window = self.windows[row]
        super().draw(keep, window.row, f"{site} of window {window.number}" if window.number else site, rate)

    def reseed(self, backend: Backend, site: str = "") -> None:
        super().reseed(backend, f"{site} from window {self.windows[0].number} of row {self.windows[0].row}")


# Parts: a document's pieces are summarized, and then their summaries, until what is left fits the model.


def condensed(
    rows: TokenizedDataset, summarize: Summarize, originals: Sequence[Example]
) -> tuple[TokenizedDataset, list[list[Part]]]:
    """The rows with what the last pass is to read in place of each long document. One that fits stays as it is.

    The spans of each row's parts lie in `originals`, the rows as they were before any tidying.
    """
    is_long = rows.sources.full_lengths > rows.sources.max_length
    long = {n: _Document(row, rows) for n, row in enumerate(originals) if is_long[n] and rows.in_parts[n]}
    spans = {n: document.spans() for n, document in long.items()}
    unfinished = {n: [long[n].body[start:end] for start, end in spans[n]] for n in long}
    parts: dict[int, list[Part]] = {}
    last_sources = {}
    while unfinished:
        sources = [long[n].around(Example(n, ""), as_text(text)) for n, texts in unfinished.items() for text in texts]
        logger.info("Summarizing %s of %s.", counted(len(sources), "part"), counted(len(unfinished), "long document"))
        written = iter(summarize(rows.with_examples(sources, "truncate")))
        for n, texts in list(unfinished.items()):
            summaries = [next(written) for _ in texts]
            parts[n] = parts.get(n) or [Part(*span, text) for span, text in zip(spans[n], summaries, strict=True)]
            unfinished[n] = long[n].grouped(summaries)
            if len(unfinished[n]) == 1:
                last_sources[n] = long[n].around(rows.examples[n], unfinished.pop(n)[0])
    examples = [last_sources.get(n, row) for n, row in enumerate(rows.examples)]
    is_asked_for = rows.long_documents == "parts"
    whole = [[Part(0, len(row.text) - max(row.start, 0), "")] * is_asked_for for row in originals]
    return rows.with_examples(examples, "truncate"), [parts.get(n, only) for n, only in enumerate(whole)]


class _Document:
    def __init__(self, example: Example, rows: TokenizedDataset) -> None:
        start, end = example.span if rows.sources.keeps_tails else (example.span[0], len(example.text))
        self.body, self._tail = example.text[start:end], example.text[end:]
        self._limit = rows.sources.max_length
        prefix = rows.prefix_of(example)
        self._count: Count = lambda text: rows.sources.count(prefix + self.head + as_text(text) + self._tail)
        self.head = ""
        head = example.text[:start]
        if head and self._count(head) > self._limit // 2 and not rows.sources.keeps_tails:  # leave room for the text
            head = f"{head[: fitting(head, 0, self._count, self._limit // 2)].rstrip()} "
        self.head = head

    def around(self, row: Example, text: str) -> Example:
        """The row with this in place of the document."""
        return replace(row, text=self.head + text + self._tail, start=len(self.head), tail=len(self._tail))

    def spans(self) -> list[tuple[int, int]]:
        """They follow one another, and cover every character."""
        return list(pieces(self.body, self._count, self._limit)) or [(0, 0)]

    def grouped(self, summaries: Sequence[str]) -> list[str]:
        """Each group but the last has two or more, shortened if they must be, so their number always falls."""
        groups: list[list[str]] = []
        half = (self._limit + self._count("")) // 2 - 1
        for summary in summaries:
            if groups and self._count("\n".join([*groups[-1], summary])) <= self._limit:
                groups[-1].append(summary)
            elif groups and len(groups[-1]) == 1:
                groups[-1] = [text[: end_of_piece(text, 0, self._count, half)] for text in (*groups[-1], summary)]
            else:
                groups.append([summary])
        return ["\n".join(group) for group in groups]
