"""MindSpore on a CPU: its own matrix multiplications, with the NumPy kernels around them."""

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqport.backends.base import Activation, Tensor
from seqport.backends.cpu.kernels import Array, Backward, Forward
from seqport.backends.cpu.numpy_kernels import Memory, NumpyKernels, activated, shareable
from seqport.backends.environment import environment_default
from seqport.backends.mindspore import MindSporeBackend, ms, operator

_Function = ms.common._grad_function._Function
_executor = ms.common.api._pynative_executor
_is_grad_enabled = _executor.enable_grad
_is_taking_gradients = _executor.grad_flag
# NumPy starts no thread for so few multiplications. MindSpore would wait for its whole pool, and on a busy machine
# that costs a turn of the scheduler each time.
_SMALL_PRODUCT = 2**18
_POOL_THREADS = (b"ActorThread", b"KernelThread")


class _Fused(_Function):  # type: ignore[misc, valid-type]
    @staticmethod
    def forward(context: Any, backend: NumpyKernels, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        output, kept = forward(*map(backend.to_numpy, inputs))
        context.backend = backend
        context.kernel = backward
        context.save_for_backward(*map(backend.asarray, kept))
        return backend.asarray(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        backend = context.backend
        gradients = context.kernel(*map(backend.to_numpy, (gradient, *(context.saved_tensors or ()))))
        return None, None, None, *map(backend.asarray, gradients)


class _Matmul(_Function):  # type: ignore[misc, valid-type]
    """Matrix multiplication whose gradient goes through `_launch` too. MindSpore's own gradient leaks memory."""

    @staticmethod
    def forward(context: Any, backend: NumpyKernels, a: Tensor, b: Tensor, transpose_b: bool) -> Tensor:
        context.backend = backend
        context.transposed = transpose_b
        _, for_a, for_b, _ = context.needs_input_grad
        context.save_for_backward(a if for_b else None, b if for_a else None)
        return backend.asarray(backend.matmul_to_array(a, b, False, transpose_b))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        backend = context.backend
        transposed = context.transposed
        a, b = context.saved_tensors
        left, right = (gradient, a) if transposed else (a, gradient)
        for_a = None if b is None else backend.asarray(backend.matmul_to_array(gradient, b, False, not transposed))
        for_b = None if a is None else backend.asarray(backend.matmul_to_array(left, right, True, False))
        return None, for_a, for_b, None


def _launch(name: str, *inputs: Any) -> np.ndarray:
    """The result of an operator that takes flags or axes, with no gradient.

    Called as usual, MindSpore 2.10 never frees the copy that it makes of each such argument, and these crumbs
    fragment its memory pool. The older way to launch frees them, but keeps a kernel for every shape unless it is told
    that shapes vary.
    """
    _executor.set_cell_use_dynamic_shape_process(True)
    try:
        result = ms.ops.Primitive.__call__(operator(name), *inputs)
    finally:
        _executor.set_cell_use_dynamic_shape_process(False)
    if result.dtype != ms.float32:
        return np.asarray(result.asnumpy())
    return np.asarray(Memory(result, result._data_ptr()))  # mindnlp's data_ptr refuses tensors that it did not make


def _spread_kernel_threads() -> None:
    """Where MindSpore has a thread for every core, give each its own.

    The caller spins while they work, and Linux would otherwise leave it a core and crowd them onto the rest.
    """
    with contextlib.suppress(OSError):  # not Linux, or not allowed
        tasks = Path("/proc/self/task").iterdir()
        workers = [int(task.name) for task in tasks if (task / "comm").read_bytes().startswith(_POOL_THREADS)]
        if len(workers) == len(cores := os.sched_getaffinity(0)):
            for worker, core in zip(workers, cores, strict=True):
                os.sched_setaffinity(worker, {core})


class MindSporeCpuBackend(NumpyKernels, MindSporeBackend):
    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        square = self.asarray(np.ones((128, 128), np.float32))  # too large for NumPy to take
        # The first multiplication starts the threads and sizes oneDNN's cache of kernels, of up to 0.6 MB a shape.
        with environment_default("DNNL_PRIMITIVE_CACHE_CAPACITY", "320"):
            self.matmul(square, square)
        _spread_kernel_threads()

    def asarray(self, array: np.ndarray) -> Tensor:
        shared = shareable(array)
        tensor = ms.Tensor.from_numpy(shared)
        tensor.seqport_array = shared  # asnumpy takes longer than most kernels of a decoding step
        return tensor

    def to_numpy(self, x: Tensor) -> np.ndarray:
        shared = getattr(x, "seqport_array", None)
        return super().to_numpy(x) if shared is None or shared.dtype == np.float16 else shared

    def add(self, x: Tensor, change: Tensor) -> Tensor:
        if self.tracks_gradients():
            return super().add(x, change)
        return self.asarray(self.to_numpy(x) + self.to_numpy(change))  # the operator is slow to launch and broadcast

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if self.tracks_gradients() or not hasattr(x, "seqport_array"):
            return super().reshape(x, shape)
        return self.asarray(x.seqport_array.reshape(shape))  # The operator's result would have to be read back.

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        if kind == "relu":
            return self.relu(x)
        # MindSpore's GeLU and SiLU are slow, and the exact GeLU would be five operators that each keep a copy.
        forward = functools.partial(activated, kind=kind, with_slope=self.tracks_gradients())
        return self.fuse(forward, lambda gradient, slope: [gradient * slope], x)

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        if self.tracks_gradients():
            return _Fused.apply(self, forward, backward, *inputs)
        return self.asarray(forward(*map(self.to_numpy, inputs))[0])

    def tracks_gradients(self) -> bool:
        return bool(_is_taking_gradients() and _is_grad_enabled())

    def matmul_to_array(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> np.ndarray:
        columns = b.shape[-2 if transpose_b else -1]
        if math.prod(a.shape[-2:]) * columns <= _SMALL_PRODUCT and a.dtype == ms.float32:
            left, right = self.to_numpy(a), self.to_numpy(b)
            return (left.swapaxes(-1, -2) if transpose_a else left) @ (right.swapaxes(-1, -2) if transpose_b else right)
        return _launch("MatMul" if a.ndim == 2 else "BatchMatMul", a, b, transpose_a, transpose_b)

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        if self.tracks_gradients():
            return _Matmul.apply(self, a, b, transpose_b)
        return self.asarray(self.matmul_to_array(a, b, False, transpose_b))

    def probabilities(self, scores: Array) -> Array:
        if scores.size < 2**16:  # quicker than the operator's launch
            return super().probabilities(scores)
        return _launch("Softmax", self.asarray(scores), (-1,))


BACKEND = MindSporeCpuBackend
