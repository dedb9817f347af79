"""The CPU kernels give the portable path's results, and give way to it when a framework lacks what they call."""

import functools
import importlib
import pkgutil
import sys

import numpy as np
import pytest

from seqport import backends, get_backend
from seqport.backends.cpu.kernels import CpuKernels
from seqport.models.dropout import Dropout
from tests import reference
from tests.devices import tiny
from tests.rows import collate, loss_and_gradients, random_rows

# Each as its owner and its name. CONTRIBUTING.md lists the same.
PRIVATE_CALLS = {
    "torch": [("torch:ops.mkldnn", "_linear_pointwise"), ("torch:ops.mkldnn", "_reorder_linear_weight")],
    "mindspore": [
        ("mindspore:common", "_grad_function"),
        ("mindspore:common._grad_function", "_Function"),
        ("mindspore:common.api", "_pynative_executor"),
        ("mindspore:common.api._pynative_executor", "enable_grad"),
        ("mindspore:common.api._pynative_executor", "grad_flag"),
        ("mindspore:common.api._pynative_executor", "set_cell_use_dynamic_shape_process"),
        ("mindspore:Tensor", "_data_ptr"),
    ],
    "paddle": [("paddle:Tensor", "get_tensor"), ("paddle:Tensor", "data_ptr"), ("paddle:base.core.DenseTensor", "set")],
}


def remove(patch, owner, name):
    """Deleting would not do: some of these are inherited, and torch looks its operators up again."""

    def missing(_):
        raise AttributeError(f"this release has no {name}")

    if isinstance(owner, type):
        patch.setattr(owner, name, property(missing))
    elif isinstance(owner, type(sys)) and name in vars(owner) and not hasattr(type(owner), "__getattr__"):
        patch.delattr(owner, name)
    else:
        patch.setattr(owner, "__class__", type("Lacking", (type(owner),), {name: property(missing)}))


def results(backend, family):
    model = tiny.model(backend, family, dropout=0.1)
    batch = collate(model, random_rows(3))
    tokens = [model.generate(batch["input_ids"], max_length=6, num_beams=beams).tolist() for beams in (1, 2)]
    return *loss_and_gradients(model, batch, dropout=Dropout(1, 7)), tokens


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_both_paths_give_the_same_loss_gradients_and_tokens(backend, family):
    quick, portable = (get_backend(backend.name, "cpu", portable_kernels=choice) for choice in (False, True))
    assert (quick.portable_kernels, portable.portable_kernels, portable.static_shapes) == (False, True, False)
    loss, gradients, tokens = results(quick, family)
    portable_loss, portable_gradients, portable_tokens = results(portable, family)
    assert loss == pytest.approx(portable_loss, abs=1e-5)
    assert reference.relative_error(gradients, portable_gradients) < 1e-5
    assert tokens == portable_tokens


def test_a_release_without_a_private_call_gives_the_portable_path_and_one_notice(backend, caplog):
    module = importlib.import_module(f"seqport.backends.cpu.{backend.name}")
    if not getattr(module, "_HAS_ONEDNN", True):
        pytest.skip("without oneDNN, torch's kernels make no private call")
    ones = np.ones((2, 3), np.float32)
    for owner, name in PRIVATE_CALLS[backend.name]:
        caplog.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backends, "_create", functools.cache(backends._create.__wrapped__))
            patch.delitem(sys.modules, module.__name__)
            patch.setattr(backends.cpu, backend.name, module)  # so that it is put back
            remove(patch, pkgutil.resolve_name(owner), name)
            chosen = get_backend(backend.name, "cpu")
            assert chosen is get_backend(backend.name, "cpu") is get_backend(backend.name, "cpu", portable_kernels=True)
        assert [name in message for message in caplog.messages] == [True], name

        # With the call back, since the framework's own code may use it too.
        x = chosen.parameter(ones)
        _, (gradient,) = chosen.value_and_grad(lambda b=chosen, x=x: b.sum(b.linear(x, x)), [x])
        np.testing.assert_array_equal(chosen.to_numpy(gradient), 4 * ones)


def test_kernels_that_the_framework_would_hide_are_refused(backend):
    portable = type(get_backend(backend.name, "cpu", portable_kernels=True))
    with pytest.raises(TypeError, match="kernels first"):
        type("Backwards", (portable, CpuKernels), {})
