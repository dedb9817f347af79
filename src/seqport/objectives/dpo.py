"""Direct preference optimization (arXiv 2305.18290): prefer the chosen summary more than the starting model did."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.objectives.rows import Reader, UnusableRowError
from seqport.objectives.whole_summaries import (
    Preferences,
    StartingWeights,
    lengths_of,
    summed_log_probs,
    with_summaries,
)
from seqport.training.objective import Loss, Setup


@dataclass(eq=False)
class Dpo(Preferences):
    beta: float
    likelihood_weight: float
    chosen_column: str  # it is read as the row's summary
    rejected_column: str

    metrics = ("margin", "accuracy", "reward", "length")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self._start = StartingWeights(setup.model)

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


OBJECTIVE = Dpo
