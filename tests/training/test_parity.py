"""Whole runs against transformers' own trainer."""

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM
from seqport.collators import DataCollatorForSeq2Seq
from seqport.training.schedules import SCHEDULES, Schedule
from tests import reference
from tests.training.runs import logged, trained
from tests.training.upstream import TEN_STEPS, assert_same_run, upstream


@pytest.mark.parametrize("variant", reference.VARIANTS)
def test_ten_steps_of_adamw(tiny_model, tiny_folder, tmp_path, variant):
    ours = trained(tiny_model(variant), tmp_path / "ours", **TEN_STEPS)
    assert_same_run(ours, upstream(ours.model, tiny_folder(variant), tmp_path / "theirs"))


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("t5", {"optim": "adafactor"}),
        ("pegasus", {"optim": "adafactor", "lr_scheduler_type": "cosine", "max_grad_norm": 0}),
        ("bart", {"label_smoothing_factor": 0.1, "adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 1e-3}),
    ],
)
def test_ten_steps_with_other_settings(tiny_model, tiny_folder, tmp_path, variant, settings):
    ours = trained(tiny_model(variant), tmp_path / "ours", **TEN_STEPS | settings)
    assert_same_run(ours, upstream(ours.model, tiny_folder(variant), tmp_path / "theirs", **settings))


def test_accumulation_equals_the_large_batch(tiny_model, tiny_folder, tmp_path):
    split = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    ours = trained(tiny_model(), tmp_path / "ours", **TEN_STEPS | split)
    assert_same_run(ours, upstream(ours.model, tiny_folder("t5"), tmp_path / "theirs"))


@pytest.mark.parametrize("variant", reference.FAMILIES)
def test_with_dropout_the_curve_is_the_same_on_torch_whatever_the_padding_or_accumulation(
    tiny_model, tiny_folder, tmp_path, variant
):
    on_torch = AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(variant, dropout=0.1), backend="torch", device="cpu")
    expected = logged(trained(on_torch, tmp_path / "torch"))

    model = tiny_model(variant, dropout=0.1)
    padded = DataCollatorForSeq2Seq(model=model, padding="max_length", max_length=40)
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "full_determinism": True}
    found = logged(trained(model, tmp_path / "split", data_collator=padded, gradient_checkpointing=True, **split))
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("warmup", [0, 4])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in SCHEDULES),
        ("cosine", {"num_cycles": 1.5}),
        ("cosine_with_restarts", {"num_cycles": 3}),
        ("polynomial", {"power": 2.0, "lr_end": 0.01}),
        ("inverse_sqrt", {"timescale": 7}),
    ],
)
def test_schedules_match_step_for_step(kind, options, warmup):
    import torch
    import transformers

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    peer = transformers.get_scheduler(kind, optimizer, warmup, 20, scheduler_specific_kwargs=options)
    for step in range(20):
        assert Schedule(kind, 0.1, warmup, 20, options).rate(step) == pytest.approx(peer.get_last_lr()[0], abs=1e-12)
        optimizer.step()
        peer.step()
