"""CPU kernels with their gradients written out, once for all three frameworks.

Built from small operators, these layers keep every intermediate and pass over memory many times. Here each
works in place on plain arrays (NumPy's, or detached torch tensors, which read alike) and keeps only what its
gradient needs. They take float32; half precision falls back to the portable operators.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from seqport.backends.base import Backend, Span, Tensor

Array: TypeAlias = Any
# Returns its output, and the arrays to keep for the backward pass.
Forward: TypeAlias = Callable[..., tuple[Array, Sequence[Array]]]
# Takes the output's gradient and the kept arrays, and returns a gradient for each input.
Backward: TypeAlias = Callable[..., Sequence[Array]]

_TOPK_GROUPS = 256


class CpuKernels(Backend):
    """To be listed before a framework's class. No kernel calls `super()`: each names what it falls back to."""

    portable_kernels = False

    def __init_subclass__(cls) -> None:
        if not issubclass(cls.__bases__[0], CpuKernels):
            raise TypeError(f"{cls.__name__} must list its kernels first, or the framework's operators hide them.")

    @abstractmethod
    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        """Run a kernel as one node of the framework's graph."""

    @abstractmethod
    def array_of(self, host: np.ndarray) -> Array:
        """A NumPy array as the kind that kernels work on, sharing its memory."""

    @abstractmethod
    def matmul_arrays(self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array: ...

    @abstractmethod
    def probabilities(self, scores: Array) -> Array:
        """Softmax over the last axis. It may overwrite the scores."""

    def dropout(self, x: Tensor, rate: float, keep: np.ndarray | None = None) -> Tensor:
        if keep is None or self.compute_dtype != "float32":
            return Backend.dropout(self, x, rate, keep)

        def masked(x: Array, mask: Array) -> Array:
            kept = x * mask
            kept *= 1 / (1 - rate)
            return kept

        masks = [self.mask_of(keep)]  # handed over and not closed over, so that recomputation can free it

        def forward(x: Array) -> tuple[Array, Sequence[Array]]:
            mask = masks.pop()
            return masked(x, mask), [mask]

        return self.fuse(forward, lambda gradient, mask: [masked(gradient, mask)], x)

    def rms_norm(self, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        def forward(x: Array, weight: Array) -> tuple[Array, Sequence[Array]]:
            scale = (self.row_dot(x, x) / x.shape[1] + epsilon) ** -0.5
            y = x * scale
            y *= weight
            return y, [x, weight, scale]

        def backward(gradient: Array, x: Array, weight: Array, scale: Array) -> Sequence[Array]:
            return self.normalised_gradients(gradient, x * scale, weight, scale)

        return self.fuse(forward, backward, x, weight)

    def rotate(self, x: Tensor, angles: Tensor) -> Tensor:
        if self.compute_dtype != "float32":
            return Backend.rotate(self, x, angles)
        tokens, size = angles.shape
        turns = self.array_of(self.to_numpy(angles)).reshape(tokens, 1, 2, size // 2)

        def turned(x: Array, sin: Array) -> Array:
            halves = x.reshape(tokens, -1, 2, size // 2)
            y = halves * turns[:, :, :1]
            y[:, :, 0] -= halves[:, :, 1] * sin
            y[:, :, 1] += halves[:, :, 0] * sin
            return y.reshape(tokens, -1)

        return self.fuse(lambda x: (turned(x, turns[:, :, 1]), []), lambda back: [turned(back, -turns[:, :, 1])], x)

    def normalised_gradients(self, gradient: Array, unit: Array, weight: Array, scale: Array) -> list[Array]:
        """For x and the weight, where `unit = x * scale` has a mean square of 1. Overwrites `unit`."""
        for_weight = (gradient * unit).sum(0)
        for_x = gradient * weight
        unit *= self.row_dot(for_x, unit) / unit.shape[1]
        for_x -= unit
        for_x *= scale
        return [for_x, for_weight]

    def row_dot(self, a: Array, b: Array) -> Array:
        return (a * b).sum(-1)[..., None]

    def packed_attention(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, spans: Sequence[Span], scale: float, rate: float
    ) -> Tensor:
        if self.compute_dtype != "float32" or (rate and spans[0].keep is None):
            return Backend.packed_attention(self, query, key, value, heads, spans, scale, rate)
        kernel = _PackedAttention(self, heads, spans, scale, rate)
        biases = [span.bias for span in spans if span.bias is not None]
        return self.fuse(kernel.forward, kernel.backward, query, key, value, *biases)

    def topk(self, x: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k largest lie in the k groups of columns with the largest maxima, so the rest are never sorted."""
        values = self.to_numpy(x)
        rows, width = values.shape
        depth = width // _TOPK_GROUPS
        if k == 1:
            columns = values.argmax(1)[:, None]
        elif k * 2 > _TOPK_GROUPS or depth < 2:
            columns = _largest(values, k)
        else:
            whole = depth * _TOPK_GROUPS
            groups = _largest(values[:, :whole].reshape(rows, depth, _TOPK_GROUPS).max(1), k)
            members = (groups[:, :, None] + np.arange(0, whole, _TOPK_GROUPS)).reshape(rows, -1)
            members = np.hstack([members, np.tile(np.arange(whole, width), (rows, 1))])
            columns = np.take_along_axis(members, _largest(np.take_along_axis(values, members, 1), k), 1)
        return np.take_along_axis(values, columns, 1), columns

    def mask_of(self, keep: np.ndarray) -> Array:
        return self.array_of(keep.view(np.uint8))  # torch multiplies by bytes twice as fast as by booleans


def _largest(values: np.ndarray, k: int) -> np.ndarray:
    return np.argpartition(values, -k)[:, -k:]


class _PackedAttention:
    """One span at a time, so that its scores stay in the cache. Only the probabilities and masks are kept."""

    def __init__(self, backend: CpuKernels, heads: int, spans: Sequence[Span], scale: float, rate: float) -> None:
        self._backend = backend
        self._heads = heads
        self._scale = scale
        self._kept_share = 1 - rate
        self._sizes = [(span.rows, span.queries, span.keys) for span in spans]
        self._bias_shapes = [None if span.bias is None else tuple(span.bias.shape) for span in spans]
        self._masks = [backend.mask_of(span.keep) for span in spans if rate and span.keep is not None]

    def forward(self, query: Array, key: Array, value: Array, *biases: Array) -> tuple[Array, Sequence[Array]]:
        matmul = self._backend.matmul_arrays
        masks = self._masks
        self._masks = []  # handed over, so that recomputation can free them
        remaining_biases = iter(biases)
        output = self._empty_like(query)
        all_weights = []
        for span, (q, out, k, v) in enumerate(self._by_span([query, output], [key, value])):
            scores = matmul(q if self._scale == 1 else q * self._scale, k, transpose_b=True)
            if self._bias_shapes[span] is not None:
                scores += next(remaining_biases)
            weights = self._backend.probabilities(scores)
            out[...] = matmul(weights * masks[span] if masks else weights, v)
            all_weights.append(weights)
        if masks:
            output /= self._kept_share
        return output, [query, key, value, *all_weights, *masks]

    def backward(self, gradient: Array, query: Array, key: Array, value: Array, *kept: Array) -> Sequence[Array]:
        matmul = self._backend.matmul_arrays
        all_weights, masks = kept[: len(self._sizes)], kept[len(self._sizes) :]
        gradient = gradient / self._kept_share if masks else gradient
        for_query, for_key, for_value = map(self._empty_like, (query, key, value))
        for_biases = []
        parts = self._by_span([gradient, query, for_query], [key, value, for_key, for_value])
        for span, (g, q, for_q, k, v, for_k, for_v) in enumerate(parts):
            weights = all_weights[span]
            used = weights * masks[span] if masks else weights
            for_v[...] = matmul(used, g, transpose_a=True)
            for_scores = matmul(g, v, transpose_b=True)
            for_scores *= used
            for_scores -= weights * for_scores.sum(-1)[..., None]
            for_q[...] = matmul(for_scores, k)
            for_k[...] = matmul(for_scores, q, transpose_a=True)
            if (shape := self._bias_shapes[span]) is not None:
                broadcast = tuple(axis for axis in range(4) if shape[axis] != for_scores.shape[axis])
                for_biases.append(for_scores.sum(broadcast).reshape(shape) if broadcast else for_scores)
        if self._scale != 1:
            for_query *= self._scale
            for_key *= self._scale
        return [for_query, for_key, for_value, *for_biases]

    def _by_span(self, by_query: Sequence[Array], by_key: Sequence[Array]) -> Iterator[list[Array]]:
        """Each span's part of these [tokens, width] arrays, as [rows, heads, length, head size] views."""
        first_query = first_key = 0
        for rows, queries, keys in self._sizes:
            parts = [x[first_query : first_query + rows * queries] for x in by_query]
            parts += [x[first_key : first_key + rows * keys] for x in by_key]
            yield [x.reshape(rows, len(x) // rows, self._heads, -1).swapaxes(1, 2) for x in parts]
            first_query += rows * queries
            first_key += rows * keys

    def _empty_like(self, x: Array) -> Array:
        return self._backend.array_of(np.empty(tuple(x.shape), np.float32))
