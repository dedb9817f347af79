"""Banned and favoured tokens, prompts, scores and GenerationConfig, against transformers."""

import numpy as np
import pytest

from seqport import GenerationConfig, Seq2SeqTrainingArguments, UsageError
from tests import reference
from tests.parity import generate
from tests.rows import collate, random_rows

SEARCHES = [{"max_length": 10}, {"max_length": 10, "num_beams": 3}]


@pytest.fixture(params=["t5", "bart"])
def pair(request, tiny_model, tiny_folder):
    """The rows have one length, because transformers' rules about the source count its padding."""
    model = tiny_model(request.param)
    return model, reference.load(tiny_folder(request.param)), collate(model, random_rows(4, source=(25, 26)))


@pytest.mark.parametrize("search", SEARCHES, ids=["greedy", "beams"])
def test_each_rule_gives_the_tokens_of_transformers(pair, search):
    model, peer, batch = pair
    plain = reference.generate(peer, batch, **search)
    # Sources that hold what the model likes to write, so that the rules about them have something to act on.
    echoing = batch | {"input_ids": np.array([(row[1:-1] * 25)[:25] or [5] * 25 for row in plain])}
    words = [row[1:3] for row in plain] + [plain[0][2:5], [plain[1][1]], [model.config.eos_token_id]]
    for rows, rule in [
        (batch, {"bad_words_ids": words}),
        (batch, {"suppress_tokens": [row[1] for row in plain]}),
        (batch, {"begin_suppress_tokens": [row[1] for row in plain]}),
        (batch, {"encoder_repetition_penalty": 3.0, "repetition_penalty": 1.2}),
        (echoing, {"encoder_repetition_penalty": 0.2}),
        (echoing, {"encoder_no_repeat_ngram_size": 1}),
        (echoing, {"encoder_no_repeat_ngram_size": 2}),
    ]:
        expected = reference.generate(peer, rows, **search, **rule)
        assert expected != reference.generate(peer, rows, **search), rule
        assert generate(model, rows, **search, **rule) == expected, rule


@pytest.mark.parametrize(
    "search",
    [
        *SEARCHES,
        {"max_new_tokens": 5, "min_new_tokens": 4, "forced_bos_token_id": 9, "no_repeat_ngram_size": 1},
        {"max_new_tokens": 6, "num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
    ],
    ids=str,
)
@pytest.mark.parametrize("has_start", [True, False])
def test_a_prompt_is_continued_as_in_transformers(pair, search, has_start):
    import torch

    model, peer, batch = pair
    prompts = np.array([[model.config.decoder_start_token_id, 10 + row, 20] for row in range(4)])[:, not has_start :]
    expected = reference.generate(peer, batch, decoder_input_ids=torch.tensor(prompts), **search)
    assert generate(model, batch, decoder_input_ids=prompts, **search) == expected


def test_samples_continue_a_prompt_and_keep_to_the_rules(tiny_model):
    settings = {"do_sample": True, "top_k": 0, "temperature": 9.0, "num_return_sequences": 20, "max_new_tokens": 3}
    ids = tiny_model().generate([[5, 6]], decoder_input_ids=[[7, 8]], suppress_tokens=list(range(44)), **settings)
    assert {tuple(row) for row in ids[:, :3].tolist()} == {(0, 7, 8)}
    assert set(ids[:, 3:].flat) == {44, 45, 46}


@pytest.mark.parametrize("prompt", [None, [[12, 13]] * 4])
def test_sequences_scores_are_those_of_transformers(pair, prompt):
    import torch

    model, peer, batch = pair
    sources = {name: batch[name] for name in ("input_ids", "attention_mask")}
    settings = {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 1.5, "max_length": 9}
    settings |= {"return_dict_in_generate": True, "output_scores": True}
    settings |= {"decoder_input_ids": torch.tensor(prompt)} if prompt else {}
    ours, theirs = model.generate(**sources, **settings), peer.generate(**reference.tensors(sources), **settings)
    np.testing.assert_allclose(ours.sequences_scores, theirs.sequences_scores.numpy(), atol=1e-4)
    end = model.config.eos_token_id
    assert reference.up_to_end(ours["sequences"], end) == reference.up_to_end(theirs.sequences, end)


def test_a_generation_config_lies_over_the_models_own_wherever_it_is_given(pair, tmp_path):
    import transformers

    model, peer, batch = pair
    settings = {"num_beams": 3, "max_new_tokens": 6, "no_repeat_ngram_size": 1, "use_cache": True}
    expected = reference.generate(peer, batch, generation_config=transformers.GenerationConfig(**settings))
    GenerationConfig(**settings).save_pretrained(tmp_path)
    assert transformers.GenerationConfig.from_pretrained(tmp_path).num_beams == 3
    kinds = (GenerationConfig(**settings), transformers.GenerationConfig(**settings))
    for config in (*kinds, GenerationConfig.from_pretrained(tmp_path)):
        assert generate(model, batch, generation_config=config) == expected
    peer.generation_config.forced_eos_token_id = None  # assigning replaces all but the token ids
    expected = reference.generate(peer, batch, **settings)
    for config in kinds:
        model.generation_config = config
        assert generate(model, batch) == expected


def test_the_trainer_takes_only_what_a_generation_config_sets():
    args = Seq2SeqTrainingArguments(generation_config=GenerationConfig(num_beams=1))
    assert args.generation_settings() == {"num_beams": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bad_words_ids": [5, 6]}, "a list of lists"),
        ({"suppress_tokens": ["the"]}, "a list of token ids"),
        ({"decoder_input_ids": [[5], [5, 6]]}, "2 rows of one length"),
        ({"decoder_input_ids": [[5, 6]] * 2, "max_length": 3}, "Set `max_new_tokens`"),
        ({"decoder_input_ids": [[99]] * 2}, "outside the model's vocabulary"),
    ],
)
def test_rules_that_cannot_work_are_explained(tiny_model, settings, message):
    with pytest.raises(UsageError, match=message):
        tiny_model().generate([[5, 6], [7, 8]], **settings)
