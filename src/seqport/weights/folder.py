"""Find the weights in a model's folder, whichever format they are in, whole or sharded."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from seqport.errors import UsageError
from seqport.weights import pdparams
from seqport.weights.lazy import LazyArrays, damaged
from seqport.weights.pdparams import read_pdparams
from seqport.weights.safetensors_file import read_safetensors
from seqport.weights.torch_bin import read_torch_bin

logger = logging.getLogger(__name__)

Reader = Callable[[Path], Mapping[str, np.ndarray]]

_FIRST_LAYER = re.compile(r"((?:\w+\.)*?)(?:encoder\.block|(?:model\.)?encoder\.layers)\.0\.")
# In order of preference.
_READERS: dict[str, Reader] = {
    "model.safetensors": read_safetensors,
    "pytorch_model.bin": read_torch_bin,
    "model_state.pdparams": read_pdparams,
}


def read_weights(folder: Path) -> Mapping[str, np.ndarray]:
    """A model's tensors in Hugging Face's names and layout, each read when it is asked for, in its dtype on disk."""
    stored, by_paddlenlp = _read_stored(folder)
    return pdparams.converted(stored) if by_paddlenlp else _unwrapped(stored, folder)


def is_saved_by_paddlenlp(folder: Path) -> bool:
    return _read_stored(folder)[1]


def _unwrapped(stored: Mapping[str, np.ndarray], folder: Path) -> Mapping[str, np.ndarray]:
    """Without the name under which Lightning, DataParallel or torch.compile held the model."""
    prefixes = {found[1] for name in stored if (found := _FIRST_LAYER.match(name))}
    if len(prefixes) > 1:
        raise UsageError(
            f"The weights in {folder} hold several models, under {' and '.join(map(repr, sorted(prefixes)))}. "
            "Save the one that you want by itself."
        )
    if not (prefix := "".join(prefixes)):
        return stored
    logger.info("The names of the weights begin with %r, which is left out.", prefix)
    names = sorted(stored, key=lambda name: name.startswith(prefix))  # the model's own win over its wrapper's
    return LazyArrays({name.removeprefix(prefix): partial(stored.__getitem__, name) for name in names})


def _read_stored(folder: Path) -> tuple[Mapping[str, np.ndarray], bool]:
    for name, read in _READERS.items():
        whole, index = folder / name, folder / f"{name}.index.json"
        if whole.exists() or index.exists():
            stored = read(whole) if whole.exists() else _read_shards(index, read)
            return stored, read is read_pdparams or pdparams.is_used_by(stored)
    raise UsageError(
        f"{folder} has no weights: expected {' or '.join(_READERS)}, whole or sharded. "
        "Give the folder that the model was saved to."
    )


def _read_shards(index: Path, read: Reader) -> Mapping[str, np.ndarray]:
    try:
        shard_of = json.loads(index.read_bytes())["weight_map"]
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
