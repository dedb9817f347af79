"""MindSpore on a CPU: its own products, with the NumPy kernels around them."""

from typing import Any

from seqport.backends.base import Tensor
from seqport.backends.fused_cpu import Array, Backward, Forward
from seqport.backends.mindspore import MindSporeBackend, ms, operator
from seqport.backends.numpy_cpu import NumpyCpu

_Function = ms.common._grad_function._Function
_executor = ms.common.api._pynative_executor


class _Fused(_Function):  # type: ignore[misc, valid-type]
    @staticmethod
    def forward(context: Any, backend: NumpyCpu, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        output, kept = forward(*map(backend.to_numpy, inputs))
        context.backend, context.kernel = backend, backward
        context.save_for_backward(*map(backend.asarray, kept))
        return backend.asarray(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        backend = context.backend
        gradients = context.kernel(*map(backend.to_numpy, (gradient, *(context.saved_tensors or ()))))
        return None, None, None, *map(backend.asarray, gradients)


class MindSporeCpuBackend(NumpyCpu, MindSporeBackend):
    length_multiple = 8  # MindSpore keeps some 50 kB for every shape that an operator has seen

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        if self.tracks_gradients():
            return _Fused.apply(self, forward, backward, *inputs)
        return self.asarray(forward(*map(self.to_numpy, inputs))[0])

    def tracks_gradients(self) -> bool:
        return bool(_executor.grad_flag() and _executor.enable_grad())

    def multiply(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
        return operator("MatMul" if a.ndim == 2 else "BatchMatMul", transpose_a, transpose_b)(a, b)

    def probabilities(self, scores: Array) -> Array:
        if scores.size < 2**16:  # quicker than the operator's launch
            return super().probabilities(scores)
        return self.to_numpy(operator("Softmax", -1)(self.asarray(scores)))


BACKEND = MindSporeCpuBackend
