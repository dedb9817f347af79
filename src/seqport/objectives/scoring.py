"""A model's log-probabilities of given summaries, and those of the model that it started as."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqport.backends import IGNORED_LABEL, Tensor
from seqport.collators.seq2seq import padded
from seqport.errors import explained
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch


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
