"""A long prediction in stretches of rows, each kept in the run's folder, so that a killed run goes on where it was."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL
from seqport.data import TokenizedDataset
from seqport.data.examples import Mapped, digest_of
from seqport.inference.results import Part
from seqport.runs import RunFolder
from seqport.runs.contents import PREDICTING
from seqport.training import datasets
from seqport.training.evaluation import Evaluator, Scored

logger = logging.getLogger(__name__)

BATCHES_IN_A_STRETCH = 16  # on each rank. Rows are sorted by length within a stretch.


def score_resumably(
    evaluator: Evaluator, dataset: Any, prefix: str, folder: RunFolder, notify: Callable[..., None]
) -> Scored:
    """`notify` hears of each stretch, in order, whether it is new or was kept."""
    args, ranks = evaluator.args, folder.ranks
    size = BATCHES_IN_A_STRETCH * args.per_device_eval_batch_size * ranks.size
    if not datasets.is_indexed(dataset) or len(dataset) <= size:
        return evaluator.score(dataset)
    job = [_digest(dataset), evaluator.summarizer.fingerprint(), args.compute_dtype, args.predict_with_generate]
    journal = folder.journal(PREDICTING.format(prefix), [*job, args.label_smoothing_factor, args.include_for_metrics])
    if ranks.is_first and journal.is_of_another_job:
        logger.warning("The unfinished %s results are of other data, weights or settings. Starting them over.", prefix)
    batches = -(-len(dataset) // (args.per_device_eval_batch_size * ranks.size))  # for a progress bar over them all
    evaluator = replace(evaluator, notify=lambda event, **details: notify(event, **details | {"batches": batches}))
    kept: Iterator[Any] = journal.entries() if ranks.is_first else iter(())
    stretches: list[Scored] = []
    parts: list[Sequence[Part]] = []
    first = 0
    while first < len(dataset):
        if (entry := ranks.gather(next(kept, None))[0]) is None:
            entry = _scored(evaluator, dataset, range(first, min(first + size, len(dataset))))
            ranks.on_first(journal.append, entry)
        loss, tokens, count, steps = entry["sums"]
        stretch = Scored(
            loss, tokens, count, steps, {name: np.array(rows, np.int32) for name, rows in entry["ids"].items()}
        )
        if entry["parts"]:
            parts += ([Part(*part) for part in row] for row in entry["parts"])
            dataset.parts = parts
        if "predictions" in stretch.ids:
            notify("on_summaries", prefix=prefix, dataset=dataset, first=first, ids=stretch.ids["predictions"])
        stretches.append(stretch)
        first += stretch.rows
    return _joined(stretches, evaluator.pad)


def _digest(dataset: Any) -> list[Any]:
    """Under "parts", the texts beyond the tokens that are held count too."""
    reads_parts = getattr(dataset, "long_documents", None) == "parts"
    return [datasets.fingerprint(dataset), reads_parts and digest_of(dataset.examples)]


def _scored(evaluator: Evaluator, dataset: Any, places: range) -> dict[str, Any]:
    rows: Any = Mapped(dataset.__getitem__, places)
    if isinstance(dataset, TokenizedDataset) and dataset.long_documents == "parts":
        rows = dataset.with_examples(list(dataset.examples[places.start : places.stop]))
    *sums, ids = evaluator.score(rows)
    return {"sums": sums, "ids": {name: x.tolist() for name, x in ids.items()}, "parts": getattr(rows, "parts", ())}


def _joined(stretches: Sequence[Scored], pad: int) -> Scored:
    loss, tokens, rows, batches = (sum(values) for values in zip(*(stretch[:4] for stretch in stretches), strict=True))
    ids = {}
    for name in {name for stretch in stretches for name in stretch.ids}:
        width = max(stretch.ids[name].shape[1] for stretch in stretches if name in stretch.ids)
        ids[name], first = np.full((rows, width), IGNORED_LABEL if name == "labels" else pad), 0
        for stretch in stretches:
            if (own := stretch.ids.get(name)) is not None:
                ids[name][first : first + len(own), : own.shape[1]] = own
            first += stretch.rows
    return Scored(loss, tokens, rows, batches, ids)
