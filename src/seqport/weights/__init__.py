"""The weights in a model's folder as NumPy arrays, whichever format they are in, whole or sharded."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from seqport import hub
from seqport.errors import UsageError
from seqport.weights.lazy import LazyArrays, damaged
from seqport.weights.pickles import read_pdparams, read_torch_bin
from seqport.weights.safetensors_file import read_safetensors, write_safetensors

__all__ = ["read_safetensors", "read_weights", "write_safetensors"]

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
    return _from_paddlenlp(stored) if by_paddlenlp else _unwrapped(stored, folder)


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
            # paddlenlp can write safetensors too, and then only the names give it away.
            return stored, read is read_pdparams or any(re.match(r"(m?t5|pegasus|bart)\.", key) for key in stored)
    if (folder / hub.CTRANSLATE2_WEIGHTS).exists():
        raise UsageError(f"{folder} is in CTranslate2's format, whose weights cannot be read. Give the original model.")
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


# paddlenlp's names and layout

# These are applied in order. A checkpoint without a head lacks the first part of each name.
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


def _from_paddlenlp(stored: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    def read(name: str) -> np.ndarray:
        return flipped(name, stored[name])

    return LazyArrays({hugging_face_name(name): partial(read, name) for name in stored})
