"""What every reader of weight files shares: reading on demand, and errors that name the file."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seqport.errors import UsageError


class LazyArrays(Mapping[str, np.ndarray]):
    """Reads an array each time it is asked for and keeps none, so that a model is never held twice."""

    def __init__(self, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def check_present(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise UsageError(f"{path} is missing. Download or copy the model again.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be opened: {error.strerror}.") from None
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")


def damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is truncated or damaged ({str(cause)[:200]}). Download or copy it again.")


def numpy_dtype(name: Any) -> np.dtype:
    """NumPy learns of bfloat16 from a package that is imported only once a file has it."""
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
