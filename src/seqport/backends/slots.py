"""Writing into a decoding cache under static shapes.

Assigning to a slice makes its start part of the operator, which Ascend may then compile anew at every step.
As indices, the start is only data.
"""

import functools

import numpy as np

from seqport.backends.base import Backend, Tensor


@functools.lru_cache(maxsize=1)  # every layer of a step asks for the same, so it goes to the device once
def slot_order(backend: Backend, slots: int, start: int, count: int) -> Tensor:
    """The indices that turn a cache with `count` values appended into one with them written from `start`."""
    order = np.arange(slots, dtype=np.int32)
    order[start : start + count] = slots + np.arange(count)
    return backend.asarray(order)
