"""What the built-in objectives share. Each scores whole summaries, and weighs every row alike."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend, Tensor
from seqport.collators import DataCollatorForSeq2Seq
from seqport.collators.seq2seq import padded
from seqport.data.datasets import Dataset
from seqport.errors import UsageError, explained
from seqport.inference import batches
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, as_model
from seqport.objectives.rows import MissingColumnError, Reader, Rows
from seqport.training.objective import Loss, Objective, Setup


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
    """Its fields are its settings."""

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
        """Of figures that have one value for each row."""
        backend, weights = self.backend, batch["row_weight"]
        on_device = self.floats(weights)

        def total(x: Tensor | np.ndarray) -> Tensor | float:
            return (
                float(x.ravel() @ weights)
                if isinstance(x, np.ndarray)
                else backend.sum(backend.reshape(x, (-1,)) * on_device)
            )

        return Loss(total(losses), float(weights.sum()), {name: total(x) for name, x in metrics.items()})

    def is_positive(self, x: Tensor) -> Tensor:
        return self.backend.astype(self.backend.stop_gradient(x) > 0, "float32")


class Preferences(WholeSummaries):
    """One whose data has verdicts, so that held-out rows with verdicts can be scored as training's are."""

    def evaluate(self, predictions: np.ndarray | None, dataset: Dataset) -> dict[str, Any]:
        try:
            rows = self.rows(dataset, warn=False)
        except MissingColumnError:  # they are only references
            return {}
        model, args, backend = self.setup.model, self.setup.args, self.backend
        size, collate = args.per_device_eval_batch_size, DataCollatorForSeq2Seq(self.setup.tokenizer, model)
        own = backend.ranks.own(list(batches.chunks(range(len(rows)), size)))
        sums = np.zeros(1 + len(self.metrics))
        with backend.no_grad(), backend.autocast(args.compute_dtype):
            filled = [batches.filled(collate([rows[n] for n in places]), size, backend) for places in own]
            for batch in self.prepare(model, filled, 0):
                loss = Loss(*self.loss(model, batch, None))
                sums += [_number(backend, x) for x in (loss.total, *map(loss.metrics.__getitem__, self.metrics))]
        means = backend.ranks.total(sums) / len(rows)
        return dict(zip((f"{self.name}_loss", *self.metrics), means.tolist(), strict=True))


def _number(backend: Backend, x: Tensor | float) -> float:
    return x if isinstance(x, float) else float(backend.to_numpy(x))
