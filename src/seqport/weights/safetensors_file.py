"""Safetensors files as NumPy arrays."""

import itertools
import json
import math
import os
import re
import stat
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors._safetensors_rust import safe_open  # mindnlp rebinds the public name to a reader of its own
from safetensors.numpy import save_file

from seqport.weights.lazy import LazyArrays, check_present, damaged, numpy_dtype


def read_safetensors(path: str | os.PathLike[str]) -> Mapping[str, np.ndarray]:
    """The file's tensors, each read when it is asked for, in the dtype it has on disk."""
    path = Path(path)
    check_present(path)
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from None
    return LazyArrays({name: partial(_read_tensor, path, name) for name in names})


def _read_tensor(path: Path, name: str) -> np.ndarray:
    # An open file is mapped, and every page read from it would stay resident until it was closed.
    try:
        with safe_open(path, framework="numpy") as file:
            if file.get_slice(name).get_dtype() == "BF16":
                numpy_dtype("bfloat16")  # safetensors looks it up by name
            return file.get_tensor(name)
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from None


def stream_safetensors(path: Path, shapes: Mapping[str, tuple[int, ...]], arrays: Iterable[np.ndarray]) -> None:
    """Float32 arrays, written as they come. The library would need them all at once."""
    offsets = itertools.pairwise(itertools.accumulate((4 * math.prod(shape) for shape in shapes.values()), initial=0))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    for (name, shape), span in zip(shapes.items(), offsets, strict=True):
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)


def write_safetensors(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray]) -> None:
    """Write a file that transformers opens. If writing fails, a file already at `path` stays as it was."""
    path = Path(path)
    # The library writes an array's memory as it lies, which would scramble a transposed one.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        # Some versions make the file private to its owner; an empty one shows what the umask allows.
        unfinished.touch()
        ordinary_mode = stat.S_IMODE(unfinished.stat().st_mode)
        save_file(contiguous, unfinished, metadata={"format": "pt"})
        unfinished.chmod(ordinary_mode)
        unfinished.replace(path)
    except SafetensorError as error:
        if code := re.search(r"(?:os error|code:) (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
        raise
    finally:
        unfinished.unlink(missing_ok=True)
