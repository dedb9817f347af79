"""DPO and KTO, the objectives that learn from people's verdicts on summaries."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport import seeding
from seqport.backends import Backend, Tensor
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data.cells import as_text
from seqport.data.datasets import Dataset
from seqport.inference.batches import chunks, filled
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.objectives.whole_summaries import (
    MissingColumnError,
    Reader,
    Rows,
    StartingWeights,
    UnusableRowError,
    WholeSummaries,
    lengths_of,
    summed_log_probs,
    with_summaries,
)
from seqport.training.objective import Loss, Setup


class Preferences(WholeSummaries):
    """Validation rows that have verdicts too are scored just as the training rows are."""

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self._start = StartingWeights(setup.model)

    def evaluate(self, predictions: np.ndarray | None, dataset: Dataset) -> dict[str, Any]:
        try:
            rows = self.rows(dataset, warn=False)
        except MissingColumnError:  # These rows have references, but no verdicts.
            return {}
        model, args, backend = self.setup.model, self.setup.args, self.backend
        size, collate = args.per_device_eval_batch_size, DataCollatorForSeq2Seq(self.setup.tokenizer, model)
        own = backend.ranks.own(list(chunks(range(len(rows)), size)))
        sums = np.zeros(1 + len(self.metrics))
        with backend.no_grad(), backend.autocast(args.compute_dtype):
            batches = [filled(collate([rows[n] for n in places]), size, backend) for places in own]
            for batch in self.prepare(model, batches, 0):
                loss = Loss(*self.loss(model, batch, None))
                sums += [_number(backend, x) for x in (loss.total, *map(loss.metrics.__getitem__, self.metrics))]
        means = backend.ranks.total(sums) / len(rows)
        return dict(zip((f"{self.name}_loss", *self.metrics), means.tolist(), strict=True))


def _number(backend: Backend, x: Tensor | float) -> float:
    return x if isinstance(x, float) else float(backend.to_numpy(x))


@dataclass(eq=False)
class Dpo(Preferences):
    """Direct preference optimization (arXiv 2305.18290): favour the chosen summary more than at the start."""

    beta: float
    likelihood_weight: float
    chosen_column: str  # it is read as the row's summary
    rejected_column: str

    metrics = ("margin", "accuracy", "reward", "length")

    def read(self, reader: Reader, place: int) -> tuple[np.ndarray, np.ndarray]:
        rejected = reader.cell(place, [self.rejected_column, "rejected_labels"], "rejected_column")
        if reader.has_text and reader.has_column(place, self.chosen_column):  # a validation row may have references too
            chosen = reader.summary(reader.cell(place, [self.chosen_column], "chosen_column"), "no chosen summary")
        else:
            chosen = reader.own_summary(place)
        if np.array_equal(chosen, rejected := reader.summary(rejected, "no rejected summary")):
            raise UnusableRowError("two summaries that the model cannot tell apart")
        return chosen, rejected

    def prepare(self, model: Any, batches: list[Batch], step: int) -> list[Batch]:
        pairs = [with_summaries(model, batch, [item.value for item in batch["items"]]) for batch in batches]
        with self._start.restored():
            return [batch | {"at_start": summed_log_probs(model, batch)} for batch in pairs]

    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> Loss:
        log_probs = summed_log_probs(model, batch)  # [rows, 2]
        losses, margins, rewards = self.of_pairs(log_probs, batch["at_start"])
        lengths = lengths_of(batch)[:, :1]
        if self.likelihood_weight:
            losses = losses - log_probs[:, :1] * self.floats(self.likelihood_weight / lengths)
        return self.summed(
            batch, losses, margin=margins, accuracy=self.is_positive(margins), reward=rewards, length=lengths
        )

    def of_pairs(self, log_probs: Any, at_start: Any) -> tuple[Any, Any, Any]:
        """Each pair's loss, its margin, and its chosen summary's reward."""
        rewards = (log_probs - at_start) * self.beta
        margins = rewards[:, :1] - rewards[:, 1:]
        return -self.backend.log_sigmoid(margins), margins, rewards[:, :1]


_GOOD = "true t yes y 1 1.0 +1 good desirable 👍 是 好 对 真"
_BAD = "false f no n 0 0.0 -1 bad undesirable 👎 否 差 错 假 不好"
_VERDICTS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys(_BAD.split(), False)


@dataclass(eq=False)
class Kto(Preferences):
    """Kahneman-Tversky optimization (arXiv 2402.01306): learn from summaries that are only called good or bad."""

    beta: float
    desirable_weight: float
    undesirable_weight: float
    desirable_column: str | None

    metrics = ("margin", "accuracy", "reward", "kl", "length")

    def read(self, reader: Reader, place: int) -> tuple[np.ndarray, bool]:
        names = [self.desirable_column] if self.desirable_column else ["desirable", "label"]
        if (verdict := _VERDICTS.get(as_text(reader.cell(place, names, "desirable_column")).lower())) is None:
            raise UnusableRowError("a verdict that is neither true nor false")
        return reader.own_summary(place), verdict

    def rows(self, dataset: Dataset, warn: bool = True) -> Rows:
        """Each also gets another row's summary, whichever batch that falls in, to measure the model's drift by."""
        rows = super().rows(dataset, warn)
        order = seeding.permutation(len(rows), self.setup.args.row_seed, "unrelated summaries")
        others = dict(zip(order, np.roll(order, 1), strict=True))
        items = rows.items
        rows.items = [dataclasses.replace(x, value=(*x.value, items[others[n]].value[0])) for n, x in enumerate(items)]
        return rows

    def prepare(self, model: Any, batches: list[Batch], step: int) -> list[Batch]:
        def scores(*which: int) -> list[np.ndarray]:
            chosen = (
                with_summaries(model, x, [[item.value[n] for n in which] for item in x["items"]]) for x in batches
            )
            return [self.backend.to_numpy(summed_log_probs(model, batch)) for batch in chosen]

        with self.backend.no_grad():
            unrelated = scores(2)
        with self._start.restored():
            at_start = scores(0, 2)
        weights = [batch["row_weight"] for batch in batches]
        drift = sum((now[:, 0] - then[:, 1]) @ w for now, then, w in zip(unrelated, at_start, weights, strict=True))
        drift, rows = self.backend.ranks.total([drift, sum(map(np.sum, weights))])  # over the whole update
        return [
            with_summaries(model, batch, [item.value[:1] for item in batch["items"]])
            | {"at_start": then[:, :1], "kl": max(0.0, float(drift / rows))}
            for batch, then in zip(batches, at_start, strict=True)
        ]

    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> Loss:
        desirable = np.array([[item.value[1]] for item in batch["items"]])
        ratios = summed_log_probs(model, batch) - self.floats(batch["at_start"])  # [rows, 1]
        losses, margins = self.of_rows(ratios, desirable, batch["kl"])
        figures = {"margin": margins, "accuracy": self.is_positive(margins), "reward": ratios * self.beta}
        return self.summed(batch, losses, **figures, kl=np.full(len(desirable), batch["kl"]), length=lengths_of(batch))

    def of_rows(self, ratios: Any, desirable: np.ndarray, kl: float) -> tuple[Any, Any]:
        """Each row's loss, and how far it has moved beyond the drift in the way that it should."""
        margins = (ratios - kl) * self.floats(np.where(desirable, self.beta, -self.beta))
        weights = self.floats(np.where(desirable, self.desirable_weight, self.undesirable_weight))
        return self.backend.exp(self.backend.log_sigmoid(-margins)) * weights, margins
