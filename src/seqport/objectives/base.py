"""What an objective is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.runs import RunFolder


class Loss(NamedTuple):
    """Sums over one batch. An update adds them over its batches and ranks, and divides once by the weight."""

    total: Tensor
    weight: float  # the number of tokens, pairs or rows
    metrics: Mapping[str, Tensor | float] = MappingProxyType({})


@dataclass(frozen=True)
class Setup:
    """What the trainer has for an objective, with the model still as it started."""

    model: Any
    tokenizer: Any
    args: Any  # the training arguments
    generation_config: GenerationConfig
    folder: RunFolder
    judge: Callable[[], Any]  # gives the run's `Faithfulness`, or the default one

    @property
    def backend(self) -> Backend:
        return self.model.backend


class PreparationError(UsageError):
    """Every rank raises it at the same step, before the weights are touched, so the run can save first."""

    to_mend: str | None = None  # The name in `made_from` of what has failed, which may then change.


class Objective(ABC):
    """Only `loss` must be written. Accumulation, ranks, adapters and resuming then work as for likelihood."""

    metrics: ClassVar[tuple[str, ...]] = ()  # the names in each Loss, which are logged and plotted
    repeats = 1  # updates in a row on the same rows
    makes_one_pass = False  # that `loss` runs the model once and no other, so `fsdp` can gather a layer at a time
    setup: Setup

    @abstractmethod
    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> Loss | tuple[Tensor, float]:
        """A row that only fills the batch has no labels, and must add nothing."""

    def start(self, setup: Setup) -> None:
        """Once for each model, before any checkpoint is restored."""
        self.setup = setup

    def rows(self, dataset: Any) -> Any:
        """The data to train on, from what the trainer was given."""
        return dataset

    def prepare(self, model: Any, batches: list[Batch], step: int) -> list[Batch]:
        """Work without gradients on this rank's batches of one update. Every rank calls it, even with none."""
        return batches

    def evaluate(self, predictions: np.ndarray | None, dataset: Any) -> dict[str, Any]:
        """Further metrics of an evaluation. Every rank calls it."""
        return {}

    @property
    def identity(self) -> str | None:
        """What a resumed run must share."""
        return None

    def made_from(self) -> Mapping[str, Any]:
        """What else its loss depends on, as JSON values or arrays by name. A resumed run must share these too."""
        return {}
