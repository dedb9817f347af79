"""torch on a CPU: the fused kernels, and oneDNN's products where they beat MKL's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from seqport.backends.base import Tensor
from seqport.backends.environment import cpu_features, environment_default
from seqport.backends.fused_cpu import Array, Backward, Forward, FusedCpu
from seqport.backends.torch import TorchBackend

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "avx2" in cpu_features()
# MKL keeps AVX-512 for Intel's processors, so on AMD's it multiplies at half of oneDNN's speed.
_MKL_IS_SLOW = _HAS_ONEDNN and {"AuthenticAMD", "avx512f"} <= cpu_features()
# oneDNN builds a kernel of some 0.5 MB for each shape of product. It would keep 1,024 of them, and so would torch.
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
        (x, weight), (for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _onednn_linear(gradient, weight.T) if for_x else None,
            _onednn_linear(gradient.T, x.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class TorchCpuBackend(FusedCpu, TorchBackend):
    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        if _HAS_ONEDNN:
            with (
                environment_default("DNNL_PRIMITIVE_CACHE_CAPACITY", _KERNELS_KEPT),
                environment_default("LRU_CACHE_CAPACITY", _KERNELS_KEPT),
            ):
                square = self.asarray(np.ones((64, 64), np.float32))
                _onednn_linear(square, square)  # the first product sizes both caches

    def fuse(self, forward: Forward, backward: Backward, *inputs: Tensor) -> Tensor:
        return _Fused.apply(forward, backward, *inputs) if torch.is_grad_enabled() else forward(*inputs)[0]

    def array_of(self, host: np.ndarray) -> Array:
        return torch.from_numpy(host)

    def product(self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
        return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)

    def probabilities(self, scores: Array) -> Array:
        return scores.softmax(-1)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if _MKL_IS_SLOW and self.compute_dtype == "float32":
            return _OneDnnLinear.apply(x.float(), weight.contiguous(), bias)
        return super().linear(x, weight, bias)

    def prepare_linear(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        if not _HAS_ONEDNN or self.compute_dtype != "float32":
            return super().prepare_linear(weight, bias)
        # Otherwise the library repacks the weight on every call, which for a few rows is most of the work.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 32)
        return lambda x: _onednn_linear(x.float(), packed, bias)

    def prepare_attention(self, key: Tensor, value: Tensor) -> list[Tensor]:
        return [key.contiguous(), value.mT.contiguous().mT if _MKL_IS_SLOW else value.contiguous()]

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        if x.ndim == 4 and axis == 0 and x.stride(2) < x.stride(3):  # prepared values keep their layout
            return super().take(x.mT, indices).mT
        return super().take(x, indices, axis)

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
        if rate or value.stride(2) >= value.stride(3) or self.compute_dtype != "float32":
            return super().attention(query, key, value, scale, bias, rate, keep)
        # Prepared values. With the long operand on the left, MKL streams it instead of repacking it.
        scores = (key @ (query * scale).mT).mT
        return (value.mT @ (scores if bias is None else scores + bias).softmax(-1).mT).mT

    def global_norm(self, tensors: Sequence[Tensor]) -> float:
        return math.sqrt(sum(float(torch.dot(x.detach().ravel(), x.detach().ravel())) for x in tensors))


BACKEND = TorchCpuBackend
