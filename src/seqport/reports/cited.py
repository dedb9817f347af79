"""The page of cited summaries, on which choosing a sentence marks its sources. It needs no script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from seqport import citations
from seqport.data import Example
from seqport.metrics import Prediction
from seqport.reports.language import tr, written_in
from seqport.reports.page import render


class _Run(NamedTuple):
    """A stretch of a document."""

    text: str
    label: str = ""
    sentences: Sequence[int] = ()  # those that cite it
    first_for: Sequence[int] = ()  # those whose best source it is


class _Panel:
    """A summary beside the documents that it cites."""

    def __init__(self, summary: Prediction, documents: Iterable[Example]) -> None:
        self.summary = summary
        self.sentences, references = citations.numbered(summary)
        self.omissions = list(citations.omissions(summary))
        self.support = {each["sentence"]: each.get("support") for each in summary.citations or ()}
        self._references = defaultdict(list)
        for number, citation in enumerate(references, 1):
            self._references[citation["id"]].append((citation["span"], number, citation))
        self.documents = [
            (document.id, runs)
            for document in documents
            if (runs := list(self._runs(document)))[1:] or (summary.id == document.id and document.as_read)
        ]

    def _runs(self, document: Example) -> Iterator[_Run]:
        text, done = document.as_read, 0
        for (start, end), reference, citation in sorted(self._references[document.id], key=lambda each: each[0]):
            if text[start:end] != citation["text"]:  # It is in another row of the same id.
                continue
            citing = {number: each.references for number, each in enumerate(self.sentences, 1)}
            sentences = [number for number in citing if reference in citing[number]]
            place = citations.place_of(citation | {"id": ""})
            label = str(reference) + (tr(", page {}", citation["page"]) if "page" in citation else place)
            yield _Run(text[done:start])
            yield _Run(
                text[start:end],
                label.replace(",", " ·"),
                sentences,
                [n for n in sentences if citing[n][0] == reference],
            )
            done = end
        yield _Run(text[done:])


def cited_page(name: str, summaries: Iterable[tuple[Prediction, Iterable[Example]]], language: str = "auto") -> str:
    pairs = list(summaries)
    with written_in(language, (summary.text for summary, _ in pairs)):
        return render("cited.html", name=tr(name), panels=[_Panel(*each) for each in pairs])
