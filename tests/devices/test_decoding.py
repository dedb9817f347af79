"""The search that stays on the device, against the host's, which the rest of the suite holds to transformers."""

import gc
import weakref

import numpy as np
import pytest

from seqport.errors import NotFiniteError
from tests.devices import tiny
from tests.rows import collate, random_rows

SETTINGS = {
    "greedy": {"no_repeat_ngram_size": 2, "min_length": 5, "forced_bos_token_id": 9, "forced_eos_token_id": 11},
    "penalties": {"repetition_penalty": 1.6, "encoder_repetition_penalty": 1.2, "encoder_no_repeat_ngram_size": 2},
    "bans": {"bad_words_ids": [[5], [6, 7], [8, 99]], "suppress_tokens": [12, 99], "begin_suppress_tokens": [13]},
    "samples": {"do_sample": True, "seed": 3, "top_k": 9, "top_p": 0.9, "temperature": 2.0, "num_return_sequences": 2},
    "beams": {"num_beams": 3, "no_repeat_ngram_size": 2, "length_penalty": 2.0, "num_return_sequences": 2},
    "early": {"num_beams": 2, "early_stopping": True, "decoder_input_ids": [[7, 8]] * 3, "repetition_penalty": 1.3},
}
ENDS = [1, 20, 30]


def batch_of(model, seed=0, longest=16):
    batch = collate(model, random_rows(3, seed, source=(longest - 7, longest)))
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def by_the_host(model, batch, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.backend.shapes, "stays_on_device", False)
        return model.generate(**batch, **settings)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_tokens_are_those_of_the_hosts_search(on_device, name):
    model = tiny.model(on_device, "t5" if list(SETTINGS).index(name) % 2 else "pegasus")
    settings = SETTINGS[name] | {"max_length": 12, "eos_token_id": ENDS, "return_dict_in_generate": True}
    found, expected = model.generate(**batch_of(model), **settings), by_the_host(model, batch_of(model), **settings)
    np.testing.assert_array_equal(found.sequences, expected.sequences)
    if "num_beams" in settings:
        np.testing.assert_allclose(found.sequences_scores, expected.sequences_scores, rtol=1e-4)


def test_a_step_is_captured_once_for_each_shape_setting_and_model(on_device, monkeypatch, caplog):
    captures, capture = [], on_device.capture
    monkeypatch.setattr(on_device, "captures", True)
    monkeypatch.setitem(vars(on_device), "capture", lambda *given: captures.append(1) or capture(*given))
    for seed in (0, 1):
        model = tiny.model(on_device, seed=seed)
        prepared = model.prepare_weights()
        for size in (1, 2)[: 2 - seed]:
            for batch in (batch_of(model, 0), batch_of(model, 1)):
                settings = {"max_length": 6, "num_beams": 2, "no_repeat_ngram_size": size}
                found = model.generate(**batch, **settings, prepared=prepared)
                np.testing.assert_array_equal(found, by_the_host(model, batch, **settings))
    assert len(captures) == 3
    assert "could not be captured" not in caplog.text


def test_a_failed_capture_leaves_one_notice_and_the_same_tokens(on_device, monkeypatch, caplog):
    def fail_halfway(step, state):
        capture(lambda state: step(state) and 1 / 0, state)(state)

    capture = on_device.capture
    monkeypatch.setattr(on_device, "captures", True)
    monkeypatch.setitem(vars(on_device), "capture", fail_halfway)
    model = tiny.model(on_device)
    for length in (4, 5):
        found = model.generate(**batch_of(model), max_length=length)
        np.testing.assert_array_equal(found, by_the_host(model, batch_of(model), max_length=length))
    assert caplog.text.count("could not be captured (division by zero)") == 1


def test_steps_of_several_widths_take_turns(on_device, monkeypatch):
    """On a GPU they share their caches' memory, which must grow for the third."""
    monkeypatch.setattr(on_device, "captures", True)
    model = tiny.model(on_device)
    prepared = model.prepare_weights()
    for seed, longest in enumerate((32, 16, 64, 32, 16)):
        batch = batch_of(model, seed, longest)
        found = model.generate(**batch, max_length=6, num_beams=2, prepared=prepared)
        np.testing.assert_array_equal(found, by_the_host(model, batch, max_length=6, num_beams=2))
    assert len(prepared.steps) == 3


def test_prepared_weights_free_their_memory_without_a_garbage_collection(on_device):
    model = tiny.model(on_device)
    prepared = model.prepare_weights()
    gc.disable()
    try:
        model.generate(**batch_of(model), max_length=4, prepared=prepared)
        layers = weakref.ref(prepared.layers)
        del prepared
        assert layers() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("ends", "looks"), [(None, 3), (list(range(47)), 1)])
def test_the_host_looks_once_in_eight_steps_and_stops_when_all_rows_have_ended(on_device, monkeypatch, ends, looks):
    model, reads, read = tiny.model(on_device), [], on_device.to_numpy
    monkeypatch.setitem(vars(on_device), "to_numpy", lambda x: reads.append(1) or read(x))
    assert model.generate(**batch_of(model), max_length=26, eos_token_id=ends).shape[1] == (2 if ends else 26)
    assert len(reads) == looks + 2  # and at the end: whether all was finite, and the ids


def test_scores_that_are_not_finite_are_an_error(on_device):
    weights = tiny.model(on_device).state_dict()
    weights["decoder.final_layer_norm.weight"][0] = np.nan
    for beams in (1, 2):
        with pytest.raises(NotFiniteError):
            tiny.model(on_device, state_dict=weights).generate([[5, 6]], max_length=4, num_beams=beams)
