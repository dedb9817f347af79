"""Which rows go into which update. The answer does not depend on how an update is split among ranks and batches."""

import collections
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from seqport import seeding
from seqport.backends import set_seed
from seqport.backends.ranks import Ranks
from seqport.data import datasets
from seqport.data.datasets import Dataset
from seqport.errors import UsageError
from seqport.inference.batches import chunks
from seqport.models.protocol import Batch
from seqport.training.arguments import TrainingArguments

T = TypeVar("T")

GROUPED_UPDATES = 50  # group_by_length sorts the rows of this many updates at a time


@dataclass(frozen=True)
class UpdateBatches:
    """This rank's part of one update."""

    batches: Sequence[tuple[int, Batch]]  # each with the place of its first row among all the rows of the update
    ends_epoch: bool
    meanwhile: Callable[[], None] = lambda: None  # work for the host, once the device has been given these


class Loader(ABC):
    steps_per_epoch: int | None

    def __init__(self, dataset: Dataset, collate: datasets.Collator, args: TrainingArguments, ranks: Ranks) -> None:
        self.dataset = dataset
        self.collate = collate
        self.args = args
        self.ranks = ranks
        self.batch_size = args.per_device_train_batch_size
        self.batches_per_update = args.gradient_accumulation_steps * ranks.size
        self.rows_per_update = self.batch_size * self.batches_per_update

    @abstractmethod
    def epoch(self, number: int, skip: int) -> Iterator[UpdateBatches]:
        """The updates of an epoch, after the first `skip`."""


class RowLoader(Loader):
    def __init__(
        self, dataset: Dataset, collate: datasets.Collator, args: TrainingArguments, ranks: Ranks, sampler: Any
    ) -> None:
        """`sampler`, if there is one, gives the places of each epoch's rows."""
        super().__init__(dataset, collate, args, ranks)
        if sampler is not None and not (isinstance(sampler, Sized) and isinstance(sampler, Iterable)):
            raise UsageError("`_get_train_sampler` must return the rows' places, with a length. Return a list.")
        self._sampler: Any = sampler
        whole, rest = divmod(len(dataset if sampler is None else sampler), self.rows_per_update)
        self.steps_per_epoch: int = whole + (rest > 0 and not args.dataloader_drop_last)
        grouped = args.train_sampling_strategy == "group_by_length" and sampler is None
        self._lengths = datasets.source_lengths(dataset) if grouped else None

    def epoch(self, number: int, skip: int) -> Iterator[UpdateBatches]:
        updates = self._updates(number)

        def update(step: int) -> UpdateBatches:
            rows = updates[step]
            firsts = self.ranks.own(range(0, len(rows), self.batch_size))
            batches = [(first, self._batch(rows[first : first + self.batch_size])) for first in firsts]
            return UpdateBatches(batches, ends_epoch=step == len(updates) - 1)

        return _ahead(update, range(skip, len(updates)), self.args.dataloader_num_workers)

    def _batch(self, rows: list[int]) -> Batch:
        return datasets.as_arrays(self.collate([self.dataset[row] for row in rows]))

    def _updates(self, epoch: int) -> list[list[int]]:
        seed = self.args.row_seed
        order = np.arange(len(self.dataset))
        if self._sampler is not None:
            order = self._sampled(epoch)
        elif self.args.train_sampling_strategy != "sequential":
            order = seeding.permutation(len(order), seed, epoch, "rows")
        order = order[: self.steps_per_epoch * self.rows_per_update]
        if self._lengths is None:
            return list(chunks(order.tolist(), self.rows_per_update))

        group = np.arange(len(order)) // (GROUPED_UPDATES * self.rows_per_update)
        order = order[np.lexsort((-self._lengths[order], group))]
        updates = list(chunks(order.tolist(), self.rows_per_update))
        updates = [updates[place] for place in seeding.permutation(len(updates), seed, epoch, "updates")]
        # The longest goes first, so that a run that will not fit in memory fails at once.
        longest = int(np.argmax([self._lengths[rows[0]] for rows in updates]))
        return [updates.pop(longest), *updates]

    def _sampled(self, epoch: int) -> np.ndarray:
        # Samplers draw from the global generators. Seeded, they give every rank, and a resumed run, the same order.
        set_seed(seeding.derive_seed(self.args.row_seed, epoch, "sampler") % 2**31)
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        return np.array([int(place) for place in self._sampler])


