"""Choosing a framework and a device. A framework is imported only once it is chosen."""

import functools
import importlib
import importlib.util
import logging
import random
import re
import sys
from types import ModuleType

import numpy as np

from seqport.backends.base import IGNORED_LABEL, Backend, Tensor
from seqport.backends.environment import COMMANDS, current_launch
from seqport.errors import UsageError

__all__ = [
    "BACKENDS",
    "DEVICES",
    "IGNORED_LABEL",
    "TENSOR_TYPES",
    "Backend",
    "Tensor",
    "device_named",
    "get_backend",
    "on_host",
    "set_seed",
]

logger = logging.getLogger(__name__)

# Each backend's name is also its framework's module and its extra. The value is what pip installs.
BACKENDS = {"torch": "torch", "mindspore": "mindspore", "paddle": "paddlepaddle"}
TENSOR_TYPES = {"pt": "torch", "ms": "mindspore", "pd": "paddle"}  # transformers and its ports abbreviate them so.
DEVICES = {"auto": "auto", "cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "ascend": "ascend", "npu": "ascend"}


def get_backend(
    name: "str | Backend" = "auto",
    device: str = "auto",
    static_shapes: bool | None = None,
    portable_kernels: bool = False,
) -> Backend:
    """A framework on a device. `auto` takes the framework in use or the first installed, and its accelerator.

    Static shapes are on by default on Ascend, which compiles its operators for each new shape. `portable_kernels`
    keeps a CPU to the framework's own operators. Under a framework's launcher, `auto` is that framework, and the
    process joins the other ranks.
    """
    if isinstance(name, Backend):
        return name
    if device not in DEVICES:
        raise UsageError(f"Unknown device {device!r}. Choose one of: {', '.join(DEVICES)}.")
    name = _default_framework(DEVICES[device]) if name == "auto" else name
    if name not in BACKENDS:
        raise UsageError(f"Unknown backend {name!r}. Choose one of: auto, {', '.join(BACKENDS)}.")
    if (launch := current_launch()) and launch.framework != name:
        raise UsageError(
            f"This process is one of several started by {COMMANDS[launch.framework]}, which {name} cannot join. "
            f"Start it with {COMMANDS[name]}, or use `backend={launch.framework!r}`."
        )
    if importlib.util.find_spec(name) is None:
        raise UsageError(f"The {name} backend is not installed. Run: pip install {BACKENDS[name]}")
    if name == "mindspore" and "paddle" in sys.modules and "mindspore" not in sys.modules:
        raise UsageError("MindSpore cannot start after Paddle: their oneDNN builds clash. Use a new process.")
    device = _import(name).select_device(DEVICES[device])
    static_shapes = device == "ascend" if static_shapes is None else static_shapes
    # Static shapes on a CPU simulate an accelerator, so they run the operators that it would.
    return _create(name, device, static_shapes, portable_kernels or static_shapes or device != "cpu")


def device_named(device: object) -> str:
    """One of DEVICES, for a device as transformers takes it: a name, a framework's object, or a card's number."""
    if isinstance(device, dict) and list(device) == [""]:  # a device_map of the whole model
        return device_named(device[""])
    if isinstance(device, int):
        device = "cpu" if device < 0 else f"auto:{device}"
    found = re.fullmatch(r"(?:Place\()?(\w+)(?::0)?\)?", "auto" if device is None else str(device))
    if found is None or found[1] not in DEVICES:
        raise UsageError(
            f"A model runs whole on one of {', '.join(DEVICES)}, not on {device!r}. "
            "Choose a card with CUDA_VISIBLE_DEVICES or ASCEND_RT_VISIBLE_DEVICES."
        )
    return DEVICES[found[1]]


def set_seed(seed: int, deterministic: bool = False) -> None:
    """Seed Python, NumPy and the frameworks that are loaded, and with them sampling and `model.train()`."""
    if deterministic:
        raise UsageError("`deterministic` is not supported. Set `full_determinism` in the training arguments.")
    for name, function in {"torch": "manual_seed", "mindspore": "set_seed", "paddle": "seed"}.items():
        if name in sys.modules:
            getattr(sys.modules[name], function)(seed)
    random.seed(seed)
    np.random.seed(seed)


def on_host(values: object) -> np.ndarray:
    """Nested lists, an array or any framework's tensor as a NumPy array."""
    if isinstance(values, np.ndarray | np.generic | list | tuple | int | float):
        return np.asarray(values)
    if hasattr(values, "asnumpy"):  # MindSpore
        return np.asarray(values.asnumpy())
    if hasattr(values, "detach"):  # torch and Paddle
        return np.asarray(values.detach().cpu().numpy())
    return np.asarray(values)


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except (ImportError, OSError, RuntimeError) as error:  # a vendor's build without its libraries
        raise UsageError(
            f"{name} is installed but does not load: {error}\n"
            "A GPU build needs its CUDA libraries, and an Ascend build needs CANN's set_env.sh to be sourced."
        ) from error


@functools.cache
def _create(name: str, device: str, static_shapes: bool, portable_kernels: bool) -> Backend:
    if device == "ascend" and name == "mindspore":
        return importlib.import_module(f"{__name__}.mindspore_ascend").backend_for_the_chip(static_shapes)
    if portable_kernels or not importlib.util.find_spec(f"{__name__}.cpu.{name}"):
        return _import(name).BACKEND(device, static_shapes)
    try:
        return importlib.import_module(f"{__name__}.cpu.{name}").BACKEND(device, static_shapes)
    except (AttributeError, ImportError, RuntimeError, TypeError) as error:  # a private call is gone, or has changed
        portable = _create(name, device, static_shapes, True)
        logger.warning(
            f"The CPU kernels do not work with this release of {name} ({error}), so its own, slower operators will "
            "run. CONTRIBUTING.md lists the tested releases, and `portable_kernels=True` silences this notice."
        )
        return portable


def _default_framework(device: str) -> str:
    if launch := current_launch():
        return launch.framework
    # transformers imports torch wherever it is installed, so torch being loaded says nothing.
    in_use = [name for name in BACKENDS if name != "torch" and name in sys.modules]
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    if device == "ascend" and not importlib.util.find_spec("torch_npu"):
        installed.sort(key="torch".__eq__)
    if name := next(iter(in_use + installed), None):
        return name
    commands = " or ".join(f"`pip install {package}`" for package in BACKENDS.values())
    raise UsageError(f"No framework is installed. Run {commands}.")
