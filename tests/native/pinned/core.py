"""The built-in models on our oldest MindSpore, transformers and NumPy, with no torch installed."""

import importlib

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM
from tests import reference
from tests.native.common import SEARCHES, assert_memorised, loss_curve, memorising_flags, run_script, trainer_for, words
from tests.rows import loss_and_gradients


@pytest.mark.parametrize("variant", reference.VARIANTS)
def test_logits_gradients_and_summaries_match_transformers(backend, expected):
    model, batch = AutoModelForSeq2SeqLM.from_pretrained(expected.folder, backend=backend), expected.batch
    with backend.no_grad():
        np.testing.assert_allclose(backend.to_numpy(model(**batch).logits), expected.logits, atol=1e-4, rtol=0)

    loss, gradients = loss_and_gradients(model, batch)
    assert loss == pytest.approx(expected.results["loss"], abs=1e-4)
    assert gradients.keys() == expected.gradients.keys()
    assert reference.relative_error(gradients, expected.gradients) < 1e-4

    for name, settings in SEARCHES.items():
        found = model.generate(batch["input_ids"], batch["attention_mask"], **settings)
        assert reference.up_to_end(found, model.config.eos_token_id) == expected.results[name]


@pytest.mark.parametrize("variant", ["t5", "pegasus"])
def test_training_follows_the_curve_on_torch(backend, expected, tmp_path):
    model = AutoModelForSeq2SeqLM.from_pretrained(expected.folder, backend=backend)
    assert loss_curve(trainer_for(model, tmp_path)) == pytest.approx(expected.results["built-in curve"], abs=1e-4)


def test_a_legacy_randeng_folder_memorises_chinese_titles_without_torch(backend, references, tmp_path):
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("torch")
    folder = references / "randeng"
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", "pytorch_model.bin", "vocab.txt"]

    run_script("--backend", backend.name, *words(memorising_flags(folder, tmp_path)))
    assert_memorised(tmp_path / "out")