class StreamLoader(Loader):
    """Every rank reads the whole stream and keeps its own batches, so all must see the same order."""

    def __init__(self, dataset: Dataset, collate: datasets.Collator, args: TrainingArguments, ranks: Ranks) -> None:
        super().__init__(dataset, collate, args, ranks)
        batches = datasets.stream_length(dataset, self.batch_size)
        self.steps_per_epoch = None if batches is None else -(-batches // self.batches_per_update)

    def epoch(self, number: int, skip: int) -> Iterator[UpdateBatches]:
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(number)
        updates = chunks(datasets.stream(self.dataset, self.batch_size, self.collate), self.batches_per_update)
        if self.args.dataloader_drop_last:
            updates = self._whole(updates)
        remaining = itertools.islice(updates, 0 if self.args.ignore_data_skip else skip, None)
        for batches, following in itertools.pairwise(itertools.chain(remaining, [[]])):
            firsts = itertools.accumulate((len(batch["input_ids"]) for batch in batches), initial=0)
            yield UpdateBatches(self.ranks.own(list(zip(firsts, batches, strict=False))), ends_epoch=not following)

    def _whole(self, updates: Iterator[list[Batch]]) -> Iterator[list[Batch]]:
        size = 0  # ready batches have a size of their own
        for batches in updates:
            size = size or len(batches[0]["input_ids"]) * self.batches_per_update
            if sum(len(batch["input_ids"]) for batch in batches) >= size:
                yield batches


class RepeatingLoader(Loader):
    """Each of another's updates, several times in a row."""

    def __init__(self, loader: Loader, times: int) -> None:
        super().__init__(loader.dataset, loader.collate, loader.args, loader.ranks)
        self.steps_per_epoch = loader.steps_per_epoch and loader.steps_per_epoch * times
        self._loader = loader
        self._times = times

    def epoch(self, number: int, skip: int) -> Iterator[UpdateBatches]:
        repeated = (
            replace(update, ends_epoch=update.ends_epoch and time == self._times - 1)
            for update in self._loader.epoch(number, skip // self._times)
            for time in range(self._times)
        )
        return itertools.islice(repeated, skip % self._times, None)


def loader_for(
    dataset: Dataset, collate: datasets.Collator, args: TrainingArguments, ranks: Ranks, sampler: Any = None
) -> Loader:
    if datasets.is_indexed(dataset):
        return RowLoader(dataset, collate, args, ranks, sampler)
    return StreamLoader(dataset, collate, args, ranks)


def one_ahead(updates: Iterator[UpdateBatches]) -> Iterator[UpdateBatches]:
    """Each update collates the next as its `meanwhile`. That needs no thread, so any collator can bear it."""
    fetched: list[UpdateBatches | Exception | None] = []

    def fetch() -> None:
        try:
            fetched[:] = fetched or [next(updates, None)]
        except Exception as error:  # it belongs to the next step, and this one may have a checkpoint to write
            fetched.append(error)

    while True:
        fetch()
        if (update := fetched.pop()) is None:
            return
        if isinstance(update, Exception):
            raise update
        yield replace(update, meanwhile=fetch)


def _ahead(build: Callable[[int], T], steps: Iterable[int], workers: int) -> Iterator[T]:
    if not workers:
        yield from map(build, steps)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[Future[T]] = collections.deque()
        for step in steps:
            pending.append(pool.submit(build, step))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
