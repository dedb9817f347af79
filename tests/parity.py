"""Holding one of our models to its twin in transformers."""

import numpy as np
import pytest

from tests import reference
from tests.rows import loss_and_gradients


def assert_same_logits(model, peer, batch):
    with model.backend.no_grad():
        output = model(**batch)
    expected = reference.logits(peer, batch)
    # Pretrained logits reach 50, where float32 itself is good to little better than 1e-4.
    assert np.abs(model.backend.to_numpy(output.logits) - expected).max() < 1e-4 * max(1, expected.std())
    return output


def assert_same_numbers(model, peer, batch):
    output = assert_same_logits(model, peer, batch)
    loss, gradients = loss_and_gradients(model, batch)
    expected_loss, expected_gradients = reference.gradients(peer, batch)
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    assert float(model.backend.to_numpy(output.loss)) == pytest.approx(expected_loss, abs=1e-4)
    assert gradients.keys() == expected_gradients.keys()
    assert reference.relative_error(gradients, expected_gradients) < 1e-4


def generate(model, batch, **settings):
    tokens = model.generate(batch["input_ids"], batch["attention_mask"], **settings)
    return reference.up_to_end(tokens, model.generation_config.eos_token_id)
