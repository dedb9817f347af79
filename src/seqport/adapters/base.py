"""What a kind of adapter is, and the kinds by name."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from seqport import seeding
from seqport.backends import Backend, Tensor
from seqport.errors import UsageError
from seqport.models.layers import Context, Linear

Arrays = dict[str, np.ndarray]
Kind = TypeVar("Kind", bound="type[Adapter]")

MOST_RANK = 4096
KINDS: dict[str, "type[Adapter]"] = {}


def register_adapter(name: str) -> Callable[[Kind], Kind]:
    """A class decorator. The name then works in `add_adapter`, in `--adapter` and in saved folders."""

    def register(kind: Kind) -> Kind:
        KINDS[name] = kind
        return kind

    return register


@dataclass(frozen=True)
class AdapterConfig:
    kind: str
    rank: int
    alpha: float
    dropout: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict)  # further settings of peft, under its names

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(f"There is no adapter {self.kind!r}. Choose one of: {', '.join(KINDS)}.")
        if type(self.rank) is not int or self.rank < 1:
            raise UsageError(f"The adapter's rank must be a whole number of at least 1, not {self.rank!r}.")
        if not (isinstance(self.alpha, int | float) and 0 < self.alpha < math.inf):
            raise UsageError(f"The adapter's alpha must be above 0, not {self.alpha!r}.")
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1):
            raise UsageError(f"The adapter's dropout must be at least 0 and below 1, not {self.dropout!r}.")

    def check_rank(self) -> None:
        """Of a new adapter. To LoKr, a huge rank only says that its factors are whole."""
        if self.rank > MOST_RANK and self.kind != "lokr":
            raise UsageError(
                f"The adapter's rank can be {MOST_RANK:,} at most, not {self.rank:,}. Lower `adapter_rank`."
            )

    def for_layer(self, name: str, setting: str) -> Any:
        """The rank or the alpha, unless one of peft's patterns gives this layer its own."""
        patterns = self.options.get(f"{setting}_pattern", {})
        own = (value for pattern, value in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", name))
        return next(own, getattr(self, setting))


class Adapter(ABC):
    """A trainable change to the weight of one linear layer. A kind supplies `initial` and `delta`."""

    peft_type: ClassVar[str | None] = None  # None for a kind that peft does not have
    peft_options: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, backend: Backend, linear: Linear, config: AdapterConfig, seed: int) -> None:
        self.backend = backend
        self.linear = linear
        self.seed = seed
        self.outputs, self.inputs = map(int, linear.weight.shape)
        self.rank: int = config.for_layer(linear.name, "rank")
        self.alpha: float = config.for_layer(linear.name, "alpha")
        self.dropout = config.dropout
        self.options = {**self.peft_options, **config.options}
        self.weights: dict[str, Tensor] = {}

    @abstractmethod
    def initial(self) -> Arrays:
        """The first values of `self.weights`. They should leave the layer's output as it is."""

    @abstractmethod
    def delta(self) -> Tensor:
        """[outputs, inputs], to be added to the layer's weight."""

    def change(self, x: Tensor) -> Tensor:
        """`x` times the delta. Override it where that can be had without building the delta."""
        return self.backend.linear(x, self.delta())

    def __call__(self, x: Tensor, y: Tensor, context: Context) -> Tensor:
        return y + self.change(self.dropped(x, context))

    def merged_weight(self) -> Tensor:
        return self.backend.add(self.delta(), self.linear.weight)

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def dropped(self, x: Tensor, context: Context) -> Tensor:
        return context.drop(x, self.dropout, f"{self.linear.name}.adapter")

    def random(self, part: str, rows: int, columns: int) -> np.ndarray:
        """A new matrix, spread as a fresh linear layer is, and the same on every backend."""
        uniform = seeding.generator(self.seed, self.linear.name, part).random((rows, columns))
        return (2 * uniform - 1) / math.sqrt(columns)

    def exported(self) -> Arrays:
        """The weights as they are saved."""
        return {part: self.backend.to_numpy(tensor) for part, tensor in self.weights.items()}

    def imported(self, saved: Arrays) -> Arrays:
        """The values of `self.weights`, from saved ones."""
        return self.checked(saved, {part: array.shape for part, array in self.initial().items()})

    def checked(self, saved: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
        if (found := {part: array.shape for part, array in saved.items()}) != shapes:
            raise UsageError(
                f"The adapter has {found} for {self.linear.name}, but its settings and its base model call for "
                f"{shapes}. Check that adapter_config.json belongs to these weights and names the right base model."
            )
        return {part: saved[part] for part in shapes}
