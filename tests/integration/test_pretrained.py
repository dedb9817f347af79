"""Published checkpoints against transformers."""

import pytest

from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq
from seqport.models.decoding import Decoding
from tests import reference
from tests.parity import assert_same_numbers, generate
from tests.texts import ARTICLES, PRETRAINED, SUMMARIES


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_models_match(backend, name):
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(name, backend=backend),
        AutoTokenizer.from_pretrained(name),
    )
    rows = [tokenizer(text, text_target=summary) for text, summary in zip(ARTICLES, SUMMARIES, strict=True)]
    assert_same_numbers(model, reference.load(name), DataCollatorForSeq2Seq(tokenizer, model)(rows))


def test_a_summary_that_copies_its_source_takes_fewer_steps_than_tokens(backend, monkeypatch):
    name, steps, step = "google-t5/t5-small", [], Decoding.step
    monkeypatch.setattr(Decoding, "step", lambda *arguments: steps.append(None) or step(*arguments))
    source = AutoTokenizer.from_pretrained(name)(["summarize: " + ARTICLES[0]])
    tokens = AutoModelForSeq2SeqLM.from_pretrained(name, backend=backend).generate(**source, max_length=36)[0, 1:]
    guesses_ahead = backend.device == "cpu" and not backend.static_shapes
    assert len(steps) < 0.7 * len(tokens) if guesses_ahead else len(steps) == len(tokens)


def assert_same_summaries(backend, name, *all_settings):
    model, peer = AutoModelForSeq2SeqLM.from_pretrained(name, backend=backend), reference.load(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    batch = DataCollatorForSeq2Seq(tokenizer)([tokenizer(text) for text in ARTICLES])
    for settings in all_settings:
        assert generate(model, batch, **settings) == reference.generate(peer, batch, **settings)


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_models_give_the_tokens_of_transformers(backend, name):
    assert_same_summaries(backend, name, {"num_beams": 1, "max_length": 36}, {"num_beams": 4, "max_length": 36})


@pytest.mark.slow
def test_bart_large_cnn_with_its_own_settings(backend):
    assert_same_summaries(backend, "facebook/bart-large-cnn", {})
