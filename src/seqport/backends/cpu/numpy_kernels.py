"""More fused kernels, for MindSpore and Paddle, whose CPU operators that broadcast are slower than NumPy's.

Tensors and arrays share their memory. Matrix multiplications stay with the framework: NumPy's would start a second
pool of threads, and the two would starve each other.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from seqport.backends.base import IGNORED_LABEL, Activation, Backend, Tensor
from seqport.backends.cpu.kernels import Array, CpuKernels

# Abramowitz and Stegun, formula 26.2.17: the normal distribution's tail, to within 7.5e-8.
_TAIL_SCALE = 0.2316419
_TAIL_POLYNOMIAL = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR

ValueAndSlope = tuple[np.ndarray, Callable[[], np.ndarray]]
Result = tuple[np.ndarray, Sequence[np.ndarray]]


def activated(x: np.ndarray, kind: Activation, with_slope: bool) -> Result:
    """The values, and the slope at each if it is asked for: all that the gradient needs."""
    flat = x.reshape(-1)
    values = np.empty_like(flat)
    slopes = [np.empty_like(values)] if with_slope else []
    for start in range(0, x.size, CACHED_VALUES):
        part = slice(start, start + CACHED_VALUES)
        values[part], slope = _ACTIVATIONS[kind](flat[part])
        if with_slope:
            slopes[0][part] = slope()
    return values.reshape(x.shape), [slope.reshape(x.shape) for slope in slopes]


def _gelu(x: np.ndarray) -> ValueAndSlope:
    size = np.abs(x)
    density = np.exp(x * x * -0.5)
    density *= 1 / math.sqrt(2 * math.pi)
    t = 1 / (1 + _TAIL_SCALE * size)
    tail = _TAIL_POLYNOMIAL[0] * t
    for coefficient in _TAIL_POLYNOMIAL[1:]:
        tail += coefficient
        tail *= t
    tail *= density
    return np.maximum(x, 0) - size * tail, lambda: 0.5 + np.copysign(0.5 - tail + size * density, x)


def _gelu_tanh(x: np.ndarray) -> ValueAndSlope:
    square = x * x
    gate = np.tanh(x * (_LINEAR + _CUBIC * square))
    gate += 1
    gate *= 0.5
    y = x * gate
    return y, lambda: gate + y * (1 - gate) * (2 * _LINEAR + 6 * _CUBIC * square)


def _silu(x: np.ndarray) -> ValueAndSlope:
    gate = np.tanh(x * 0.5)  # Unlike the exponential, this form of the sigmoid cannot overflow.
    gate += 1
    gate *= 0.5
    y = x * gate
    return y, lambda: gate + y * (1 - gate)


_ACTIVATIONS = {"gelu": _gelu, "gelu_tanh": _gelu_tanh, "silu": _silu}
CACHED_VALUES = 2**15  # a slice this long stays in the cache through a chain of operations


class Memory:
    """A contiguous float32 tensor's own memory, in the form that NumPy can view."""

    def __init__(self, x: Tensor, address: int) -> None:
        self._owner = x
        self.__array_interface__ = {"shape": tuple(x.shape), "typestr": "=f4", "data": (address, False), "version": 3}


