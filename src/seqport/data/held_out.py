"""The rows that `validation_split` holds out. A model remembers them, so it is never scored on rows that it learned."""

import heapq
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from seqport import identity, seeding
from seqport.data.examples import Example, ExampleList
from seqport.errors import UsageError

logger = logging.getLogger(__name__)

TASK = "held_out"  # in a model's task_specific_params, which every checkpoint, adapter and export carries
_SAMPLED = 32


class Split(TypedDict):
    seed: int
    count: int  # The model has never been trained on the first so many rows, in the order that the seed gives.
    sample: str  # The smallest of the documents' digests, by which an edited copy of the data is recognised.


class HeldOut:
    def __init__(self, splits: Mapping[str, Split] | None = None, earlier: tuple[int, float] | None = None) -> None:
        """`splits` are the model's, by the digest of their documents.

        `earlier` is the seed and the size with which the model's run split the same files. It serves where the model
        has no splits, because that run held nothing out or was of an earlier release.
        """
        self.splits: dict[str, Any] = {name: dict(split) for name, split in (splits or {}).items()}
        self._earlier = earlier

    def split(self, examples: ExampleList, size: float, seed: int) -> dict[str, ExampleList]:
        count = _count(size, len(examples))
        if count >= len(examples):
            raise UsageError(
                f"`validation_split={size:g}` leaves none of the {len(examples):,} rows to train on. Lower it."
            )
        digests = _digests(examples)
        name = identity.of_each(digests)
        if name in self.splits:
            seed, unseen = self.splits[name]["seed"], self.splits[name]["count"]
        elif self._sharing_rows_with(digests):
            raise UsageError(
                "The model was trained on another version of this data, so `validation_split` would hold out rows "
                "that it has learned. Restore that data, or give rows that it has not seen as `validation_file`."
            )
        elif self._earlier and not self.splits:
            seed, unseen = self._earlier[0], _count(self._earlier[1], len(examples))
        else:
            unseen = count
        if count > unseen:
            raise UsageError(
                f"`validation_split={size:g}` holds out {count:,} rows, but the model was trained on all but "
                f"{unseen:,} of this data. Lower it, or give rows that it has not seen as `validation_file`."
            )
        self.splits[name] = Split(seed=seed, count=count, sample=" ".join(heapq.nsmallest(_SAMPLED, set(digests))))
        order = seeding.permutation(len(examples), "validation split", seed).tolist()
        logger.info("Holding out %d of %d training rows for evaluation.", count, len(examples))
        return {"train": examples.select(sorted(order[count:])), "eval": examples.select(sorted(order[:count]))}

    def note_training_on(self, examples: Sequence[Example]) -> None:
        """Training without `validation_split` leaves none of these rows unseen."""
        for split in self._sharing_rows_with(_digests(examples)) if self.splits else ():
            split["count"] = 0

    def _sharing_rows_with(self, digests: Iterable[str]) -> list[Split]:
        present = set(digests)
        return [split for split in self.splits.values() if not present.isdisjoint(split["sample"].split())]


def _count(size: float, rows: int) -> int:
    return max(1, round(size * rows)) if 0 < size < 1 else int(size)


def _digests(examples: Iterable[Example]) -> list[str]:
    """Rows with images may all have one text, such as a caption, so their summaries tell them apart."""
    return [identity.digest([row.text, row.references if row.images else ()])[:12] for row in examples]
