"""Paddle on CPU, NVIDIA and, through its NPU plug-in, Ascend."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from seqport.backends.base import Activation, Backend, Tensor
from seqport.backends.environment import cpu_features, thread_count
from seqport.errors import UsageError

_THREADS = thread_count()  # read first: importing Paddle sets OMP_NUM_THREADS to 1
if {"AuthenticAMD", "avx2"} <= cpu_features():
    os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")  # or its MKL picks kernels three times as slow

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*(ccache|OMP_NUM_THREADS)")
    import paddle
    from paddle.distributed.fleet.utils import recompute
    from paddle.nn import functional

paddle.disable_signal_handler()  # its handler answers SIGTERM with a crash report
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
paddle.base.core.set_num_threads(_THREADS)

_PLACES = {"cpu": "cpu", "gpu": "gpu", "ascend": "npu"}
_INSTALL_HINTS = {
    "gpu": "Install paddlepaddle-gpu from Paddle's own index and check the driver with nvidia-smi.",
    "ascend": "Install CANN and paddle-custom-npu from Paddle's own index, and source CANN's set_env.sh.",
}


def select_device(wanted: str) -> str:
    present = {
        "gpu": paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0,
        "ascend": "npu" in (paddle.device.get_all_custom_device_type() or []),
        "cpu": True,
    }
    if wanted == "auto":
        return next(device for device, is_present in present.items() if is_present)
    if not present[wanted]:
        raise UsageError(f"Paddle finds no {wanted} device. {_INSTALL_HINTS[wanted]}")
    return wanted


class PaddleBackend(Backend):
    name = "paddle"

    def __init__(self, device: str, static_shapes: bool) -> None:
        super().__init__(device, static_shapes)
        self.place = paddle.set_device(_PLACES[device])

    def asarray(self, array: np.ndarray) -> Tensor:
        return paddle.to_tensor(np.require(array, requirements="C"), place=self.place)

    def parameter(self, array: np.ndarray) -> Tensor:
        return paddle.to_tensor(np.require(array, np.float32, "C"), place=self.place, stop_gradient=False)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        # bfloat16 would come out as its raw bits.
        return (x.astype("float32") if x.dtype in (paddle.float16, paddle.bfloat16) else x).numpy()

    def astype(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == getattr(paddle, dtype) else x.astype(dtype)

    def clone(self, x: Tensor) -> Tensor:
        return x.clone()

    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return paddle.zeros(list(shape), like.dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(list(shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.transpose(list(axes)).contiguous()  # or every later use copies the view again

    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return paddle.concat(list(tensors), axis)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return [x] if len(sizes) == 1 else paddle.split(x, list(sizes))

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        return paddle.index_select(x, self.asarray(indices.astype(np.int64)), axis)  # x[indices] is far slower

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        cache[:, :, start : start + values.shape[2]] = values
        return cache

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        return paddle.matmul(a, b, transpose_y=transpose_b)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return x.sum() if axis is None else x.sum(axis, keepdim=True)

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def maximum(self, x: Tensor, floor: float) -> Tensor:
        return x.clip(min=floor)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        return functional.gelu(x, approximate=True) if kind == "gelu_tanh" else getattr(functional, kind)(x)

    def softmax(self, x: Tensor) -> Tensor:
        return functional.softmax(self.astype(x, "float32"))

    def log_softmax(self, x: Tensor) -> Tensor:
        x = self.astype(x, "float32")
        # On a CPU, log_softmax is quadratic in the width, and logsumexp is off by 1e-4 over a vocabulary.
        shifted = x - x.detach().max(-1, keepdim=True)
        return shifted - shifted.exp().sum(-1, keepdim=True).log()

    def topk(self, x: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, columns = paddle.topk(x, k)
        return self.to_numpy(values), self.to_numpy(columns)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)

    def random_dropout(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate)

    def value_and_grad(self, loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        with paddle.enable_grad():
            value = loss()
        found = paddle.grad([value], list(parameters), allow_unused=True)
        pairs = zip(parameters, found, strict=True)
        return value.detach(), [paddle.zeros_like(p) if g is None else g.detach().contiguous() for p, g in pairs]

    def set_trainable(self, parameter: Tensor, trainable: bool) -> None:
        parameter.stop_gradient = not trainable

    def no_grad(self) -> AbstractContextManager[Any]:
        return paddle.no_grad()

    def recompute(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return recompute(layer, x, use_reentrant=False, preserve_rng_state=False)

    def assign(self, parameter: Tensor, value: Tensor) -> None:
        with paddle.no_grad():
            paddle.assign(value, parameter)

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def synchronize(self) -> None:
        if self.device != "cpu":
            paddle.device.synchronize()


BACKEND = PaddleBackend
