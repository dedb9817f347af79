"""A folder in paddlenlp's layout opens on every backend. pinned/only_paddlenlp.py has those that it really wrote."""

import pickle
import shutil

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM
from seqport.weights import read_weights

TO_PADDLENLP = {
    "model.": "pegasus.",
    "encoder.layers": "encoder.encoder.layers",
    "decoder.layers": "decoder.decoder.layers",
    "encoder.embed_positions": "encoder.encoder_embed_positions",
    "decoder.embed_positions": "decoder.decoder_embed_positions",
    "encoder.layer_norm": "encoder.encoder_layernorm",
    "decoder.layer_norm": "decoder.decoder_layernorm",
    "self_attn_layer_norm": "norm1",
    "encoder_attn_layer_norm": "norm2",
    "encoder_attn": "cross_attn",
    ".fc": ".linear",
    "lm_head.weight": "lm_head_weight",
}


def paddlenlp_entry(variant, name, array):
    is_linear = array.ndim == 2 and not any(word in name for word in ("shared", "embed", "bias"))
    if "t5" in variant:
        return name if name == "lm_head.weight" else f"t5.{name}", array.T if is_linear else array
    for ours, theirs in (TO_PADDLENLP | {"final_layer_norm": "norm3" if "decoder" in name else "norm2"}).items():
        name = name.replace(ours, theirs)
    return name, array.T if is_linear and name != "lm_head_weight" else array


@pytest.mark.parametrize("variant", ["t5-1.1", "pegasus-untied"])
def test_pdparams_give_the_same_model_as_safetensors(backend, tiny_model, tiny_folder, variant, tmp_path):
    folder = tiny_folder(variant)
    shutil.copy(folder / "config.json", tmp_path)
    state = dict(paddlenlp_entry(variant, name, array) for name, array in read_weights(folder).items())
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(state, protocol=4))

    found = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend).state_dict()
    np.testing.assert_equal(found, tiny_model(variant).state_dict())
