"""Diverse beam search against transformers 4.

4.57 fetches this loop from the hub. 4.55 has it built in, on the scorer and the penalty that 4.57 still has.
"""

import json

import numpy as np
import pytest

from tests import reference
from tests.integration import transformers_4
from tests.rows import collate, random_rows

PROGRAM = """
import json, sys, torch
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1]).eval()
batch = {name: torch.tensor(rows) for name, rows in json.loads(sys.argv[2]).items()}
outputs = [model.generate(**batch, **settings, output_scores=True) for settings in json.loads(sys.argv[3])]
print(json.dumps([[output.sequences.tolist(), output.sequences_scores.tolist()] for output in outputs]))
"""
SHARED = {"max_length": 14, "eos_token_id": 20, "forced_eos_token_id": None, "return_dict_in_generate": True}
SETTINGS = [
    {"num_beams": 4, "num_beam_groups": 4, "diversity_penalty": 1.0, "num_return_sequences": 4},
    {"num_beams": 6, "num_beam_groups": 2, "diversity_penalty": 0.3, "no_repeat_ngram_size": 1, "length_penalty": 2.0},
    {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 2.0, "num_return_sequences": 5, "early_stopping": True},
    {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 0.7, "repetition_penalty": 1.5, "min_length": 5},
    {
        "num_beams": 4,
        "num_beam_groups": 2,
        "diversity_penalty": 1.0,
        "forced_bos_token_id": 9,
        "forced_eos_token_id": 20,
    },
    {
        "num_beams": 3,
        "num_beam_groups": 3,
        "diversity_penalty": 0.5,
        "no_repeat_ngram_size": 1,
        "early_stopping": "never",
    },
]
SETTINGS = [SHARED | settings for settings in SETTINGS]


def test_the_tokens_and_scores_are_those_of_transformers(backend, tiny_model, tiny_folder):
    model = tiny_model("bart")
    batch = {name: x for name, x in collate(model, random_rows(5)).items() if name in ("input_ids", "attention_mask")}
    words = (tiny_folder("bart"), json.dumps({name: x.tolist() for name, x in batch.items()}), json.dumps(SETTINGS))
    lengths = set()
    for settings, (ids, scores) in zip(SETTINGS, transformers_4.run(PROGRAM, *words, release="4.55.0"), strict=True):
        found, expected = model.generate(**batch, **settings), reference.up_to_end(np.array(ids), 20)
        assert reference.up_to_end(found.sequences, 20) == expected, settings
        assert found.sequences_scores == pytest.approx(scores, abs=1e-4)
        lengths |= set(map(len, expected))
    assert len(lengths) > 2
