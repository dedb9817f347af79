"""What a kind of adapter is, and the built-in kinds, with peft's arithmetic and its names for the weights."""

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
        """Limit a new adapter's rank. LoKr has no limit, since there a huge rank only keeps its factors whole."""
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


DOWN = "lora_A.weight"
UP = "lora_B.weight"
MAGNITUDE = "lora_magnitude_vector"


@register_adapter("lora")
class Lora(Adapter):
    """The product of two thin matrices."""

    peft_type = "LORA"

    def initial(self) -> Arrays:
        return {DOWN: self.random(DOWN, self.rank, self.inputs), UP: np.zeros((self.outputs, self.rank))}

    def delta(self) -> Tensor:
        return self.backend.matmul(self.weights[UP] * self.scale, self.weights[DOWN])

    def change(self, x: Tensor) -> Tensor:
        return self._through(x, self.weights)

    @property
    def scale(self) -> float:
        return self.alpha / (math.sqrt(self.rank) if self.options.get("use_rslora") else self.rank)

    def _through(self, x: Tensor, pair: Mapping[str, Tensor]) -> Tensor:
        return self.backend.linear(self.backend.linear(x, pair[DOWN]) * self.scale, pair[UP])


@register_adapter("rslora")
class RsLora(Lora):
    """LoRA scaled by the root of the rank, so that high ranks still learn."""

    peft_options: ClassVar[Mapping[str, Any]] = {"use_rslora": True}


@register_adapter("dora")
class Dora(Lora):
    """LoRA turns each row of the weight, and the row's length is learned apart."""

    peft_options: ClassVar[Mapping[str, Any]] = {"use_dora": True}

    def initial(self) -> Arrays:
        weight = self.backend.to_numpy(self.linear.weight).astype(np.float64)
        return super().initial() | {MAGNITUDE: np.linalg.norm(weight, axis=1)}

    def __call__(self, x: Tensor, y: Tensor, context: Context) -> Tensor:
        backend = self.backend
        bias = self.linear.bias
        dropped = self.dropped(x, context)
        plain = backend.linear(dropped, self.linear.weight) if dropped is not x else y if bias is None else y - bias
        gain = self._gain(self._direction())
        return backend.astype(y + (gain - 1.0) * plain + gain * self.change(dropped), backend.compute_dtype)

    def merged_weight(self) -> Tensor:
        direction = self._direction()
        return direction * self.backend.reshape(self._gain(direction), (-1, 1))

    def _direction(self) -> Tensor:
        """Only its norm is used in training, and the method holds that constant in the backward pass."""
        up, down = (self.backend.stop_gradient(self.weights[part]) for part in (UP, DOWN))
        return self.backend.add(self.backend.matmul(up * self.scale, down), self.linear.weight)

    def _gain(self, direction: Tensor) -> Tensor:
        norms = self.backend.sqrt(self.backend.maximum(self.backend.sum(direction * direction, 1), 1e-30))
        return self.weights[MAGNITUDE] / self.backend.reshape(norms, (-1,))


@register_adapter("pissa")
class Pissa(Lora):
    """LoRA that starts as the weight's leading singular vectors.

    The method takes that start out of the weight. Here it is taken out of the output instead, so the base model
    stays as it is, and the pair and its start are saved together as a plain LoRA of twice the rank.
    """

    def initial(self) -> Arrays:
        if self.rank > (most := min(self.outputs, self.inputs)):
            raise UsageError(f"{self.linear.name} has only {most} singular vectors for PiSSA. Lower the rank to that.")
        weight = self.backend.to_numpy(self.linear.weight).astype(np.float64)
        left, values, right = np.linalg.svd(weight, full_matrices=False)
        left, values, right = left[:, : self.rank], values[: self.rank], right[: self.rank]
        signs = np.sign(left[np.abs(left).argmax(0), np.arange(self.rank)])  # LAPACK builds choose them differently
        roots = signs * np.sqrt(values / self.scale)
        return self._starting_from({DOWN: roots[:, None] * right, UP: left * roots})

    def __call__(self, x: Tensor, y: Tensor, context: Context) -> Tensor:
        return y + (self.change(self.dropped(x, context)) - self._through(x, self._start))

    def delta(self) -> Tensor:
        return super().delta() - self.backend.matmul(self._start[UP] * self.scale, self._start[DOWN])

    def exported(self) -> Arrays:
        now = super().exported()
        start = {part: self.backend.to_numpy(x) for part, x in self._start.items()}
        return {DOWN: np.vstack([now[DOWN], start[DOWN]]), UP: np.hstack([now[UP], -start[UP]])}

    def imported(self, saved: Arrays) -> Arrays:
        rank = self.rank
        if np.shape(saved.get(DOWN, ())) == (rank, self.inputs):  # peft's own form, which leaves the start out
            return super().imported(saved)
        self.checked(saved, {DOWN: (2 * rank, self.inputs), UP: (self.outputs, 2 * rank)})
        self._starting_from({DOWN: saved[DOWN][rank:], UP: -saved[UP][:, rank:]})
        return {DOWN: saved[DOWN][:rank], UP: saved[UP][:, :rank]}

    def _starting_from(self, pair: Arrays) -> Arrays:
        self._start = {part: self.backend.asarray(np.array(x, np.float32, order="C")) for part, x in pair.items()}
        return pair


