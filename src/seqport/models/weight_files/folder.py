"""Find the weights in a model's folder, whichever format they are in, whole or sharded."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from seqport.errors import UsageError
from seqport.models.weight_files.lazy import LazyArrays, damaged
from seqport.models.weight_files.safetensors_file import read_safetensors
from seqport.models.weight_files.torch_bin import read_torch_bin

Reader = Callable[[Path], Mapping[str, np.ndarray]]

# In order of preference.
_READERS: dict[str, Reader] = {
    "model.safetensors": read_safetensors,
    "pytorch_model.bin": read_torch_bin,
}


def read_weights(folder: Path) -> Mapping[str, np.ndarray]:
    """A model's tensors by name, each read when it is asked for, in the dtype it has on disk."""
    for name, read in _READERS.items():
        if (folder / name).exists():
            return read(folder / name)
        if (index := folder / f"{name}.index.json").exists():
            return _read_shards(index, read)
    raise UsageError(
        f"{folder} has no weights: expected {' or '.join(_READERS)}, whole or sharded. "
        "Give the folder that the model was saved to."
    )


def _read_shards(index: Path, read: Reader) -> Mapping[str, np.ndarray]:
    try:
        shard_of = json.loads(index.read_text(encoding="utf-8"))["weight_map"]
        files = sorted(set(shard_of.values()))
        if any(Path(file).name != file for file in files):
            raise ValueError("it names a shard outside its folder")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(index, error) from None
    shards = {file: read(index.parent / file) for file in files}
    for name, file in shard_of.items():
        if name not in shards[file]:
            raise damaged(index.parent / file, f"it lacks {name}, which {index.name} lists")
    return LazyArrays({name: partial(shards[file].__getitem__, name) for name, file in shard_of.items()})
