"""What the built-in objectives share. Each scores whole summaries, and weighs every row alike."""

import dataclasses
from abc import abstractmethod
from typing import Any

import numpy as np

from seqport.backends import Tensor
from seqport.collators import DataCollatorForSeq2Seq
from seqport.errors import UsageError
from seqport.inference import batches
from seqport.models.protocol import Batch, as_model
from seqport.objectives.rows import MissingColumnError, Reader, Rows
from seqport.training.objective import Loss, Objective, Setup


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

    def rows(self, dataset: Any, warn: bool = True) -> Rows:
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

    def evaluate(self, predictions: np.ndarray | None, dataset: Any) -> dict[str, Any]:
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


def _number(backend: Any, x: Tensor | float) -> float:
    return x if isinstance(x, float) else float(backend.to_numpy(x))
