"""What seqport asks of a framework.

Tensors are the framework's own, never wrapped or patched; `+ - * / **`, `.shape` and `.ndim` work on them as
usual. Indices, labels and dropout masks stay on the host, as NumPy arrays. A backend supplies the abstract
methods. The others are built from those, or from the tensor methods that torch and Paddle spell alike, and are
overridden where the framework differs or has a better kernel.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from seqport.backends.environment import Hardware
from seqport.backends.ranks import Ranks
from seqport.backends.shapes import RowByRow, ShapePolicy, StaticShapes

Tensor: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]

IGNORED_LABEL = -100


@dataclass(frozen=True)
class Span:
    """Rows of one width that follow each other on a packed token axis, and attend as one dense batch."""

    rows: int
    queries: int
    keys: int
    bias: Tensor | None  # broadcasts to [rows, heads, queries, keys]
    keep: np.ndarray | None  # the dropout mask, of that shape


@dataclass(frozen=True)
class AdamWStep:
    tensors: Sequence[tuple[Tensor, Tensor, Tensor, Tensor]]  # each parameter, its gradient, mean and variance
    number: int  # counted from 1
    learning_rate: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    gradient_scale: float


class Backend(ABC):
    """One framework on one device."""

    name: ClassVar[str]
    index_dtype: ClassVar[str] = "int64"
    portable_kernels = True  # false where seqport's own CPU kernels stand in for the framework's operators
    cpu_shapes = RowByRow()

    def __init__(self, device: str, static_shapes: bool, hardware: Hardware) -> None:
        self.device = device
        self.hardware = hardware
        self.dtypes = ("float32", *hardware.half_dtypes)
        self.compute_dtype = "float32"
        self.shapes = StaticShapes() if static_shapes else self.cpu_shapes if device == "cpu" else ShapePolicy()
        self.ranks = Ranks(self)

    @property
    def static_shapes(self) -> bool:
        return isinstance(self.shapes, StaticShapes)

    @property
    def rank(self) -> int:
        return self.ranks.rank

    @property
    def world_size(self) -> int:
        return self.ranks.size

    def __repr__(self) -> str:
        return f"<{self.name} on {self.device}>"

    # Arrays

    @abstractmethod
    def asarray(self, array: np.ndarray) -> Tensor:
        """The array on the device, with its dtype. It may share the array's memory."""

    @abstractmethod
    def parameter(self, array: np.ndarray) -> Tensor:
        """A float32 copy of the array that `value_and_grad` and `assign` accept."""

    @abstractmethod
    def to_numpy(self, x: Tensor) -> np.ndarray:
        """The values on the host, half precision widened. It may share the tensor's memory."""

    @abstractmethod
    def astype(self, x: Tensor, dtype: str) -> Tensor: ...

    def clone(self, x: Tensor) -> Tensor:
        return x.clone()

    @abstractmethod
    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor: ...

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(list(shape))

    @abstractmethod
    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor: ...

    @abstractmethod
    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        """Consecutive parts of the first axis."""

    @abstractmethod
    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """The slices at a one-dimensional tensor of `index_dtype`."""

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        return self.gather(x, self.asarray(indices.astype(self.index_dtype)), axis)

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        """`cache` with `values` written along axis 2 from `start`, in place if possible. No gradient."""
        if self.static_shapes:
            # A slice's start is part of its operator, which Ascend may compile anew at every step. Indices are data.
            order = _slot_order(self, cache.shape[2], start, values.shape[2])
            return self.gather(self.concat([cache, values], 2), order, 2)
        cache[:, :, start : start + values.shape[2]] = values
        return cache

    # Arithmetic

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        """Matrix multiplication over the last two axes of tensors whose leading axes are equal."""

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        """The total as a scalar, or along one axis, which is kept with length 1."""
        return x.sum() if axis is None else x.sum(axis, keepdim=True)

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def maximum(self, x: Tensor, floor: float) -> Tensor:
        return x.clip(min=floor)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def mean(self, x: Tensor, axis: int) -> Tensor:
        return self.sum(x, axis) / float(x.shape[axis])

    # Layers

    @abstractmethod
    def activation(self, x: Tensor, kind: Activation) -> Tensor: ...

    @abstractmethod
    def softmax(self, x: Tensor) -> Tensor:
        """Over the last axis, in float32."""

    @abstractmethod
    def log_softmax(self, x: Tensor) -> Tensor:
        """Over the last axis, in float32."""

    @abstractmethod
    def topk(self, x: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k largest values in each row of a matrix and their columns, in any order."""

    @abstractmethod
    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Over the rows of a float32 matrix."""

    @abstractmethod
    def random_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Dropout with a mask from the framework's generator."""

    def dropout(self, x: Tensor, rate: float, keep: np.ndarray | None = None) -> Tensor:
        if keep is None:
            return self.random_dropout(x, rate)
        return x * self._like(self.asarray(keep * np.float32(1 / (1 - rate))), x)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """[tokens, in] by [out, in], in the compute dtype."""
        y = self.matmul(self._lowered(x), self._lowered(weight), transpose_b=True)
        return y if bias is None else y + self._lowered(bias)

    def add(self, x: Tensor, change: Tensor) -> Tensor:
        """The float32 sum. The change may broadcast, like a mask, or be in half precision, like a layer's output."""
        return x + self.astype(change, "float32")

    def rms_norm(self, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        """Over the rows of a float32 matrix."""
        return x / self.sqrt(self.mean(x * x, -1) + epsilon) * weight

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        bias: Tensor | None = None,
        rate: float = 0.0,
        keep: np.ndarray | None = None,
    ) -> Tensor:
        """Over [rows, heads, length, head size]. The float32 bias is added to the scaled scores.

        A bias that several heads share and that takes no gradient must be a mask: 0, or very negative.
        """
        # A fused kernel draws its own dropout mask.
        if keep is None and (output := self.fused_attention(query, key, value, scale, bias, rate)) is not None:
            return output
        query = query if scale == 1 else query * scale
        scores = self.astype(self.matmul(query, key, transpose_b=True), "float32")
        weights = self.softmax(scores if bias is None else scores + bias)
        if rate:
            weights = self.dropout(weights, rate, keep)
        return self.matmul(self._like(weights, value), value)

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, rate: float
    ) -> Tensor | None:
        """`attention` in one kernel, or None where the device has none for these arguments."""
        return None

    def packed_attention(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, spans: Sequence[Span], scale: float, rate: float
    ) -> Tensor:
        """Attention over [tokens, heads * head size], each span on its own."""
        queries = self.split(query, [span.rows * span.queries for span in spans])
        keys, values = (self.split(x, [span.rows * span.keys for span in spans]) for x in (key, value))
        outputs = []
        for span, *parts in zip(spans, queries, keys, values, strict=True):
            q, k, v = (self.split_heads(part, span.rows, heads) for part in parts)
            outputs.append(self.merge_heads(self.attention(q, k, v, scale, span.bias, rate, span.keep)))
        return outputs[0] if len(outputs) == 1 else self.concat(outputs)

    def split_heads(self, x: Tensor, rows: int, heads: int) -> Tensor:
        """[rows * length, heads * size] to [rows, heads, length, size]."""
        return self.transpose(self.reshape(x, (rows, -1, heads, x.shape[1] // heads)), (0, 2, 1, 3))

    def merge_heads(self, x: Tensor) -> Tensor:
        return self.reshape(self.transpose(x, (0, 2, 1, 3)), (-1, x.shape[1] * x.shape[3]))

    def cross_entropy(self, logits: Tensor, labels: np.ndarray, smoothing: float = 0.0) -> Tensor:
        """The float32 sum over the rows of [tokens, vocabulary] whose label is not IGNORED_LABEL."""
        tokens, vocabulary = logits.shape
        counted = labels != IGNORED_LABEL
        log_probs = self.log_softmax(logits)
        places = np.arange(tokens) * vocabulary + labels * counted
        scores = self.take(self.reshape(log_probs, (-1,)), places)
        if smoothing:
            scores = scores * (1 - smoothing) + self.reshape(self.mean(log_probs, -1), (-1,)) * smoothing
        return -self.sum(scores * self.asarray(counted.astype(np.float32)))

    def prepare_linear(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        """`linear` for many calls on few rows with fixed weights, as in decoding. No gradient."""
        weight = self._lowered(weight)
        bias = None if bias is None else self._lowered(bias)
        return lambda x: self.linear(x, weight, bias)

    def prepare_attention(self, key: Tensor, value: Tensor) -> list[Tensor]:
        """Keys and values in whichever layout suits many calls with few queries. The rows stay on the first axis."""
        return [key.contiguous(), value.contiguous()]

    def prepared_attention(self, query: Tensor, prepared: Tensors, scale: float, bias: Tensor) -> Tensor:
        """`attention` over what `prepare_attention` returned in the same compute dtype. No gradient."""
        key, value = prepared
        return self.attention(query, key, value, scale, bias)

    # Trainer hooks

    @abstractmethod
    def value_and_grad(self, loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """A scalar and its gradient for each parameter: zeros for one that it does not depend on."""

    @abstractmethod
    def set_trainable(self, parameter: Tensor, trainable: bool) -> None:
        """Whether gradients are tracked for it. A new parameter is trainable."""

    def is_trainable(self, parameter: Tensor) -> bool:
        return bool(parameter.requires_grad)

    @abstractmethod
    def no_grad(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def recompute(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`layer(x)`, run again in the backward pass instead of keeping its activations."""

    @abstractmethod
    def assign(self, parameter: Tensor, value: Tensor) -> None: ...

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Restart the generator behind `random_dropout` from a number below 2**31."""

    def overflowed(self, gradients: Sequence[Tensor]) -> bool:
        """Whether float16 overflowed since the last call, on a chip that saturates instead of giving infinity."""
        return False

    @contextmanager
    def autocast(self, dtype: str) -> Iterator[None]:
        """Run `linear`, and so attention, in this dtype.

        The casts are ours because each framework's autocast keeps a different list of operators.
        """
        outer = self.compute_dtype
        self.compute_dtype = dtype
        try:
            yield
        finally:
            self.compute_dtype = outer

    def global_norm(self, tensors: Sequence[Tensor]) -> float:
        squares = [self.reshape(self.sum(x * x), (1,)) for x in tensors]
        return float(np.sqrt(self.to_numpy(self.concat(squares)).sum(dtype=np.float64)))

    def adamw(self, step: AdamWStep) -> None:
        """Update the parameters and both moments in place. It may overwrite the gradients."""
        for parameter, gradient, mean, variance in step.tensors:
            gradient = gradient * step.gradient_scale
            self.assign(mean, mean * step.beta1 + gradient * (1 - step.beta1))
            self.assign(variance, variance * step.beta2 + gradient * gradient * (1 - step.beta2))
            spread = self.sqrt(variance / (1 - step.beta2**step.number)) + step.epsilon
            change = mean / spread * (step.learning_rate / (1 - step.beta1**step.number))
            self.assign(parameter, parameter * (1 - step.learning_rate * step.weight_decay) - change)

    def _lowered(self, x: Tensor) -> Tensor:
        return self.astype(x, self.compute_dtype)

    def _like(self, x: Tensor, other: Tensor) -> Tensor:
        """`x` in the dtype of `other`. All three frameworks print theirs as `[framework.]name`."""
        return self.astype(x, str(other.dtype).rpartition(".")[2].lower())


@functools.lru_cache(maxsize=1)  # every layer of a step asks for the same, so it goes to the device once
def _slot_order(backend: Backend, slots: int, start: int, count: int) -> Tensor:
    """The indices that turn a cache with `count` values appended into one with them written from `start`."""
    order = np.arange(slots, dtype=backend.index_dtype)
    order[start : start + count] = slots + np.arange(count)
    return backend.asarray(order)
