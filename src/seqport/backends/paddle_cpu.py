"""Paddle on a CPU: its own products, with the NumPy kernels around them."""

from typing import Any

import numpy as np

from seqport.backends.base import Tensor
from seqport.backends.fused_cpu import Backward, Forward
from seqport.backends.numpy_cpu import NumpyCpu
from seqport.backends.paddle import PaddleBackend, paddle


class _Fused(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, backend: NumpyCpu, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        output, kept = forward(*map(backend.to_numpy, inputs))
        context.backend, context.kernel, context.keeps = backend, backward, bool(kept)
        context.wanted = [not x.stop_gradient for x in inputs]
        context.save_for_backward(*map(backend.asarray, kept))
        return backend.asarray(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        backend, kept = context.backend, context.saved_tensor() if context.keeps else ()
        gradients = context.kernel(*map(backend.to_numpy, (gradient, *kept)))
        # Paddle refuses a gradient for an input that needs none.
        return tuple(
            backend.asarray(x) if wanted else None for x, wanted in zip(gradients, context.wanted, strict=True)
        )


class PaddleCpuBackend(NumpyCpu, PaddleBackend):
    def asarray(self, array: np.ndarray) -> Tensor:
        return paddle.Tensor(np.require(array, requirements=["C", "W"]), place=self.place, zero_copy=True)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        # Tensor.numpy copies, and under NumPy 1 a DLPack view is read-only.
        if x.dtype != paddle.float32 or not x.is_contiguous() or 0 in x.shape:
            return super().to_numpy(x)
        return np.asarray(_Memory(x))

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        if self.tracks_gradients() and not all(x.stop_gradient for x in inputs):
            return _Fused.apply(self, forward, backward, *inputs)
        return self.asarray(forward(*map(self.to_numpy, inputs))[0])

    def tracks_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def multiply(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
        return paddle.matmul(a, b, transpose_a, transpose_b)


class _Memory:
    """A float32 tensor's own memory, in the form that NumPy can view."""

    def __init__(self, x: Tensor) -> None:
        self._owner = x.detach()  # holds the memory even if the graph clears `x`
        self.__array_interface__ = {
            "shape": tuple(x.shape),
            "typestr": "=f4",
            "data": (x.data_ptr(), False),
            "version": 3,
        }


BACKEND = PaddleCpuBackend
