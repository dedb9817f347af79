"""torch on a CPU: the fused kernels, and oneDNN's matrix multiplications where they beat MKL's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from seqport.backends.base import Tensor, Tensors
from seqport.backends.cpu.kernels import Array, Backward, CpuKernels, Forward
from seqport.backends.environment import cpu_features, environment_default
from seqport.backends.torch import TorchBackend

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "avx2" in cpu_features()
# MKL keeps AVX-512 for Intel's processors, so on AMD's it multiplies at half of oneDNN's speed.
_MKL_IS_SLOW = _HAS_ONEDNN and {"AuthenticAMD", "avx512f"} <= cpu_features()
# oneDNN builds a kernel of some 0.5 MB for each shape that it multiplies. It would keep 1,024, and so would torch.
_KERNELS_KEPT = "64"


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        output, kept = forward(*inputs)
        context.kernel = backward
        context.save_for_backward(*kept)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return None, None, *context.kernel(gradient, *context.saved_tensors)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _onednn_linear(gradient, weight.T) if for_x else None,
            _onednn_linear(gradient.T, x.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class TorchCpuBackend(CpuKernels, TorchBackend):
    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        if _HAS_ONEDNN:
            with (
                environment_default("DNNL_PRIMITIVE_CACHE_CAPACITY", _KERNELS_KEPT),
                environment_default("LRU_CACHE_CAPACITY", _KERNELS_KEPT),
            ):
                square = self.asarray(np.ones((64, 64), np.float32))
                self.prepare_linear(square, None)(square)  # the first multiplication sizes both caches

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        return _Fused.apply(forward, backward, *inputs) if torch.is_grad_enabled() else forward(*inputs)[0]

    def array_of(self, host: np.ndarray) -> Array:
        return torch.from_numpy(host)

    def matmul_arrays(self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
        return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)

    def probabilities(self, scores: Array) -> Array:
        return scores.softmax(-1)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._mkl_is_slow():
            return _OneDnnLinear.apply(x.float(), weight.float().contiguous(), bias)
        return super().linear(x, weight, bias)

    def prepare_linear(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        if not _HAS_ONEDNN or self.compute_dtype != "float32":
            return super().prepare_linear(weight, bias)
        # Otherwise the library repacks the weight on every call, which for a few rows is most of the work.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().float().contiguous(), 32)
        return lambda x: _onednn_linear(x.float(), packed, bias)

    def prepare_attention(self, key: Tensor, value: Tensor) -> list[Tensor]:
        return super().prepare_attention(key, value.mT if self._mkl_is_slow() else value)

    def prepared_attention(self, query: Tensor, prepared: Tensors, scale: float, bias: Tensor) -> Tensor:
        if not self._mkl_is_slow():
            return super().prepared_attention(query, prepared, scale, bias)
        # With the long operand on the left, MKL streams it instead of repacking it.
        key, transposed_value = prepared
        scores = (key @ (query * scale).mT).mT
        return (transposed_value @ (scores + bias).softmax(-1).mT).mT

    def global_norm(self, tensors: Tensors) -> float:
        return math.sqrt(sum(float(torch.dot(x.detach().ravel(), x.detach().ravel())) for x in tensors))

    def _mkl_is_slow(self) -> bool:
        return _MKL_IS_SLOW and self.compute_dtype == "float32"


BACKEND = TorchCpuBackend
