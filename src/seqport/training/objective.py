"""The interface through which the training loop asks for a loss."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.backends.base import State
from seqport.data.datasets import Dataset
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.inference import Task
from seqport.metrics.base import Judge
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch, Seq2SeqModel
from seqport.runs import RunFolder
from seqport.tokenization import Tokenizer
from seqport.training.arguments import TrainingArguments


class Loss(NamedTuple):
    """Sums over one batch. An update adds them over its batches and ranks, and divides once by the weight."""

    total: Tensor
    weight: float  # the number of tokens, pairs or rows
    metrics: Mapping[str, Tensor | float] = MappingProxyType({})


@dataclass(frozen=True)
class Setup:
    """What the trainer has for an objective, with the model still as it started."""

    model: Seq2SeqModel
    tokenizer: Tokenizer | None
    args: TrainingArguments
    task: Task
    folder: RunFolder
    judge: Callable[[], Judge]  # It gives the run's judge, or loads the default one.

    @property
    def backend(self) -> Backend:
        return self.model.backend

    @functools.cached_property
    def generation_config(self) -> GenerationConfig:
        return self.task.generation_config


class DenseLoss(NamedTuple):
    """A loss in two parts, of which the second can be captured: the host does the same for every batch of a shape."""

    arrays: Callable[[Batch], dict[str, np.ndarray]]  # Those under "labels" that are not -100 give the loss's weight.
    total: Callable[[State, Dropout], Tensor]  # From the arrays on the device.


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
    def loss(self, model: Seq2SeqModel, batch: Batch, dropout: Dropout | None) -> Loss | tuple[Tensor, float]:
        """A row that only fills the batch has no labels, and must add nothing."""

    def start(self, setup: Setup) -> None:
        """Once for each model, before any checkpoint is restored."""
        self.setup = setup

    def rows(self, dataset: Dataset) -> Dataset:
        """The data to train on, from what the trainer was given."""
        return dataset

    def prepare(self, model: Seq2SeqModel, batches: list[Batch], step: int) -> list[Batch]:
        """Work without gradients on this rank's batches of one update. Every rank calls it, even with none."""
        return batches

    def evaluate(self, predictions: np.ndarray | None, dataset: Dataset) -> dict[str, Any]:
        """Further metrics of an evaluation. Every rank calls it."""
        return {}

    @property
    def identity(self) -> str | None:
        """What a resumed run must share."""
        return None

    def made_from(self) -> Mapping[str, Any]:
        """What else its loss depends on, as JSON values or arrays by name. A resumed run must share these too."""
        return {}
