"""What the built-in objectives share: rows with what each needs of them, and the scores of whole summaries."""

import dataclasses
import hashlib
import logging
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, Tensor, on_host
from seqport.collators import DataCollatorForSeq2Seq
from seqport.collators.seq2seq import padded
from seqport.data import Example, datasets
from seqport.data.cells import as_summary
from seqport.data.columns import listed, named
from seqport.data.datasets import Dataset
from seqport.data.examples import image_digest
from seqport.errors import UsageError, explained
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, as_model
from seqport.training.objective import Loss, Objective, Setup
from seqport.wording import first_few

logger = logging.getLogger(__name__)

_OF_A_SOURCE = ("input_ids", "attention_mask", "global_attention_mask", "images")


class UnusableRowError(Exception):
    """Its message is the reason, the same for all such rows."""


class MissingColumnError(UsageError):
    pass


@dataclass(frozen=True)
class Item:
    """One row, as it travels through the collator in a batch's "items"."""

    place: int  # in the data set that was given
    value: Any  # what the objective made of it


class Reader:
    """Finds a row's fields among its file's columns or, in a list of token ids, its own keys."""

    def __init__(self, dataset: Dataset, setup: Setup) -> None:
        if not datasets.is_indexed(dataset):
            raise UsageError("This objective looks at every row first. Give a list, not a stream.")
        self.dataset = dataset
        self.has_text = hasattr(dataset, "examples")
        self._setup = setup
        self._collate = DataCollatorForSeq2Seq(setup.tokenizer, setup.model)

    def example(self, place: int) -> Example:
        return datasets.example_at(self.dataset, place, self._setup.tokenizer, self._setup.task.source_prefix)

    def has_column(self, place: int, name: str) -> bool:
        return bool(named(list(self.dataset.examples[place].columns), name))

    def cell(self, place: int, names: Sequence[str], argument: str) -> Any:
        cells = self.dataset.examples[place].columns if self.has_text else self.dataset[place]
        if not (found := [column for name in names for column in named(list(cells), name)]):
            raise MissingColumnError(f"The rows have no column {names[0]!r}, only {listed(cells)}. Set `{argument}`.")
        return cells[found[0]]

    def own_summary(self, place: int) -> np.ndarray:
        return self.summary(self.dataset[place].get("labels"), "no summary")

    def summary(self, value: Any, if_missing: str) -> np.ndarray:
        """A text or labels as the decoder's sequence, from its start token on."""
        if self.has_text and not isinstance(value, np.ndarray):
            value = self.dataset.targets.ids_of(text) if (text := as_summary(value)) else None
        labels = on_host([] if value is None else value).astype(np.int64)
        if not len(labels := labels[labels != IGNORED_LABEL]):
            raise UnusableRowError(if_missing)
        batch = self._collate([{"input_ids": [0], "labels": labels}])
        inputs = batch.get("decoder_input_ids")
        start = self._setup.generation_config.start_token if inputs is None else inputs[0, 0]
        return np.append(start, batch["labels"][0]).astype(np.int32)


class Rows(Sequence[dict[str, Any]]):
    def __init__(self, reader: Reader, read: Callable[[int], Any], warn: bool = True) -> None:
        """`read` makes a value for the row at a place, or raises UnusableRowError."""
        self.reader = reader
        self.items: list[Item] = []
        faults = defaultdict(list)
        for place in range(len(reader.dataset)):
            try:
                if reader.has_text and not ((row := reader.example(place)).text.strip() or row.images):
                    raise UnusableRowError("no text")
                self.items.append(Item(place, read(place)))
            except UnusableRowError as reason:
                faults[str(reason)].append(reader.example(place).id if reader.has_text else place)
        account = " ".join(f"With {reason}: {_some(ids)}." for reason, ids in faults.items())
        if not self.items:
            raise MissingColumnError(f"No row can be used. {account}")
        if faults and warn:
            logger.warning("Rows left out of training: %d. %s", len(reader.dataset) - len(self.items), account)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        item = self.items[index]
        row = self.reader.dataset[item.place]
        sources = {name: row[name] for name in _OF_A_SOURCE if name in row}
        return sources | {"items": item, "row_weight": 1.0}

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for index, item in enumerate(self.items):
            row = self[index]
            parts = (row["input_ids"], *item.value)
            digest.update(repr([x if isinstance(x, str) else on_host(x).tolist() for x in parts]).encode())
            digest.update(image_digest(row.get("images", ())))
        return digest.hexdigest()


def _some(ids: Sequence[Any]) -> str:
    return f"{'ids' if len(ids) > 1 else 'id'} {first_few(list(map(repr, ids)))}"


def token_log_probs(model: Any, batch: Batch, dropout: Dropout | None = None) -> Tensor:
    """In the shape of the labels, with 0 where there is none. Several rows of labels may share one source."""
    backend, counted = model.backend, batch["labels"] != IGNORED_LABEL
    logits, labels = model.target_logits(batch, dropout)
    places = np.zeros(counted.shape, np.int64)
    places[counted] = np.flatnonzero(labels != IGNORED_LABEL)
    found = backend.take(backend.label_log_probs(logits, np.maximum(labels, 0)), places.ravel())
    return backend.reshape(found, counted.shape) * backend.asarray(counted.astype(np.float32))


