"""Summaries from anywhere, set beside their documents: a run's folder, or any file of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from seqport.data import Example
from seqport.data.cells import as_text
from seqport.data.converting import RowRequest
from seqport.data.legibility import has_words
from seqport.data.reading import collect_examples, read_tables
from seqport.errors import UsageError
from seqport.files import parse_json
from seqport.metrics import Prediction
from seqport.metrics.base import NO_TEXT
from seqport.metrics.flaws import words_of
from seqport.reports.runs import SPLIT_TITLES, Run, line_up
from seqport.reports.summary_files import PairRequest, read_system, without_blank_tail
from seqport.runs import contents

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """What the user has said of their files."""

    text_column: str | None = None
    summary_column: str | None = None
    id_column: str | None = None
    summary_lists: str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    def documents(self, paths: Sequence[str]) -> Sequence[Example]:
        request = RowRequest(self.text_column, self.summary_column, self.id_column, False, self.summary_lists)
        return collect_examples(read_tables(paths, request, self.encoding, self.delimiter), request)

    def system(self, path: Path, column: str | None = None) -> Run:
        """A file is a run with nothing but predictions."""
        if path.is_dir():
            return Run.load(path)
        contents.check_whole(path)
        if (split := split_of(path)) and not column:
            run = Run.load(path.parent)
            return replace(run, predictions={split: run.predictions[split]}) if split in run.predictions else run
        request = PairRequest(id=self.id_column, prediction=column, summary_lists=self.summary_lists)
        rows = read_system(str(path), request, self.encoding, self.delimiter)
        return Run(path, {}, {}, [], {"predict": rows}, {}, [], {}, [])


def split_of(path: Path) -> str | None:
    """If it is a run's own file of predictions."""
    split = next((split for split in SPLIT_TITLES if path.name == contents.predictions_file(split)), None)
    return split if split and path.name in contents.record_of(path.parent).names() else None


def own_documents(run: Run, reading: Reading) -> Sequence[Example]:
    """Those that the run summarized for its test set or, if it had none, for its validation set."""
    split = _splits(run)[0]
    if (path := run.folder / contents.sources_file(split)).is_file():
        rows = (parse_json(line, str(path)) for line in path.read_bytes().splitlines())
        return [Example(row["id"], row["text"]) for row in rows]
    # Earlier releases kept only the names of the files.
    named = run.settings.get("test_file" if split == "predict" else "validation_file")
    if not named or not all(Path(name).exists() for name in named):
        raise UsageError(f"{run.folder} does not hold the documents that it summarized. Name their file with --data.")
    logger.warning("%s is taken to be what the run summarized. An edit since then would go unnoticed.", named[0])
    return Reading(*(getattr(reading, name) or run.settings.get(name) for name in vars(reading))).documents(named)


def without_documents(runs: Sequence[Run]) -> list[Run]:
    """Runs and files as one split each, in one order. One of them may have the ids or the references for all."""
    own = [(run.predictions[_splits(run)[0]], str(run.folder)) for run in runs]
    model, name = max(own, key=lambda each: (any(row.references for row in each[0]), each[0][0].id is not None))
    places = [n if row.id in (None, str(n)) else row.id for n, row in enumerate(model)]
    documents = [Example(place, "", row.references) for place, row in zip(places, model, strict=True)]
    matched = (_matched(rows, documents, system, name) for rows, system in own)
    return [replace(run, predictions={"predict": rows}) for run, rows in zip(runs, matched, strict=True)]


def _splits(run: Run) -> list[str]:
    for path in run.unfinished:
        contents.check_whole(path)
    if not (found := [split for split in reversed(SPLIT_TITLES) if split in run.predictions]):
        raise UsageError(f"{run.folder} holds no summaries. Repeat its run with --test_file or --validation_file.")
    return found


def beside(run: Run, documents: Sequence[Example], name: str) -> list[Prediction]:
    """The rows of the split that is of these documents, in their order, each with its source and its references."""
    problems = []
    for split in _splits(run):
        # An evaluation leaves out the rows that have no text or no reference.
        usable = [row for row in documents if row.text and row.references] if split == "eval" else ()
        rows = run.predictions[split]
        try:
            return _matched(rows, usable if len(usable) == len(rows) else documents, str(run.folder), name)
        except UsageError as problem:
            problems.append(problem)
    raise problems[0]


def _matched(rows: Sequence[Prediction], documents: Sequence[Example], system: str, name: str) -> list[Prediction]:
    wanted = [Prediction(str(row.id), "", row.references, source=row.as_read) for row in documents]
    # A row's place stands in for an id that its file lacks, which says nothing against ids of another kind.
    has_ids = all(isinstance(row.id, str) or str(row.id) in row.columns.values() for row in documents)
    is_by_order = not has_ids and {row.id for row in rows} != {row.id for row in wanted}
    rows = without_blank_tail(list(rows), len(wanted))
    rows = list(line_up([replace(row, id=None) for row in wanted] if is_by_order else wanted, rows, name, system))
    both = [(a, b) for a, b in zip(wanted, rows, strict=True) if a.references and b.references]
    unlike = [a.id for a, b in both if words_of(as_text(a.references[0])) != words_of(as_text(b.references[0]))]
    if 2 * len(unlike) > len(both):
        raise UsageError(f"{system} and {name} have different references, first for the id {unlike[0]!r}.")
    has_sources = any(row.source for row in wanted)
    return [
        replace(
            row,
            id=document.id,
            references=document.references or row.references,
            source=document.source,
            skipped=row.skipped or NO_TEXT * (has_sources and not has_words(document.source + row.text)),
        )
        for document, row in zip(wanted, rows, strict=True)
    ]
