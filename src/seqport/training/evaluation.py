"""One pass over a data set for its loss and its summaries. Only token ids and two sums outlive a batch."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from seqport.backends import IGNORED_LABEL, Tensor
from seqport.backends.memory import BatchLimit
from seqport.backends.ranks import Ranks
from seqport.errors import NotFiniteError, UsageError
from seqport.inference import Summarizer, batches, generation_settings
from seqport.models.protocol import Batch, OptionalMembers, Seq2SeqModel
from seqport.tokenization import decode_summaries
from seqport.training import datasets
from seqport.training.arguments import Seq2SeqTrainingArguments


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


class Scored(NamedTuple):
    loss: float  # summed
    tokens: int
    rows: int
    batches: int
    ids: dict[str, np.ndarray]  # any of "predictions", "labels" and "inputs"


@dataclass
class Tally:
    """One rank's results, with rows by their place in the data set."""

    loss: float = 0.0
    tokens: int = 0
    rows: int = 0
    batches: int = 0
    ids: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)

    def keep(self, name: str, places: Sequence[int], rows: np.ndarray) -> None:
        self.ids.setdefault(name, {}).update(zip(places, np.array(rows), strict=False))  # a collator may add rows


@dataclass(frozen=True)
class Evaluator:
    args: Seq2SeqTrainingArguments
    summarizer: Summarizer
    compute_loss: Callable[[Seq2SeqModel, Batch, None], tuple[Tensor, int]]
    compute_metrics: Callable[[EvalPrediction], Mapping[str, Any]] | None
    collate: datasets.Collator
    notify: Callable[..., None]
    should_stop: Callable[[], bool]
    # In place of the usual step: a batch's mean loss, generated ids and labels.
    predict_batch: Callable[[Batch], tuple[float | None, np.ndarray | None, np.ndarray | None]] | None = None
    # Further metrics, from the generated ids, if any, and the data set.
    scorers: Sequence[Callable[[np.ndarray | None, Any], Mapping[str, Any]]] = ()

    @functools.cached_property
    def _limit(self) -> BatchLimit:
        cure = (
            "Lower `per_device_eval_batch_size`, as `auto_find_batch_size` does, or `num_beams` or `max_source_length`."
        )
        return BatchLimit(
            self.summarizer.model.backend, self.summarizer.batch_size, self.args.auto_find_batch_size, cure
        )

    @property
    def pad(self) -> int:
        return generation_settings.pad_token_id(
            self.summarizer.generation_config, self.summarizer.tokenizer, self.collate
        )

    def score(self, dataset: Any) -> Scored:
        """The results of all ranks, in the data set's order."""
        backend = self.summarizer.model.backend
        with backend.autocast(self.args.compute_dtype), backend.compiling(self.args.compile_options):
            tally = self._tally(self._last_sources(dataset, self.pad))
        fills = {"predictions": self.pad, "labels": IGNORED_LABEL, "inputs": self.pad}
        ids = {name: rows for name, fill in fills.items() if (rows := self._gathered(tally, name, fill)) is not None}
        if not math.isfinite(tally.loss):
            raise NotFiniteError.of("The model's output", self.args.compute_dtype)
        return Scored(tally.loss, tally.tokens, tally.rows, tally.batches, ids)

    def output(self, scored: Scored, prefix: str, original: Any, started: float) -> PredictionOutput:
        """`original` is the data set before any hook."""
        config, pad = self.summarizer.generation_config, self.pad
        predictions, labels, inputs = map(scored.ids.get, ("predictions", "labels", "inputs"))
        found: dict[str, Any] = {"loss": scored.loss / scored.tokens} if scored.tokens else {}
        if predictions is not None:
            found["gen_len"] = (predictions != pad).sum(1).mean()
            found["hit_limit_share"] = generation_settings.hit_limit(predictions, config, pad).mean()
            if labels is not None and self.compute_metrics is not None:
                found |= self.compute_metrics(EvalPrediction(predictions, labels, inputs, original))
        for scorer in self.scorers:
            found |= scorer(predictions, original)
        metrics = {f"{prefix}_{name.removeprefix(f'{prefix}_')}": _scalar(value) for name, value in found.items()}
        metrics |= speed_metrics(prefix, started, scored.rows, scored.batches)
        return PredictionOutput(predictions, labels, metrics)

    def loss_of(self, batch: Batch) -> tuple[float, int]:
        """Summed over the target tokens, and their number."""
        model = self.summarizer.model
        full = batches.filled(batch, self.summarizer.batch_size, model.backend)
        with model.backend.no_grad():
            loss, tokens = self.compute_loss(model, full, None)
        return float(model.backend.to_numpy(loss)), tokens

    @property
    def _ranks(self) -> Ranks:
        return self.summarizer.model.backend.ranks

    def _last_sources(self, dataset: Any, pad: int) -> Any:
        """Under "parts", what is scored is the last pass. The ranks share the earlier ones too."""
        if getattr(dataset, "long_documents", None) != "parts" or not self.args.predict_with_generate:
            return dataset
        from seqport.inference.parts import condensed

        def summarize(parts: Any) -> list[str]:
            tally = replace(self, notify=lambda *event, **details: None, predict_batch=None)._tally(parts)
            if (ids := self._gathered(tally, "predictions", pad)) is None or math.isnan(tally.loss):
                raise NotFiniteError.of("The model's output", self.args.compute_dtype)
            return decode_summaries(dataset.tokenizer, ids)

        return condensed(dataset, summarize)

    def _tally(self, dataset: Any) -> Tally:
        tally = Tally()
        count, own = self._own_batches(dataset)
        for places, batch in own:
            if self.should_stop():
                break
            try:
                self._score(batch, places, tally)
            except NotFiniteError:  # every rank must hear of it
                tally.loss = math.nan
                break
            self.notify("on_prediction_step", batches=count)

        own_sums = [self.should_stop(), tally.loss, tally.tokens, tally.rows, tally.batches]
        stopped, loss, *counts = self._ranks.total(own_sums)
        if stopped:
            raise EvaluationStoppedError
        tally.loss = float(loss)
        tally.tokens, tally.rows, tally.batches = map(int, counts)
        if tally.rows == 0:
            raise UsageError("The data to evaluate gave no rows. A generator can be read only once.")
        return tally

    def _score(self, batch: Batch, places: Sequence[int], tally: Tally) -> None:
        def in_parts(size: int) -> list[tuple[int, Batch, Any]]:
            self.summarizer.batch_size = size
            parts = batches.split(batch, size) if size < self.args.per_device_eval_batch_size else [(0, batch)]
            return [(first, part, self._results(part)) for first, part in parts]

        tally.rows += len(places)
        tally.batches += 1
        for first, part, (loss, tokens, predictions, labels) in self._limit.attempt(in_parts):
            tally.loss += loss
            tally.tokens += tokens
            inputs = part["input_ids"] if self.args.include_for_metrics else None
            for name, rows in {"predictions": predictions, "labels": labels, "inputs": inputs}.items():
                if rows is not None:
                    tally.keep(name, places[first:], rows)

    def _results(self, batch: Batch) -> tuple[float, int, np.ndarray | None, np.ndarray | None]:
        """The summed loss, its tokens, the summaries and the labels."""
        if self.predict_batch:
            mean, predictions, labels = self.predict_batch(batch)
            tokens = 0 if mean is None else int(np.sum(batch.get("labels", 0) != IGNORED_LABEL))
            return (mean or 0.0) * tokens, tokens, predictions, labels
        with OptionalMembers.of(self.summarizer.model).encoding_once():
            loss, tokens = self.loss_of(batch) if "labels" in batch else (0.0, 0)
            sources = (batch["input_ids"], batch.get("attention_mask"))
            images = batch.get("images")
            predictions = self.summarizer.generate(*sources, 1, images) if self.args.predict_with_generate else None
        return loss, tokens, predictions, batch.get("labels")

    def _gathered(self, tally: Tally, name: str, fill: int) -> np.ndarray | None:
        rows = self._ranks.gather_rows(tally.ids.get(name, {}), fill)
        return np.pad(rows, [(0, tally.rows - len(rows)), (0, 0)], constant_values=fill) if len(rows) else None

    def _own_batches(self, dataset: Any) -> tuple[int | None, Iterator[tuple[Sequence[int], Batch]]]:
        """How many this rank has, if that is known, and each with the places of its rows."""
        if not datasets.is_indexed(dataset):
            return None, self._own_stream(dataset)
        planned = batches.longest_first(datasets.source_lengths(dataset), self.args.per_device_eval_batch_size)
        own = self._ranks.own(planned)
        return len(own), ((rows, datasets.as_arrays(self.collate([dataset[row] for row in rows]))) for rows in own)

    def _own_stream(self, dataset: Any) -> Iterator[tuple[Sequence[int], Batch]]:
        places = range(0)
        for number, batch in enumerate(datasets.stream(dataset, self.args.per_device_eval_batch_size, self.collate)):
            places = range(places.stop, places.stop + len(batch["input_ids"]))
            if number % self._ranks.size == self._ranks.rank:
                yield places, batch


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def speed_metrics(prefix: str, started: float, rows: int, steps: int) -> dict[str, Any]:
    seconds = time.perf_counter() - started
    rates = {"samples_per_second": round(rows / seconds, 3), "steps_per_second": round(steps / seconds, 3)}
    return {f"{prefix}_{name}": value for name, value in {"runtime": round(seconds, 4), **rates}.items()}
