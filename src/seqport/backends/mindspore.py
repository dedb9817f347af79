"""MindSpore in PyNative mode, on operators that its documentation lists for CPU, GPU and Ascend."""

import contextlib
import functools
import inspect
import io
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from seqport.backends.base import Activation, AdamWStep, Backend, Tensor
from seqport.backends.environment import environment_default
from seqport.errors import UsageError

# Level 3 silences a flood of warnings. It must not outlive the import: to Paddle it means "trace every call".
with environment_default("GLOG_v", "3"):
    import mindspore as ms
    from mindspore import ops

_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_INSTALL_HINTS = {
    "gpu": "Its GPU plug-in needs CUDA 11.1 or 11.6 and cuDNN 8 on the library path.",
    "ascend": "Install the CANN version that your MindSpore lists, and source CANN's set_env.sh.",
}
_started_on: list[str] = []
_parameter_numbers = itertools.count()


def select_device(wanted: str) -> str:
    if wanted == "auto":
        wanted = _started_on[0] if _started_on else next(filter(_is_present, ("ascend", "gpu", "cpu")))
    elif not _is_present(wanted):
        raise UsageError(f"MindSpore finds no {wanted} device. {_INSTALL_HINTS[wanted]}")
    if not _started_on:
        _start(wanted)
    if wanted != _started_on[0]:
        raise UsageError(f"MindSpore already runs on {_started_on[0]} and cannot move. Use a new process.")
    return wanted


def _is_present(device: str) -> bool:
    return device == "cpu" or bool(getattr(ms.device_context, device).is_available())


def _start(device: str) -> None:
    if ms.get_context("device_target") != _TARGETS[device]:  # set_device raises after the first operator
        ms.set_device(_TARGETS[device])
    if device == "cpu":
        ms.runtime.launch_blocking()  # the launch threads only compete with the kernels
    # Under NumPy 2 the first reshape of a process prints a traceback and raises. Later ones work.
    with contextlib.suppress(SystemError), contextlib.redirect_stderr(io.StringIO()):
        ms.Tensor(np.zeros(1, np.float32)).reshape(-1)
    _started_on.append(device)


@functools.cache
def operator(name: str, *arguments: Any) -> Any:
    """Building an operator takes longer than running a small one."""
    return getattr(ops, name)(*arguments)


class MindSporeBackend(Backend):
    name = "mindspore"

    def asarray(self, array: np.ndarray) -> Tensor:
        return ms.Tensor.from_numpy(np.require(array, requirements=["C", "W"]))

    def parameter(self, array: np.ndarray) -> Tensor:
        # Gradients are matched to parameters by name.
        return ms.Parameter(ms.Tensor(np.asarray(array, np.float32)), f"seqport.{next(_parameter_numbers)}")

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray((x.float() if x.dtype in (ms.float16, ms.bfloat16) else x).asnumpy())

    def astype(self, x: Tensor, dtype: str) -> Tensor:
        target = getattr(ms, dtype)
        return x if x.dtype == target else ops.cast(x, target)

    def clone(self, x: Tensor) -> Tensor:
        return ops.deepcopy(x)  # Tensor.clone has no CPU kernel

    def new_zeros(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return ops.zeros(_integers(shape), like.dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return ops.reshape(x, _integers(shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return ops.transpose(x, tuple(axes))

    def concat(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return ops.cat(tuple(tensors), axis)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return [x] if len(sizes) == 1 else ops.split(x, _integers(sizes))

    def take(self, x: Tensor, indices: np.ndarray, axis: int = 0) -> Tensor:
        return ops.gather(x, self.asarray(indices.astype(np.int32)), axis)

    def write_at(self, cache: Tensor, start: int, values: Tensor) -> Tensor:
        cache[:, :, start : start + values.shape[2]] = values
        return cache

    def matmul(self, a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
        # ops.matmul takes twice as long as these.
        return operator("MatMul" if a.ndim == 2 else "BatchMatMul", False, transpose_b)(a, b)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return operator("ReduceSum", axis is not None)(x, () if axis is None else axis)

    def sqrt(self, x: Tensor) -> Tensor:
        return ops.sqrt(x)

    def maximum(self, x: Tensor, floor: float) -> Tensor:
        return ops.maximum(x, ms.Tensor(floor, x.dtype))

    def stop_gradient(self, x: Tensor) -> Tensor:
        return ops.stop_gradient(x)

    def activation(self, x: Tensor, kind: Activation) -> Tensor:
        if kind == "gelu":
            return x * 0.5 * (ops.erf(x * math.sqrt(0.5)) + 1.0)
        return operator("GeLU")(x) if kind == "gelu_tanh" else getattr(ops, kind)(x)

    def softmax(self, x: Tensor) -> Tensor:
        return ops.softmax(self.astype(x, "float32"), -1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return ops.log_softmax(self.astype(x, "float32"), -1)

    def topk(self, x: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, columns = ops.topk(x, k)
        return self.to_numpy(values), self.to_numpy(columns)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return operator("LayerNorm", 1, 1, epsilon)(x, weight, bias)[0]  # ops.layer_norm is Ascend-only

    def random_dropout(self, x: Tensor, rate: float) -> Tensor:
        return ops.dropout(x, rate, training=True)

    def value_and_grad(self, loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        value, gradients = ms.value_and_grad(loss, None, list(parameters))()
        return value, list(gradients)

    def set_trainable(self, parameter: Tensor, trainable: bool) -> None:
        parameter.requires_grad = trainable

    def no_grad(self) -> AbstractContextManager[Any]:
        return ms._no_grad()

    def recompute(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        # The older, reentrant form drops the gradients of what a plain function closes over.
        if "early_stop" not in inspect.signature(ms.recompute).parameters:
            raise UsageError(f"--gradient_checkpointing needs a newer MindSpore than {ms.__version__}. Use 2.10.")
        # Stopping early is done by an exception, which unwinds the tape from inside some operators.
        return ms.recompute(layer, x, use_reentrant=False, early_stop=False)

    def assign(self, parameter: Tensor, value: Tensor) -> None:
        ops.assign(parameter, value)

    def seed(self, seed: int) -> None:
        ms.set_seed(seed)  # set_rng_state does not replay ops.dropout

    def synchronize(self) -> None:
        ms.runtime.synchronize()

    def adamw(
        self,
        parameters: Sequence[Tensor],
        gradients: Sequence[Tensor],
        means: Sequence[Tensor],
        variances: Sequence[Tensor],
        step: AdamWStep,
    ) -> None:
        # The operator has no bias correction, so it is folded into the rate, epsilon and decay.
        spread_correction = math.sqrt(1 - step.beta2**step.number)
        correction = spread_correction / (1 - step.beta1**step.number)
        rate, decay = step.learning_rate * correction, step.weight_decay / correction
        settings = (rate, step.beta1, step.beta2, step.epsilon * spread_correction, decay)
        for parameter, gradient, mean, variance in zip(parameters, gradients, means, variances, strict=True):
            operator("AdamWeightDecay")(parameter, mean, variance, *settings, gradient * step.gradient_scale)


def _integers(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, values))  # NumPy's integers are refused


BACKEND = MindSporeBackend
