"""Summaries from anywhere, set beside their documents: a run's folder, or any file of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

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
from seqport.metrics.terms import terms_of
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
    if kept := _kept_sources(run, split):
        return kept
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
    problems, found = [], []
    for split in _splits(run):
        # An evaluation leaves out the rows that have no text or no reference.
        usable = [row for row in documents if row.text and row.references] if split == "eval" else ()
        rows = run.predictions[split]
        try:
            matched = _matched(rows, usable if len(usable) == len(rows) else documents, str(run.folder), name)
            found.append((_likeness(_kept_sources(run, split), matched), matched))
        except UsageError as problem:
            problems.append(problem)
    likeness, best = max(found, key=lambda each: each[0], default=(0, []))
    if likeness < 0.5:
        other = f"{run.folder} has summarized other documents than those of {name}. Give the ones that it had."
        raise UsageError(other) if found else problems[0]
    return best


def _kept_sources(run: Run, split: str) -> list[Example]:
    path = run.folder / contents.sources_file(split)
    rows = (parse_json(line, str(path)) for line in path.read_bytes().splitlines()) if path.is_file() else ()
    return [Example(row["id"], row["text"]) for row in rows]


def _likeness(kept: Sequence[Example], rows: Sequence[Prediction]) -> float:
    """The share of the terms that a run has read which these rows' sources have. A cleaning may have changed some."""
    by_id = {row.id: row.source for row in rows}
    is_by_id = by_id.keys() == {str(row.id) for row in kept} and len(by_id) == len(rows)
    pairs = [
        (own.text, by_id[str(own.id)] if is_by_id else row.source) for own, row in zip(kept[:200], rows, strict=False)
    ]
    terms = [(set(terms_of(own[:2000])), terms_of(source[:20_000])) for own, source in pairs]
    return fmean([len(own.intersection(given)) / len(own) for own, given in terms if own] or [1])


def in_one_order(runs: Sequence[Run]) -> list[Run]:
    """Files that have ids must agree on them, even if the documents have none. Mere places go with any other ids."""
    lined_up, first = [], None
    for run in runs:
        rows = run.predictions["predict"] if not run.folder.is_dir() else []
        ids = [row.id for row in rows]
        if rows and None not in ids:
            first = first or run
            theirs = [row.id for row in first.predictions["predict"]]
            if list(map(str, range(len(ids)))) not in (ids, theirs) or not set(ids).isdisjoint(theirs):
                ordered = line_up(first.predictions["predict"], rows, str(first.folder), str(run.folder))
                run = replace(run, predictions={"predict": list(ordered)})
        lined_up.append(run)
    return lined_up


def with_shared_references(systems: Sequence[Sequence[Prediction]]) -> list[list[Prediction]]:
    """The documents may lack references that one of the systems has beside its summaries."""
    if len(set(map(len, systems))) > 1:
        raise UsageError("One system has left out the rows without a text or a reference, and another has not.")
    shared = [next((row.references for row in own if row.references), ()) for own in zip(*systems, strict=True)]
    return [[replace(row, references=x) for row, x in zip(rows, shared, strict=True)] for rows in systems]


def _gist(row: Prediction) -> tuple[str, ...]:
    return tuple(words_of(as_text(row.references[0])))


def _matched(rows: Sequence[Prediction], documents: Sequence[Example], system: str, name: str) -> list[Prediction]:
    wanted = [Prediction(str(row.id), "", row.references, source=row.as_read) for row in documents]
    # A row's place stands in for an id that its file lacks, which says nothing against ids of another kind.
    has_ids = all(isinstance(row.id, str) or str(row.id) in row.columns.values() for row in documents)
    is_by_order = not has_ids and {row.id for row in rows} != {row.id for row in wanted}
    rows = without_blank_tail(list(rows), len(wanted))
    rows = list(line_up([replace(row, id=None) for row in wanted] if is_by_order else wanted, rows, name, system))
    both = [(a.id, _gist(a), _gist(b)) for a, b in zip(wanted, rows, strict=True) if a.references and b.references]
    unlike, known = [(key, own) for key, theirs, own in both if own != theirs], {theirs for _, theirs, _ in both}
    # A few may have been corrected since, but another row's reference shows that rows have moved.
    if 2 * len(unlike) > len(both) or any(own in known for _, own in unlike):
        raise UsageError(f"{system} and {name} have different references, first for the id {unlike[0][0]!r}.")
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