class NumpyKernels(CpuKernels):
    @abstractmethod
    def matmul_to_array(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> np.ndarray:
        """The framework's matrix multiplication, with no gradient."""

    @abstractmethod
    def tracks_gradients(self) -> bool: ...

    def array_of(self, host: np.ndarray) -> Array:
        return host

    def matmul_arrays(self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
        return self.matmul_to_array(self.asarray(a), self.asarray(b), transpose_a, transpose_b)

    def probabilities(self, scores: Array) -> Array:
        scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        scores *= 1 / scores.sum(-1, keepdims=True)
        return scores

    def row_dot(self, a: Array, b: Array) -> Array:
        return np.einsum("...i,...i->...", a, b)[..., None]

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        y = Backend.linear(self, x, weight)
        if bias is None:
            return y
        return self.fuse(lambda y, bias: (y + bias, []), lambda g: [g, g.sum(0)], y, bias)

    def prepare_linear(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        offset = None if bias is None else self.to_numpy(bias)

        def linear(x: Tensor) -> Tensor:
            # With the weight on the left, the library streams it once instead of repacking it for a few rows.
            y = _transposed(self.matmul_to_array(weight, x, False, True))
            return self.asarray(y if offset is None else np.add(y, offset, out=y))

        return linear

    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return self.asarray(np.zeros(shape, self.to_numpy(like).dtype))

    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        cuts = np.cumsum([x.shape[axis] for x in tensors[:-1]], dtype=int)
        return self.fuse(lambda *parts: (np.concatenate(parts, axis), []), lambda g: np.split(g, cuts, axis), *tensors)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.fuse(lambda x: (x.transpose(axes).copy(), []), lambda g: [g.transpose(np.argsort(axes))], x)

    def split_heads(self, x: Tensor, rows: int, heads: int) -> Tensor:
        width = x.shape[1]
        return self.fuse(lambda x: (_split(x, rows, heads), []), lambda g: [g.swapaxes(1, 2).reshape(-1, width)], x)

    def merge_heads(self, x: Tensor) -> Tensor:
        rows, heads, _, size = x.shape
        return self.fuse(
            lambda x: (x.swapaxes(1, 2).reshape(-1, heads * size), []), lambda g: [_split(g, rows, heads)], x
        )

    def relu(self, x: Tensor) -> Tensor:
        def forward(x: np.ndarray) -> Result:
            y = np.maximum(x, 0)
            return y, [y]

        return self.fuse(forward, lambda gradient, y: [gradient * (y > 0)], x)

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        shape = tuple(x.shape)

        def backward(gradient: np.ndarray) -> Sequence[np.ndarray]:
            if axis == 1 and len(shape) == 2:  # a few long rows, as in T5's position bias
                return [np.stack([np.bincount(indices, row, shape[1]) for row in gradient]).astype(np.float32)]
            total = np.zeros(shape, np.float32)
            order = np.argsort(indices, kind="stable")
            distinct, firsts = np.unique(indices[order], return_index=True)
            total.swapaxes(0, axis)[distinct] = np.add.reduceat(gradient.swapaxes(0, axis)[order], firsts)
            return [total]

        return self.fuse(lambda x: (x.take(indices, axis), []), backward, x)

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        slots = self.to_numpy(cache)  # on MindSpore 2.7, a copy of an operator's output
        slots[:, :, start : start + values.shape[2]] = self.to_numpy(values)
        return self.asarray(slots)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Result:
            unit = x - x.mean(-1, keepdims=True)
            scale = (self.row_dot(unit, unit) / x.shape[1] + epsilon) ** -0.5
            unit *= scale
            y = unit * weight
            y += bias
            return y, [unit, weight, scale]

        def backward(gradient: np.ndarray, unit: np.ndarray, *kept: np.ndarray) -> Sequence[np.ndarray]:
            for_x, for_weight = self.normalised_gradients(gradient, unit.copy(), *kept)
            for_x -= for_x.mean(-1, keepdims=True)
            return [for_x, for_weight, gradient.sum(0)]

        return self.fuse(forward, backward, x, weight, bias)

    def softmax(self, x: Tensor) -> Tensor:
        def forward(x: np.ndarray) -> Result:
            y = self.probabilities(x.copy())
            return y, [y]

        return self.fuse(forward, lambda g, y: [(g - self.row_dot(g, y)) * y], x)

    def log_softmax(self, x: Tensor) -> Tensor:
        def forward(x: np.ndarray) -> Result:
            y = x - x.max(-1, keepdims=True)
            for row in y.reshape(-1, y.shape[-1]):
                row -= np.log(np.exp(row).sum())
            return y, [y]

        return self.fuse(forward, lambda g, y: [g - np.exp(y) * g.sum(-1, keepdims=True)], x)

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, rate: float, is_causal: bool
    ) -> Tensor | None:
        if rate or self.tracks_gradients():
            return None
        scores = self.matmul_to_array(query, key, False, True)
        if scale != 1:
            scores *= scale
        if bias is not None:
            scores += self.to_numpy(bias)
        return self.asarray(self.matmul_to_array(self.asarray(self.probabilities(scores)), value, False, False))

    def cross_entropy(self, logits: Tensor, labels: np.ndarray, smoothing: float = 0.0) -> Tensor:
        def forward(logits: np.ndarray) -> Result:
            """The gradient is found on the way, a row at a time, and is the only array kept."""
            total = 0.0
            slopes = np.zeros_like(logits)
            for row in np.flatnonzero(labels != IGNORED_LABEL):
                slope = np.subtract(logits[row], logits[row].max(), out=slopes[row])
                total -= (1 - smoothing) * float(slope[labels[row]]) + (smoothing and smoothing * float(slope.mean()))
                mass = float(np.exp(slope, out=slope).sum())
                total += math.log(mass)
                slope /= mass
                if smoothing:
                    slope -= smoothing / len(slope)
                slope[labels[row]] -= 1 - smoothing
            return np.array(total, np.float32), [slopes]

        return self.fuse(forward, lambda gradient, slopes: [slopes if gradient == 1 else slopes * gradient], logits)

    def global_norm(self, tensors: Sequence[Tensor]) -> float:
        arrays = (np.atleast_1d(self.to_numpy(x)) for x in tensors)
        return math.sqrt(sum(self.row_dot(x, x).sum(dtype=np.float64) for x in arrays))


def shareable(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, copied only if need be. np.require would take longer than a small kernel."""
    return array if isinstance(array, np.ndarray) and array.flags.carray else np.array(array, order="C")


def _transposed(x: np.ndarray, band: int = 256) -> np.ndarray:
    """A band at a time, which stays in the cache while its columns are read."""
    result = np.empty(x.shape[::-1], x.dtype)
    for first in range(0, len(x), band):
        result[:, first : first + band] = x[first : first + band].T
    return result


def _split(x: np.ndarray, rows: int, heads: int) -> np.ndarray:
    return x.reshape(rows, -1, heads, x.shape[1] // heads).swapaxes(1, 2).copy()
