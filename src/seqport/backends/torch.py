"""PyTorch on CPU, NVIDIA and, through torch_npu, Ascend."""

import atexit
import importlib.util
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.nn import functional
from torch.optim.adamw import adamw
from torch.utils.checkpoint import checkpoint

from seqport.backends.base import IGNORED_LABEL, Activation, AdamWStep, Backend, Tensor
from seqport.backends.environment import PATIENCE, Hardware, current_launch
from seqport.backends.ranks import Ranks
from seqport.errors import UsageError

_DEVICE_TYPES = {"cpu": "cpu", "gpu": "cuda", "ascend": "npu"}
_COLLECTIVES = {"cpu": "gloo", "gpu": "nccl", "ascend": "hccl"}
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


def _own_card(device: str) -> torch.device:
    """This rank's card or, without a launcher, the current one."""
    cards = getattr(torch, _DEVICE_TYPES[device])
    index = int(os.environ.get("LOCAL_RANK", 0)) if current_launch() else cards.current_device()
    if index >= cards.device_count():
        raise UsageError(
            f"Local rank {index} has no {device} device of its own: {cards.device_count()} are visible. "
            "Lower --nproc_per_node."
        )
    cards.set_device(index)
    return torch.device(_DEVICE_TYPES[device], index)


def _hardware(place: torch.device) -> Hardware:
    both = ("float16", "bfloat16")
    if place.type == "cuda":
        dtypes = both if torch.cuda.is_bf16_supported(including_emulation=False) else ("float16",)
        return Hardware(torch.cuda.get_device_name(place), torch.cuda.device_count(), dtypes)
    if place.type == "npu":
        dtypes = both if torch.npu.is_bf16_supported() else ("float16",)
        saturates = not torch.npu.utils.is_support_inf_nan()
        return Hardware(torch.npu.get_device_name(place.index), torch.npu.device_count(), dtypes, saturates)
    return Hardware(half_dtypes=both)


def _join(backend: Backend) -> Ranks:
    if current_launch() and not distributed.is_initialized():
        distributed.init_process_group(_COLLECTIVES[backend.device], timeout=timedelta(seconds=PATIENCE))
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    if distributed.is_available() and distributed.is_initialized():
        return Ranks(backend, distributed.get_rank(), distributed.get_world_size(), _all_reduce)
    return Ranks(backend)


def _all_reduce(x: Tensor) -> Tensor:
    x = x.contiguous()
    distributed.all_reduce(x)
    return x


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, device: str, static_shapes: bool) -> None:
        self.place = torch.device("cpu") if device == "cpu" else _own_card(device)
        if device == "ascend":
            torch.npu.set_compile_mode(jit_compile=False)  # older chips would compile each operator for each shape
        super().__init__(device, static_shapes, _hardware(self.place))
        self.ranks = _join(self)
        # With static shapes a CPU takes Ascend's paths, so that they can be tested without one.
        self._like_ascend = device == "ascend" or (device == "cpu" and static_shapes)

    def asarray(self, array: np.ndarray) -> Tensor:
        # CUDA stages ordinary memory before it returns, so the array is free at once and the queue is not drained.
        host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return host.to(self.place, non_blocking=self.device == "gpu")

    def parameter(self, array: np.ndarray) -> Tensor:
        return self.asarray(np.array(array, np.float32, order="C")).requires_grad_()

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return (x.float() if x.dtype in (torch.float16, torch.bfloat16) else x).detach().cpu().numpy()

    def astype(self, x: Tensor, dtype: str) -> Tensor:
        return x.to(getattr(torch, dtype))

    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return like.new_zeros(shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return torch.cat(list(tensors), axis)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return x.split(list(sizes))

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return x.index_select(axis, indices)

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        if self.static_shapes:  # by index too, but in place
            return cache.index_copy_(2, torch.arange(values.shape[2], device=self.place) + start, values)
        return super().write_at(cache, start, values)

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        return a @ (b.mT if transpose_b else b)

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

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, rate: float
    ) -> Tensor | None:
        if bias is None or not self._like_ascend:
            mask = None if bias is None else bias.to(query.dtype)
        elif bias.shape[1] == 1 < query.shape[1] and not bias.requires_grad:
            # Ascend fuses only with a boolean mask that has a row for each query.
            mask = (bias == 0).expand(query.shape[0], 1, query.shape[2], key.shape[2]).contiguous()
        else:  # T5's position bias, for which Ascend's fused kernel has no gradient
            return None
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

    def overflowed(self, gradients: Sequence[Tensor]) -> bool:
        # The check reads and clears the chip's status register, whatever tensor it is given.
        return self.hardware.saturates and bool(torch.npu.utils.npu_check_overflow(gradients[0]))

    def adamw(self, step: AdamWStep) -> None:
        parameters, gradients, means, variances = map(list, zip(*step.tensors, strict=True))
        place = "cpu" if self._like_ascend else self.place
        steps_done = torch.full([len(parameters)], step.number - 1, dtype=torch.float32, device=place)
        settings = {"lr": step.learning_rate, "beta1": step.beta1, "beta2": step.beta2, "eps": step.epsilon}
        settings |= {"weight_decay": step.weight_decay, "amsgrad": False, "maximize": False}
        with torch.no_grad():
            if self._like_ascend:  # nothing promises that Ascend's fused kernel applies `grad_scale`
                gradients = [gradient.mul_(step.gradient_scale) for gradient in gradients]
                settings |= {"foreach": True}
            else:
                settings |= {"fused": True, "grad_scale": steps_done.new_tensor(1 / step.gradient_scale)}
            adamw(parameters, gradients, means, variances, max_exp_avg_sqs=[], state_steps=list(steps_done), **settings)


BACKEND = TorchBackend
