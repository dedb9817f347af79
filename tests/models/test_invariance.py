"""A row's loss and its dropout depend on the row, and not on how it was batched."""

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM
from seqport.backends import get_backend
from seqport.models.dropout import Dropout
from tests import reference
from tests.rows import collate, loss_and_gradients, random_rows

ROWS = random_rows(4)


def summed_loss(model, batch, dropout=None):
    return float(model.backend.to_numpy(model.loss(batch, dropout=dropout)[0]))


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_dropout_ignores_padding_and_the_split_into_micro_batches(tiny_model, variant):
    model = tiny_model(variant, dropout=0.2)
    whole = summed_loss(model, collate(model, ROWS), Dropout(seed=1, step=7))

    padded = summed_loss(model, collate(model, ROWS, padding="max_length", max_length=40), Dropout(1, 7))
    parts = [summed_loss(model, collate(model, ROWS[a:b]), Dropout(1, 7, first_row=a)) for a, b in [(0, 1), (1, 4)]]
    assert padded == pytest.approx(whole, rel=1e-6)
    assert sum(parts) == pytest.approx(whole, rel=1e-6)
    for other in (None, Dropout(2, 7), Dropout(1, 8), Dropout(1, 7, first_row=1)):
        assert summed_loss(model, collate(model, ROWS), other) != pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_dropout_is_the_same_on_torch_and_under_the_other_shape_policy(tiny_model, tiny_folder, backend, variant):
    model = tiny_model(variant, dropout=0.2)
    batch = collate(model, ROWS)
    loss, gradients = loss_and_gradients(model, batch, dropout=Dropout(1, 7))
    on_torch = get_backend("torch", "cpu", portable_kernels=not backend.portable_kernels)
    for other in (on_torch, get_backend(backend.name, backend.device, static_shapes=not backend.static_shapes)):
        assert other is not backend
        twin = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(variant, dropout=0.2), backend=other)
        twin_loss, twin_gradients = loss_and_gradients(twin, batch, dropout=Dropout(1, 7))
        assert loss == pytest.approx(twin_loss, abs=1e-5)
        assert reference.relative_error(gradients, twin_gradients) < 1e-5


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_dropout_is_applied_where_transformers_applies_it(tiny_model, tiny_folder, variant, monkeypatch):
    """With masks that keep everything, dropout only scales, so both can be compared exactly."""
    import torch

    model = tiny_model(variant, dropout=0.2)
    peer = reference.load(tiny_folder(variant, dropout=0.2), attn_implementation="eager").train()
    monkeypatch.setattr(Dropout, "draw", lambda self, keep, *site: keep.fill(True))
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p=0.5, training=True, inplace=False: x / (1 - p))
    batch = collate(model, ROWS)
    loss, _ = loss_and_gradients(model, batch, dropout=Dropout(1, 1))
    assert loss == pytest.approx(reference.gradients(peer, batch)[0], abs=1e-4)


def test_a_mask_drops_its_share_and_differs_by_site():
    masks = [np.zeros((300, 333), bool) for _ in range(2)]
    for site, mask in zip("ab", masks, strict=True):
        Dropout(seed=0, step=0).draw(mask, 0, site, rate=0.1)
    assert masks[0].mean() == pytest.approx(0.9, abs=0.003)
    assert (masks[0] & masks[1]).mean() == pytest.approx(0.81, abs=0.004)


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_padding_on_the_left_changes_nothing(tiny_model, variant):
    model = tiny_model(variant)
    batch = collate(model, ROWS)
    left = dict(batch)
    for name in ("input_ids", "attention_mask"):
        pads = (batch["attention_mask"] == 0).sum(1)
        left[name] = np.stack([np.roll(row, shift) for row, shift in zip(batch[name], pads, strict=True)])
    assert summed_loss(model, left) == summed_loss(model, batch)


@pytest.mark.parametrize("variant", reference.FAMILIES)
@pytest.mark.parametrize("on_host", [True, False])
def test_gradient_checkpointing_changes_no_loss_or_gradient(tiny_model, variant, on_host):
    model, dropout = tiny_model(variant, dropout=0.2), Dropout(1, 7, on_host=on_host)
    results = []
    for _ in range(2):
        dropout.reseed(model.backend)
        results.append(loss_and_gradients(model, collate(model, ROWS), dropout=dropout))
        model.gradient_checkpointing_enable()
    assert results[0][0] == results[1][0]
    assert reference.relative_error(results[0][1], results[1][1]) < 1e-6


def test_a_batch_without_target_tokens_adds_zero(tiny_model):
    model = tiny_model()
    batch = collate(model, ROWS)
    batch["labels"][:] = -100
    loss, count = model.loss(batch)
    assert (float(model.backend.to_numpy(loss)), count) == (0, 0)