@register_adapter("lokr")
class LoKr(Adapter):
    """The Kronecker product of two small matrices, each of which may be the product of two thinner ones."""

    peft_type = "LOKR"

    def initial(self) -> Arrays:
        first, second = zip(self._divide(self.outputs), self._divide(self.inputs), strict=True)
        weights: Arrays = {}
        for name, (rows, columns) in {"lokr_w1": first, "lokr_w2": second}.items():
            may_divide = name == "lokr_w2" or self.options.get("decompose_both")
            if may_divide and 2 * self.rank < max(rows, columns):
                shapes = {f"{name}_a": (rows, self.rank), f"{name}_b": (self.rank, columns)}
            else:
                shapes = {name: (rows, columns)}
            weights |= {part: self.random(part, *shape) for part, shape in shapes.items()}
        next(iter(weights.values())).fill(0)
        return weights

    def delta(self) -> Tensor:
        reshape = self.backend.reshape
        (first, second) = self._factors()
        blocks = reshape(first, (-1, 1, first.shape[1], 1)) * reshape(second, (1, -1, 1, second.shape[1]))
        return reshape(blocks, (self.outputs, self.inputs))

    def change(self, x: Tensor) -> Tensor:
        # Each token is a small matrix, and each factor acts on one of its axes.
        backend = self.backend
        tokens = x.shape[0]
        for factor in reversed(self._factors()):
            x = backend.linear(backend.reshape(x, (-1, factor.shape[1])), factor)
            x = backend.transpose(backend.reshape(x, (tokens, -1, factor.shape[0])), (0, 2, 1))
        return backend.reshape(x, (tokens, self.outputs))

    def _factors(self) -> tuple[Tensor, Tensor]:
        weights = self.weights
        first, second = (
            weights[name] if name in weights else self.backend.matmul(weights[f"{name}_a"], weights[f"{name}_b"])
            for name in ("lokr_w1", "lokr_w2")
        )
        return first * self.scale, second

    def _divide(self, size: int) -> tuple[int, int]:
        """Two factors of a size: the one asked for if it divides it, else the most even pair that stays below it."""
        wanted = self.options.get("decompose_factor", -1)
        limit = math.isqrt(size) if wanted < 1 else min(wanted, math.isqrt(size))
        divisors = (n for n in (wanted, *range(limit, 0, -1)) if n > 0 and size % n == 0)
        return (factor := next(divisors)), size // factor


@register_adapter("loha")
class LoHa(Adapter):
    """The elementwise product of two low-rank matrices."""

    peft_type = "LOHA"

    def initial(self) -> Arrays:
        up = (self.outputs, self.rank)
        down = (self.rank, self.inputs)
        shapes = {"hada_w1_a": up, "hada_w1_b": down, "hada_w2_a": up}
        return {part: self.random(part, *shape) for part, shape in shapes.items()} | {"hada_w2_b": np.zeros(down)}

    def delta(self) -> Tensor:
        matmul = self.backend.matmul
        weights = self.weights
        first = matmul(weights["hada_w1_a"] * self.scale, weights["hada_w1_b"])
        return first * matmul(weights["hada_w2_a"], weights["hada_w2_b"])
