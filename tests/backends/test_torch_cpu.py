"""torch multiplies differently on AMD's processors and on Intel's. Both ways must be right on any machine."""

import pytest

from seqport import AutoModelForSeq2SeqLM
from tests import reference
from tests.parity import assert_same_numbers, generate
from tests.rows import collate, random_rows


@pytest.mark.parametrize("variant", ["t5", "bart"])
@pytest.mark.parametrize("mkl_is_slow", [False, True])
def test_either_vendors_kernels_match_transformers(tiny_folder, variant, mkl_is_slow, monkeypatch):
    monkeypatch.setattr("seqport.backends.cpu.torch._MKL_IS_SLOW", mkl_is_slow)
    model = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(variant), backend="torch", device="cpu")
    peer, batch = reference.load(tiny_folder(variant)), collate(model, random_rows(5))
    assert_same_numbers(model, peer, batch)
    for beams in (1, 3):
        settings = {"num_beams": beams, "max_length": 12}
        assert generate(model, batch, **settings) == reference.generate(peer, batch, **settings)
