"""How paddlenlp names and lays out the weights of T5, Pegasus and BART, against Hugging Face."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from seqport.weights.lazy import LazyArrays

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
