"""Paddle on a CPU: its own matrix multiplications, with the NumPy kernels around them."""

import math
from typing import Any

import numpy as np

from seqport.backends.base import Activation, AdamWStep, Tensor
from seqport.backends.cpu.kernels import Backward, Forward
from seqport.backends.cpu.numpy_kernels import CACHED_VALUES, Memory, NumpyKernels, shareable
from seqport.backends.paddle import PaddleBackend, paddle


class _Fused(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, backend: NumpyKernels, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        output, kept = forward(*map(backend.to_numpy, inputs))
        context.backend = backend
        context.kernel = backward
        context.keeps = bool(kept)
        context.wanted = [not x.stop_gradient for x in inputs]
        context.save_for_backward(*map(backend.asarray, kept))
        return backend.asarray(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        backend = context.backend
        kept = context.saved_tensor() if context.keeps else ()
        gradients = context.kernel(*map(backend.to_numpy, (gradient, *kept)))
        # Paddle refuses a gradient for an input that needs none.
        return tuple(
            backend.asarray(x) if wanted else None for x, wanted in zip(gradients, context.wanted, strict=True)
        )


class PaddleCpuBackend(NumpyKernels, PaddleBackend):
    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        self._blank = paddle.zeros([1])
        self.to_numpy(self.asarray(np.ones(1, np.float32)))  # makes each private call once

    def asarray(self, array: np.ndarray) -> Tensor:
        tensor = self._blank.clone()  # Tensor's constructor is slower, and leaks some 70 bytes a call
        tensor.get_tensor().set(shareable(array), self.place, zero_copy=True)
        return tensor

    def to_numpy(self, x: Tensor) -> np.ndarray:
        # Tensor.numpy copies, and under NumPy 1 a DLPack view is read-only.
        if x.dtype != paddle.float32 or not x.is_contiguous() or 0 in x.shape:
            return super().to_numpy(x)
        # The detached tensor holds the memory even if the graph clears `x`.
        return np.asarray(Memory(x.detach(), x.data_ptr()))

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        return self.relu(x) if kind == "relu" else super().activation(x, kind)

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        if self.tracks_gradients() and not all(x.stop_gradient for x in inputs):
            return _Fused.apply(self, forward, backward, *inputs)
        return self.asarray(forward(*map(self.to_numpy, inputs))[0])

    def tracks_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def matmul_to_array(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> np.ndarray:
        return self.to_numpy(paddle.matmul(a, b, transpose_a, transpose_b))

    def adamw(self, step: AdamWStep) -> None:
        """In NumPy, on the tensors' own memory: Paddle's kernel takes five times as long as torch's."""
        correction = math.sqrt(1 - step.beta2**step.number)
        rate = step.learning_rate * correction / (1 - step.beta1**step.number)
        scratch = np.empty(CACHED_VALUES, np.float32)
        for tensors in step.tensors:
            arrays = [self.to_numpy(x).reshape(-1) for x in tensors]
            for start in range(0, arrays[0].size, CACHED_VALUES):
                parameter, gradient, mean, variance = (x[start : start + CACHED_VALUES] for x in arrays)
                x = scratch[: parameter.size]
                mean *= step.beta1
                mean += np.multiply(gradient, step.gradient_scale * (1 - step.beta1), out=x)
                np.multiply(gradient, step.gradient_scale * math.sqrt(1 - step.beta2), out=x)
                variance *= step.beta2
                variance += np.square(x, out=x)
                np.add(np.sqrt(variance, out=x), step.epsilon * correction, out=x)
                if step.weight_decay:
                    parameter *= 1 - step.learning_rate * step.weight_decay
                parameter -= np.multiply(np.divide(mean, x, out=x), rate, out=x)


BACKEND = PaddleCpuBackend
