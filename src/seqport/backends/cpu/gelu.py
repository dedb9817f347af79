"""Both forms of GELU in NumPy, with their slopes."""

import math
from collections.abc import Callable

import numpy as np

from seqport.backends.cpu.numpy_kernels import CACHED_VALUES, Result

# Abramowitz and Stegun, formula 26.2.17: the normal distribution's tail, to within 7.5e-8.
_TAIL_SCALE = 0.2316419
_TAIL_POLYNOMIAL = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR

ValueAndSlope = tuple[np.ndarray, Callable[[], np.ndarray]]


def gelu(x: np.ndarray, exact: bool, with_slope: bool) -> Result:
    """The values, and the slope at each if it is asked for: all that the gradient needs."""
    flat = x.reshape(-1)
    values = np.empty_like(flat)
    slopes = [np.empty_like(values)] if with_slope else []
    for start in range(0, x.size, CACHED_VALUES):
        part = slice(start, start + CACHED_VALUES)
        values[part], slope = (_exact if exact else _with_tanh)(flat[part])
        if with_slope:
            slopes[0][part] = slope()
    return values.reshape(x.shape), [slope.reshape(x.shape) for slope in slopes]


def _exact(x: np.ndarray) -> ValueAndSlope:
    size = np.abs(x)
    density = np.exp(x * x * -0.5)
    density *= 1 / math.sqrt(2 * math.pi)
    t = 1 / (1 + _TAIL_SCALE * size)
    tail = _TAIL_POLYNOMIAL[0] * t
    for coefficient in _TAIL_POLYNOMIAL[1:]:
        tail += coefficient
        tail *= t
    tail *= density
    return np.maximum(x, 0) - size * tail, lambda: 0.5 + np.copysign(0.5 - tail + size * density, x)


def _with_tanh(x: np.ndarray) -> ValueAndSlope:
    square = x * x
    gate = np.tanh(x * (_LINEAR + _CUBIC * square))
    gate += 1
    gate *= 0.5
    y = x * gate
    return y, lambda: gate + y * (1 - gate) * (2 * _LINEAR + 6 * _CUBIC * square)
