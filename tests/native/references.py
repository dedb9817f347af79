"""Writes tiny models and their results for the pinned environments, where transformers cannot compute them."""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from seqport import AutoModelForSeq2SeqLM
from tests import reference
from tests.native.common import SEARCHES, chinese_rows, loss_curve, trainer_for
from tests.rows import collate, random_rows
from tests.tokenization.folders import wordpiece_folder

SPECIAL_TOKENS = ["[PAD]", "[unused1]", "[unused2]", "[unused3]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write_variant(variant, folder):
    # paddlenlp's T5 knows no other distance.
    overrides = {"relative_attention_max_distance": 128} if "t5" in variant else {}
    reference.build(variant, **overrides).save_pretrained(folder)
    peer = reference.load(folder)
    batch = collate(peer, random_rows(5))
    loss, gradients = reference.gradients(peer, batch)
    np.savez(folder / "batch.npz", **batch)
    np.savez(folder / "gradients.npz", **gradients)
    np.save(folder / "logits.npy", reference.logits(peer, batch))
    results = {name: reference.generate(peer, batch, **settings) for name, settings in SEARCHES.items()}
    if variant in reference.FAMILIES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            built_in = AutoModelForSeq2SeqLM.from_pretrained(folder, backend="torch", device="cpu")
            results["built-in curve"] = loss_curve(trainer_for(built_in, scratch))
    (folder / "results.json").write_text(json.dumps(results | {"loss": loss}), encoding="utf-8")


def write_chinese(folder, model_type="pegasus", **sizes):
    """Like a Randeng-Pegasus repository: config.json, vocab.txt and pytorch_model.bin in the legacy format."""
    import torch
    import transformers

    tokens = [*SPECIAL_TOKENS, *sorted({character for row in chinese_rows() for character in "".join(row.values())})]
    wordpiece_folder(folder, model_type, tokens)
    sizes |= {"d_model": 32, "dropout": 0.0, "scale_embedding": True, "init_std": 0.1, "max_position_embeddings": 32}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokens), **sizes)
    torch.manual_seed(0)
    weights = transformers.AutoModelForSeq2SeqLM.from_config(config).state_dict()
    config.save_pretrained(folder)
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    return folder


if __name__ == "__main__":
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for variant in reference.VARIANTS:
        write_variant(variant, Path(sys.argv[1], variant))
    write_chinese(Path(sys.argv[1], "randeng"))
