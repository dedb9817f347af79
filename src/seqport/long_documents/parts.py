"""Summarizing a long document's parts, and then their summaries, until what is left fits the model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from seqport.data import Example, TokenizedDataset
from seqport.data.cells import as_text
from seqport.inference.cutting import Count, end_of_piece, fitting, pieces
from seqport.inference.writer import Summarize
from seqport.metrics.base import Part
from seqport.wording import counted

logger = logging.getLogger(__name__)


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
