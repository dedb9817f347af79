"""What reaches an accelerator: few shapes, for Ascend may compile each, no float64, and no wait inside a layer."""

import contextlib
import inspect

import numpy as np
import pytest

from seqport import get_backend
from seqport.backends import Backend
from seqport.backends.shapes import ShapePolicy
from tests.devices import tiny
from tests.rows import collate, loss_and_gradients, random_rows

OPERATIONS = [name for name, _ in inspect.getmembers(Backend, inspect.isfunction) if not name.startswith("_")]
OPERATIONS.remove("fused_attention")  # a step inside `attention`, which is counted with the same shapes
OPERATIONS.remove("indices")  # likewise, inside `take`
OPERATIONS.remove("gather")  # likewise, inside `take` and `write_at`
# The bounds of CONTRIBUTING.md.
SHAPES_FOR_A_PAIR_OF_WIDTHS = 100
SHAPES_FOR_A_DECODE = 150  # with those of the search itself


@pytest.fixture
def static(backend):
    return get_backend(backend.name, backend.device, static_shapes=True)


def arrays_in(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from arrays_in(value)
        elif getattr(value, "ndim", 0):
            yield value


@contextlib.contextmanager
def recorded(backend):
    """Each call on the backend, as its name and the shapes and dtypes of what went in and came out."""
    calls = []

    def recording(name, operation):
        def call(*arguments, **options):
            result = operation(*arguments, **options)
            calls.append((name, *((tuple(x.shape), str(x.dtype)) for x in arrays_in([*arguments, result]))))
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setitem(vars(backend), name, recording(name, getattr(backend, name)))
        yield calls


def shapes_of_an_epoch(model, folder, rows):
    trainer = tiny.trainer(model, folder, rows, num_train_epochs=1, train_sampling_strategy="sequential")
    with recorded(model.backend) as calls:
        trainer.train()
    return set(calls)


def shapes_of_decoding(model, folder, rows, beams):
    trainer = tiny.trainer(model, folder, None, generation_max_length=21, generation_num_beams=beams)
    with recorded(model.backend) as calls:
        trainer.predict([{"input_ids": row["input_ids"]} for row in rows], min_length=20, no_repeat_ngram_size=2)
    return set(calls)


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.needs_no_values
def test_a_ragged_epoch_brings_no_shape_beyond_those_of_its_widths(static, family, tmp_path):
    model = tiny.model(static, family, dropout=0.1)
    widths = [(source, target) for source in (16, 32, 64) for target in (16, 32)]
    one_batch_of_each = [{"input_ids": [5] * s, "labels": [6] * t} for s, t in widths for _ in range(4)]
    ragged = sorted(random_rows(45, source=(5, 41), target=(2, 21)), key=lambda row: len(row["input_ids"]))

    known = shapes_of_an_epoch(model, tmp_path / "even", one_batch_of_each)
    assert len(known) <= SHAPES_FOR_A_PAIR_OF_WIDTHS * len(widths)
    assert shapes_of_an_epoch(model, tmp_path / "ragged", ragged) <= known


@pytest.mark.parametrize(("family", "beams"), [("t5", 3), ("bart", 1)])
@pytest.mark.needs_no_values
def test_decoding_brings_no_shape_for_a_new_length_or_step(static, family, beams, tmp_path):
    model = tiny.model(static, family)
    known = shapes_of_decoding(model, tmp_path, [{"input_ids": [5] * 32}] * 2, beams)
    assert len(known) <= SHAPES_FOR_A_DECODE
    later = shapes_of_decoding(model, tmp_path, random_rows(3, source=(17, 33)), beams)
    assert later <= known
    assert {call[0] for call in known - later} <= {"asarray"}  # constants go to the device once


@pytest.mark.needs_no_values
def test_without_static_shapes_the_count_does_grow(backend, tmp_path):
    model = tiny.model(get_backend(backend.name, backend.device, static_shapes=False))
    few, more = (shapes_of_an_epoch(model, tmp_path / str(n), random_rows(n, source=(5, 61))) for n in (4, 16))
    assert not more <= few


def test_the_cache_is_written_by_index_and_never_by_a_moving_slice(static, monkeypatch):
    expected = np.zeros((2, 2, 6, 3), np.float32)
    cache = static.asarray(expected.copy())
    monkeypatch.setattr(type(cache), "__setitem__", lambda *_: pytest.fail("a slice was assigned to"))
    for start in (0, 2, 4):
        expected[:, :, start : start + 2] = values = np.random.default_rng(start).random((2, 2, 2, 3), np.float32)
        cache = static.write_at(cache, start, static.asarray(values))
        np.testing.assert_array_equal(static.to_numpy(cache), expected)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.needs_no_values
def test_no_layer_waits_for_the_host_or_computes_in_float64(on_device, family):
    model = tiny.model(on_device, family)
    batch = collate(model, random_rows(3))
    with recorded(on_device) as training:
        loss_and_gradients(model, batch)
    with recorded(on_device) as decoding:
        model.generate(batch["input_ids"], min_length=6, max_length=6)

    names = [call[0] for call in training]
    assert not {"to_numpy", "topk"} & set(names[: names.index("value_and_grad")])
    if on_device.searches_on_device:  # It reads at the end whether all was finite, and the ids.
        assert [call[0] for call in decoding].count("to_numpy") == 2
    assert not any("float64" in str(call).lower() for call in training + decoding)


def test_a_gpu_gets_few_widths_and_pads_by_less_than_half():
    widths = {length: ShapePolicy().batch_width(length) for length in range(1, 1025)}
    assert sorted(set(widths.values())) == [16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
    assert all(length <= width < max(17, 1.5 * length) for length, width in widths.items())
