"""PyTorch on CPU, NVIDIA and, through torch_npu, Ascend."""

import importlib.util
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from seqport.backends.base import IGNORED_LABEL, Activation, AdamWStep, Backend, Tensor
from seqport.errors import UsageError

_DEVICE_TYPES = {"cpu": "cpu", "gpu": "cuda", "ascend": "npu"}
_INSTALL_HINTS = {
    "gpu": "Install a CUDA build of torch and check the driver with nvidia-smi.",
    "ascend": "Install CANN and the torch-npu that matches your torch, and source CANN's set_env.sh.",
}


def select_device(wanted: str) -> str:
    present = {"gpu": torch.cuda.is_available, "ascend": _has_ascend, "cpu": lambda: True}
    if wanted == "auto":
        return next(device for device, is_present in present.items() if is_present())
    if not present[wanted]():
        raise UsageError(f"torch finds no {wanted} device. {_INSTALL_HINTS[wanted]}")
    return wanted


def _has_ascend() -> bool:
    if importlib.util.find_spec("torch_npu") is None:
        return False
    importlib.import_module("torch_npu")
    return bool(torch.npu.is_available())


class TorchBackend(Backend):
    name = "torch"
    dtypes = ("float32", "float16", "bfloat16")

    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        self.place = torch.device(_DEVICE_TYPES[device])

    def asarray(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.place)

    def parameter(self, array: np.ndarray) -> Tensor:
        return self.asarray(np.array(array, np.float32, order="C")).requires_grad_()

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return (x.float() if x.dtype in (torch.float16, torch.bfloat16) else x).detach().cpu().numpy()

    def astype(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(getattr(torch, dtype))

    def clone(self, x: Tensor) -> Tensor:
        return x.clone()

    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return like.new_zeros(shape)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.cat(list(tensors), axis)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return x.split(list(sizes))

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        return x.index_select(axis, self.asarray(indices.astype(np.int64)))

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        cache[:, :, start : start + values.shape[2]] = values
        return cache

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        return a @ (b.mT if transpose_b else b)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return x.sum() if axis is None else x.sum(axis, keepdim=True)

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def maximum(self, x: Tensor, floor: float) -> Tensor:
        return x.clamp(min=floor)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        if kind == "gelu_tanh":
            return functional.gelu(x, approximate="tanh")
        return getattr(functional, kind)(x)

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1, dtype=torch.float32)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1, dtype=torch.float32)

    def topk(self, x: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, columns = x.topk(k, sorted=False)
        return self.to_numpy(values), self.to_numpy(columns)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)

    def random_dropout(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = None if bias is None else self._lowered(bias)
        return functional.linear(self._lowered(x), self._lowered(weight), bias)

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
        if keep is not None:  # the fused kernel draws its own mask
            return super().attention(query, key, value, scale, bias, rate, keep)
        mask = None if bias is None else bias.to(query.dtype)
        return functional.scaled_dot_product_attention(query, key, value, mask, rate, scale=scale)

    def cross_entropy(self, logits: Tensor, labels: np.ndarray, smoothing: float = 0.0) -> Tensor:
        targets = self.asarray(labels.astype(np.int64))
        return functional.cross_entropy(
            logits.float(), targets, ignore_index=IGNORED_LABEL, reduction="sum", label_smoothing=smoothing
        )

    def value_and_grad(self, loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        with torch.enable_grad():
            value = loss()
        gradients = torch.autograd.grad(value, list(parameters), materialize_grads=True)
        # Parameters that were added together are handed one tensor, and the optimizer overwrites gradients.
        uses = Counter(gradient.data_ptr() for gradient in gradients)
        return value.detach(), [(g.clone() if uses[g.data_ptr()] > 1 else g).contiguous() for g in gradients]

    def set_trainable(self, parameter: Tensor, trainable: bool) -> None:
        parameter.requires_grad_(trainable)

    def no_grad(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def recompute(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return checkpoint(layer, x, use_reentrant=False, preserve_rng_state=False)

    def assign(self, parameter: Tensor, value: Tensor) -> None:
        with torch.no_grad():
            parameter.copy_(value)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def synchronize(self) -> None:
        getattr(torch, self.place.type).synchronize()

    def adamw(
        self,
        parameters: Sequence[Tensor],
        gradients: Sequence[Tensor],
        means: Sequence[Tensor],
        variances: Sequence[Tensor],
        step: AdamWStep,
    ) -> None:
        if self.device == "ascend":  # only the newest torch_npu declares the fused kernel
            return super().adamw(parameters, gradients, means, variances, step)
        scalars = torch.tensor([step.number, 1 / step.gradient_scale], device=self.place, dtype=torch.float32)
        torch._fused_adamw_(
            list(parameters),
            list(gradients),
            list(means),
            list(variances),
            [],
            [scalars[0]] * len(parameters),
            lr=step.learning_rate,
            beta1=step.beta1,
            beta2=step.beta2,
            weight_decay=step.weight_decay,
            eps=step.epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=scalars[1],
        )


BACKEND = TorchBackend
