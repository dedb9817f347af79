"""Kahneman-Tversky optimization (arXiv 2402.01306): learn from summaries that are each only called good or bad."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport import seeding
from seqport.data.cells import as_text
from seqport.data.datasets import Dataset
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.objectives.rows import Reader, Rows, UnusableRowError
from seqport.objectives.whole_summaries import (
    Preferences,
    StartingWeights,
    lengths_of,
    summed_log_probs,
    with_summaries,
)
from seqport.training.objective import Loss, Setup

_GOOD = "true t yes y 1 1.0 +1 good desirable 👍 是 好 对 真"
_BAD = "false f no n 0 0.0 -1 bad undesirable 👎 否 差 错 假 不好"
_VERDICTS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys(_BAD.split(), False)


@dataclass(eq=False)
class Kto(Preferences):
    beta: float
    desirable_weight: float
    undesirable_weight: float
    desirable_column: str | None

    metrics = ("margin", "accuracy", "reward", "kl", "length")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self._start = StartingWeights(setup.model)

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


OBJECTIVE = Kto
