"""Read what `paddle.save` wrote (model_state.pdparams) without Paddle: a pickle of NumPy arrays."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqport.weights import inert_pickle
from seqport.weights.inert_pickle import ByteRange, Call, Refused, StoredArray, check_counts
from seqport.weights.lazy import LazyArrays, numpy_dtype

# Applied in order. A checkpoint without a head lacks the first part of each name.
_RENAMES = {
    r"^m?t5\.": "",
    r"^(pegasus|bart)\.": "model.",
    r"^lm_head_weight$": "lm_head.weight",
    r"(encoder|decoder)\.\1[._]": r"\1.",
    r"\.layernorm\.": ".layer_norm.",
    r"\.linear([12])\.": r".fc\1.",
    r"\.cross_attn\.": ".encoder_attn.",
    r"\.norm1\.": ".self_attn_layer_norm.",
    r"(decoder\.layers\.\d+)\.norm2\.": r"\1.encoder_attn_layer_norm.",
    r"\.norm[23]\.": ".final_layer_norm.",
}
_LINEAR = re.compile(r"(^lm_head|_proj|\.linear[12]|\.[qkvo]|\.w[io]|\.wi_[01])\.weight$")


def hugging_face_name(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def flipped(name: str, array: np.ndarray) -> np.ndarray:
    """The weight that paddlenlp calls `name` in the other's layout. Paddle's linear layers hold [in, out]."""
    return np.ascontiguousarray(array.T) if _LINEAR.search(name) else array


def is_used_by(names: Iterable[str]) -> bool:
    """paddlenlp can write safetensors too, and then only the names give it away."""
    return any(re.match(r"(m?t5|pegasus|bart)\.", name) for name in names)


def converted(stored: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    def read(name: str) -> np.ndarray:
        return flipped(name, stored[name])

    return LazyArrays({hugging_face_name(name): partial(read, name) for name in stored})


_ARRAY = {"numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct"}
_ALLOWED = {*_ARRAY, "numpy.ndarray", "numpy.dtype", "_codecs.encode", "__builtin__.bytes"}
_DTYPES: dict[str, Any] = {
    **{code: code for code in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "b1")},
    # Paddle has no uint16 of its own: that is how it hands bfloat16 to NumPy.
    "u2": "bfloat16",
}
_INTERNAL_NAMES = "StructuredToParameterName@@"


def read_pdparams(path: str | os.PathLike[str]) -> Mapping[str, np.ndarray]:
    """A state dict's arrays, named and laid out as in the file. No code from the file is run."""
    path = Path(path)
    with inert_pickle.open_pickled(path) as file:
        state_dict = inert_pickle.load(file, _ALLOWED)
        if not isinstance(state_dict, dict):
            raise Refused("something other than a dictionary of tensors")
        state_dict.pop(_INTERNAL_NAMES, None)
        return LazyArrays({str(name): _reader(path, name, value) for name, value in state_dict.items()})


def _reader(path: Path, name: str, value: Any) -> Callable[[], np.ndarray]:
    if not (isinstance(value, Call) and value.name in _ARRAY):
        raise Refused(f"the entry {name!r}, not a tensor")
    _version, shape, pickled_dtype, is_column_major, data = value.state
    check_counts(shape)
    dtype = _dtype(name, pickled_dtype)
    size = math.prod(shape) * dtype.itemsize
    match data:
        case ByteRange() if data.size == size:
            axes = range(len(shape))
            strides = [math.prod(shape[:i] if is_column_major else shape[i + 1 :]) for i in axes]
            return StoredArray(path, data, dtype, tuple(shape), tuple(strides)).read
        # Protocol 2, the default of older Paddle, writes bytes as text. That has to stay in memory.
        case Call("_codecs.encode", (str(text), "latin1")) if len(text) == size:
            flat = np.frombuffer(text.encode("latin1"), dtype)
            return partial(np.array, flat.reshape(shape, order="F" if is_column_major else "C"), order="C")
        case Call("__builtin__.bytes", ()) if size == 0:
            return np.empty(shape, dtype).copy
    raise ValueError(f"the data of {name!r} does not fit its shape")


def _dtype(name: str, pickled: Any) -> np.dtype:
    match pickled:
        case Call("numpy.dtype", (str(code), *_), (_, "<" | "|", *_)) if code in _DTYPES:
            return numpy_dtype(_DTYPES[code])
    raise Refused(f"the entry {name!r}, not an array of little-endian real numbers")
