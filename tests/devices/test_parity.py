"""The device against the same framework on the CPU, which the rest of the suite holds to transformers."""

import subprocess
import sys

import numpy as np
import pytest

from seqport import UsageError
from seqport.models.dropout import Dropout
from tests.devices import measures, tiny
from tests.rows import collate, loss_and_gradients


@pytest.fixture(scope="module")
def cpu_folder(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")  # filled by another process, because MindSpore cannot change device
    command = [sys.executable, "-m", measures.__name__, backend.name, folder]
    subprocess.run(command, cwd=tiny.ROOT, check=True, timeout=600)
    return folder


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def results(request, on_device, cpu_folder, tmp_path_factory):
    found = measures.measure(on_device, request.param, tmp_path_factory.mktemp("device"))
    with np.load(cpu_folder / f"{request.param}.npz") as expected:
        return {name: (np.asarray(found[name]), expected[name]) for name in expected}


@pytest.mark.parametrize("name", ["logits", "loss", "training"])
def test_values_are_those_of_the_cpu(results, name):
    np.testing.assert_allclose(*results[name], rtol=1e-4, atol=1e-4)


def test_gradients_are_those_of_the_cpu(results):
    found, expected = results["gradients"]
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["greedy", "beams"])
def test_summaries_are_those_of_the_cpu(results, name):
    np.testing.assert_array_equal(*results[name])


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_the_devices_own_dropout_follows_the_step_and_survives_recomputation(on_device, family):
    model = tiny.model(on_device, family, dropout=0.2)

    def run(step):
        dropout = Dropout(seed=1, step=step, on_host=False)
        dropout.reseed(on_device)
        loss, gradients = loss_and_gradients(model, collate(model, measures.ROWS[:3]), dropout=dropout)
        return np.concatenate([[loss], *(gradient.ravel() for gradient in gradients.values())])

    first, other = run(1), run(2)
    assert abs(other[0] - first[0]) > 1e-3
    model.gradient_checkpointing_enable()
    try:
        np.testing.assert_allclose(run(1), first, rtol=1e-4, atol=1e-5)
    except UsageError as refusal:  # by the older MindSpore of many Ascend images
        pytest.skip(str(refusal))