def summed_log_probs(model: Any, batch: Batch, dropout: Dropout | None = None) -> Tensor:
    """[sources, the summaries of each]"""
    sums = model.backend.sum(token_log_probs(model, batch, dropout), 1)
    return model.backend.reshape(sums, (len(batch["input_ids"]), -1))


def with_summaries(model: Any, batch: Batch, summaries: Sequence[Sequence[Sequence[int]]]) -> dict[str, Any]:
    """The batch with these for each row in place of its labels. Each begins with the decoder's start token."""
    flat = [np.asarray(summary) for row in summaries for summary in row]
    longest = max(map(len, flat)) - 1
    width = min(model.backend.shapes.batch_width(longest), getattr(model, "max_positions", None) or 2 * longest + 16)
    targets = {"labels": padded([ids[1:] for ids in flat], width, IGNORED_LABEL)}
    targets["decoder_input_ids"] = padded([ids[:-1] for ids in flat], width, model.generation_config.pad_token_id or 0)
    return {name: x for name, x in batch.items() if name != "decoder_attention_mask"} | targets


def lengths_of(batch: Batch) -> np.ndarray:
    """[sources, the summaries of each]"""
    return (batch["labels"] != IGNORED_LABEL).sum(1).reshape(len(batch["input_ids"]), -1)


class StartingWeights:
    """The reference model is the model itself, with what is trained put back as it was.

    So only what is trained is held twice: with an adapter, the adapter alone, and a new one changes no output.
    """

    def __init__(self, model: Any) -> None:
        self._backend = backend = model.backend
        self._parameters = list(model.trainable_parameters().values())
        with backend.no_grad():
            self._others = [backend.clone(backend.stop_gradient(x)) for x in self._parameters]
        self._swapped = 0  # So many of the first parameters hold their starting values.

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Memory may run out at any parameter, and a run that halves its batch then goes on with this model."""
        with self._backend.no_grad():
            try:
                while self._swapped < len(self._parameters):
                    self._swap(self._swapped)
                    self._swapped += 1
                yield
            finally:
                self._put_back()

    def _put_back(self) -> None:
        try:
            while self._swapped:
                self._swap(self._swapped - 1)
                self._swapped -= 1
        except Exception as error:
            if not self._backend.is_out_of_memory(error):
                raise
            self._put_back_through_the_host()
            raise

    def _put_back_through_the_host(self) -> None:
        """The device has no room for a third copy of a parameter, so the starting one waits on the host."""
        backend = self._backend
        with explained("The trained weights could not be put back", "Run the same command again with a smaller batch."):
            while self._swapped:
                place = self._swapped - 1
                starting = backend.to_numpy(self._parameters[place]).copy()
                backend.assign(self._parameters[place], self._others[place])
                self._others[place] = None
                self._others[place] = backend.asarray(starting)
                self._swapped = place

    def _swap(self, place: int) -> None:
        """If this fails, it has changed nothing."""
        own = self._backend.clone(self._backend.stop_gradient(self._parameters[place]))
        self._backend.assign(self._parameters[place], self._others[place])
        self._others[place] = own


@dataclasses.dataclass(eq=False)
class WholeSummaries(Objective):
    """An objective that scores whole summaries, and weighs every row alike. Its fields are its settings."""

    makes_one_pass = True

    def start(self, setup: Setup) -> None:
        if as_model(setup.model).target_logits is None:
            raise UsageError(f"`objective={self.name!r}` needs a model that has target_logits.")
        super().start(setup)
        self.backend = setup.backend

    @property
    def name(self) -> str:
        """As `objective` gives it."""
        return type(self).__name__.lower()

    @abstractmethod
    def read(self, reader: Reader, place: int) -> tuple[Any, ...]:
        """What it needs of a row besides its source: arrays, numbers and texts."""

    def rows(self, dataset: Dataset, warn: bool = True) -> Rows:
        reader = Reader(dataset, self.setup)
        return Rows(reader, lambda place: self.read(reader, place), warn)

    @property
    def identity(self) -> str:
        settings = {name: x for name, x in dataclasses.asdict(self).items() if not name.endswith("_column")}
        return f"{self.name} with {', '.join(f'{name} {x}' for name, x in settings.items())}"

    def floats(self, values: Any) -> Tensor:
        return self.backend.asarray(np.ascontiguousarray(values, np.float32))

    def summed(self, batch: Batch, losses: Tensor, **metrics: Tensor | np.ndarray) -> Loss:
        """Sum losses and metrics that have one value for each row, leaving out the rows that only fill the batch."""
        backend, weights = self.backend, batch["row_weight"]
        on_device = self.floats(weights)

        def total(x: Tensor | np.ndarray) -> Tensor | float:
            if isinstance(x, np.ndarray):
                return float(x.ravel() @ weights)
            return backend.sum(backend.reshape(x, (-1,)) * on_device)

        return Loss(total(losses), float(weights.sum()), {name: total(x) for name, x in metrics.items()})

    def is_positive(self, x: Tensor) -> Tensor:
        return self.backend.astype(self.backend.stop_gradient(x) > 0, "float32")
