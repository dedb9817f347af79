"""Searches to try on a device, and the host's answer to each."""

import pytest

from tests.rows import collate, random_rows

SETTINGS = {
    "greedy": {"no_repeat_ngram_size": 2, "min_length": 5, "forced_bos_token_id": 9, "forced_eos_token_id": 11},
    "penalties": {"repetition_penalty": 1.6, "encoder_repetition_penalty": 1.2, "encoder_no_repeat_ngram_size": 2},
    "bans": {"bad_words_ids": [[5], [6, 7], [8, 99]], "suppress_tokens": [12, 99], "begin_suppress_tokens": [13]},
    "samples": {"do_sample": True, "seed": 3, "top_k": 9, "top_p": 0.9, "temperature": 2.0, "num_return_sequences": 2},
    "beams": {"num_beams": 3, "no_repeat_ngram_size": 2, "length_penalty": 2.0, "num_return_sequences": 2},
    "early": {"num_beams": 2, "early_stopping": True, "decoder_input_ids": [[7, 8]] * 3, "repetition_penalty": 1.3},
}


def batch_of(model, seed=0, longest=16):
    batch = collate(model, random_rows(3, seed, source=(longest - 7, longest)))
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def by_the_host(model, batch, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.backend.shapes, "stays_on_device", False)
        return model.generate(**batch, **settings)
