"""One pass over a data set for its loss and its summaries. Only token ids and two sums outlive a batch."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from seqport.backends import IGNORED_LABEL, Backend, Tensor, on_host
from seqport.errors import UsageError
from seqport.models.protocol import Batch, Seq2SeqModel
from seqport.training import datasets, ranks


class EvaluationStoppedError(Exception):
    """A signal is waiting for a checkpoint, and an evaluation can outlast its grace period."""


@dataclass
class EvalPrediction:
    """What `compute_metrics` gets. It unpacks as `predictions, label_ids`, and `inputs` if they were asked for."""

    predictions: np.ndarray  # generated ids, padded with the pad id
    label_ids: np.ndarray  # padded with -100
    inputs: np.ndarray | None = None
    dataset: Any = None  # the one evaluated, in the same order: the place to find raw references

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter([self.predictions, self.label_ids, *([] if self.inputs is None else [self.inputs])])

    def __getitem__(self, index: int) -> np.ndarray:
        return list(self)[index]


class PredictionOutput(NamedTuple):
    predictions: np.ndarray | None
    label_ids: np.ndarray | None
    metrics: dict[str, Any]


@dataclass
class Tally:
    """One rank's results, with rows by their place in the data set."""

    loss: float = 0.0
    tokens: int = 0
    rows: int = 0
    batches: int = 0
    ids: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)

    def keep(self, name: str, places: Sequence[int], rows: np.ndarray) -> None:
        self.ids.setdefault(name, {}).update(zip(places, np.array(rows), strict=False))  # filler rows come last


@dataclass(frozen=True)
class Evaluator:
    model: Seq2SeqModel
    compute_loss: Callable[[Seq2SeqModel, Batch, None], tuple[Tensor, int]]
    collate: datasets.Collator
    batch_size: int
    generation: Mapping[str, Any] | None  # None for the loss alone
    keeps_inputs: bool
    pad_token_id: int

    def run(self, dataset: Any, after_batch: Callable[[int | None], None], should_stop: Callable[[], bool]) -> Tally:
        """The results of all ranks, in the data set's order. `after_batch` is told how many this rank has."""
        backend, tally = self.model.backend, Tally()
        count, batches = self._own_batches(dataset, backend)
        for places, batch in batches:
            if should_stop():
                break
            self._score(datasets.filled(batch, self.batch_size) if backend.static_shapes else batch, places, tally)
            after_batch(count)

        sums = ranks.total(backend, [should_stop(), tally.loss, tally.tokens, tally.rows, tally.batches])
        if sums[0]:
            raise EvaluationStoppedError
        tally.loss, (tally.tokens, tally.rows, tally.batches) = float(sums[1]), map(int, sums[2:])
        if tally.rows == 0:
            raise UsageError("The data to evaluate gave no rows. A generator can be read only once.")
        return tally

    def gathered(self, tally: Tally, name: str) -> np.ndarray | None:
        fill = IGNORED_LABEL if name == "labels" else self.pad_token_id
        rows = ranks.gather_rows(self.model.backend, tally.ids.get(name, {}), fill)
        return np.pad(rows, [(0, tally.rows - len(rows)), (0, 0)], constant_values=fill) if len(rows) else None

    def _score(self, batch: Batch, places: Sequence[int], tally: Tally) -> None:
        backend = self.model.backend
        tally.rows += len(places)
        tally.batches += 1
        if "labels" in batch:
            with backend.no_grad():
                loss, tokens = self.compute_loss(self.model, batch, None)
            tally.loss += float(backend.to_numpy(loss))
            tally.tokens += tokens
            tally.keep("labels", places, batch["labels"])
        if self.generation is not None:
            summaries = self.model.generate(batch["input_ids"], batch.get("attention_mask"), **self.generation)
            if len(summaries) != len(batch["input_ids"]):
                raise UsageError(f"The model wrote {len(summaries)} summaries for {len(batch['input_ids'])} rows.")
            tally.keep("predictions", places, on_host(summaries))
        if self.keeps_inputs:
            tally.keep("inputs", places, batch["input_ids"])

    def _own_batches(self, dataset: Any, backend: Backend) -> tuple[int | None, Iterator[tuple[Sequence[int], Batch]]]:
        if not datasets.is_indexed(dataset):
            return None, self._own_stream(dataset, backend)
        # Rows of like length waste less padding, and with the longest first, memory peaks at once.
        order = np.argsort(-datasets.source_lengths(dataset), kind="stable").tolist()
        own = list(datasets.chunks(order, self.batch_size))[backend.rank :: backend.world_size]
        return len(own), ((rows, datasets.as_arrays(self.collate([dataset[row] for row in rows]))) for rows in own)

    def _own_stream(self, dataset: Any, backend: Backend) -> Iterator[tuple[Sequence[int], Batch]]:
        places = range(0)
        for number, batch in enumerate(datasets.stream(dataset, self.batch_size, self.collate)):
            places = range(places.stop, places.stop + len(batch["input_ids"]))
            if number % backend.world_size == backend.rank:
                yield places, batch


def hit_limit(predictions: np.ndarray, pad_token_id: int, limit: int) -> np.ndarray:
    """Which summaries ran into the length limit, rather than ending of their own accord."""
    return (predictions[:, limit - 1 :] != pad_token_id).any(1)


def speed_metrics(prefix: str, started: float, rows: int, steps: int) -> dict[str, Any]:
    seconds = time.perf_counter() - started
    rates = {"samples_per_second": round(rows / seconds, 3), "steps_per_second": round(steps / seconds, 3)}
    return {f"{prefix}_{name}": value for name, value in {"runtime": round(seconds, 4), **rates}.items()}
