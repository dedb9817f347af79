"""Logits, gradients and saved folders against transformers."""

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM
from seqport.models.t5 import _buckets
from tests import reference
from tests.parity import assert_same_logits, assert_same_numbers
from tests.rows import collate, random_rows


@pytest.mark.parametrize("variant", reference.VARIANTS)
def test_tiny_models_match(tiny_model, tiny_folder, variant):
    model = tiny_model(variant)
    assert_same_numbers(model, reference.load(tiny_folder(variant)), collate(model, random_rows(5)))


@pytest.mark.parametrize("variant", reference.VARIANTS)
def test_a_saved_folder_opens_unchanged_in_transformers_and_here(tiny_model, tiny_folder, variant, tmp_path, caplog):
    model = tiny_model(variant)
    batch = collate(model, random_rows(3))
    expected = reference.logits(reference.load(tiny_folder(variant)), batch)
    model.save_pretrained(tmp_path)

    np.testing.assert_array_equal(reference.logits(reference.load(tmp_path), batch), expected)
    reopened = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=model.backend)
    np.testing.assert_allclose(model.backend.to_numpy(reopened(**batch).logits), expected, atol=1e-4)
    assert reopened.trainable_parameters().keys() == model.trainable_parameters().keys()
    assert not [record for record in caplog.records if record.name.startswith("seqport")]


@pytest.mark.parametrize(("count", "reach"), [(32, 128), (8, 12), (64, 256), (32, 64), (16, 32)])
@pytest.mark.parametrize("bidirectional", [True, False])
def test_t5_position_buckets_match(count, reach, bidirectional):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    expected = T5Attention._relative_position_bucket(torch.arange(-reach, reach + 1), bidirectional, count, reach)
    assert _buckets(count, reach, bidirectional).tolist() == expected.tolist()


def test_pegasus_resized_beyond_its_positions_matches(tiny_model, tiny_folder, tmp_path):
    model, peer = tiny_model("pegasus"), reference.load(tiny_folder("pegasus"))
    model.resize_position_embeddings(70)
    peer.resize_position_embeddings(70)
    batch = collate(model, random_rows(2, source=(50, 70), target=(45, 60)))
    assert_same_numbers(model, peer, batch)
    model.save_pretrained(tmp_path)
    np.testing.assert_allclose(
        reference.logits(reference.load(tmp_path), batch), reference.logits(peer, batch), atol=1e-5
    )


@pytest.mark.slow
def test_pegasus_at_the_sizes_of_randeng_238m_matches(backend, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 50000, "d_model": 768, "max_position_embeddings": 1024, "init_std": 0.05}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 12, f"{side}_attention_heads": 12, f"{side}_ffn_dim": 3072}
    config = transformers.PegasusConfig(activation_function="relu", scale_embedding=True, **sizes)
    peer = transformers.PegasusForConditionalGeneration(config).eval()
    peer.save_pretrained(tmp_path)
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend)
    batch = collate(model, random_rows(3, source=(40, 200), vocabulary=50000))

    assert_same_logits(model, peer, batch)
    settings = {"num_beams": 4, "max_length": 16, "no_repeat_ngram_size": 2}
    found = model.generate(batch["input_ids"], batch["attention_mask"], **settings)
    assert reference.up_to_end(found, 1) == reference.generate(peer, batch, **settings)

    # Rounding flips a few of so many ReLU gates, which puts transformers' own gradient 1e-4 from its float64 one.
    smooth = {"activation_function": "gelu"}
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, backend=backend, **smooth)
    assert_same_numbers(model, reference.load(tmp_path, **smooth), batch)
