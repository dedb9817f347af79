"""Limits on words and sentences."""

import random
import re

import numpy as np
import pytest

from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig, Summarizer, UsageError
from seqport.metrics.length import length_of
from tests import reference
from tests.tokenization.folders import wordpiece_folder

WORDS = ["order", "was", "sent", "to", "the", "shop", "late", "Pump", "leaks", "##ing", "and", "on", "Monday"]
TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *map(str.lower, WORDS), *".,!。，", *"大桥封闭六周"]
TEXTS = ["the order was sent to the shop on monday.", "pump leaks.", "大桥封闭六周。", "late, late and late"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path_factory.mktemp("length"), "bart", TOKENS))


class Scripted:
    """It writes its first text, and the others when it is asked for several."""

    generation_config = GenerationConfig(decoder_start_token_id=0, eos_token_id=2, pad_token_id=1, min_length=30)

    def __init__(self, tokenizer, *texts):
        self.rows, self.calls = [tokenizer(text)["input_ids"] for text in texts], []

    def generate(self, input_ids, attention_mask=None, **settings):
        self.calls.append(settings)
        count, most = settings.get("num_return_sequences", 1), settings["max_length"]
        rows = (self.rows * count)[:count] * len(input_ids)
        return np.array([[*row, *[1] * most][:most] for row in rows])


@pytest.fixture
def written(tokenizer):
    def summary(*texts, **limit):
        model = Scripted(tokenizer, *texts)
        [row] = Summarizer(model, tokenizer=tokenizer).summarize(TEXTS[0], **limit)
        assert model.calls[0]["min_length"] == 0
        return row.text, row.hit_limit, len(model.calls)

    return summary


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("A state-of-the-art pump - at last.", 6),
        ("BERT 模型，很好。", 10),
        ("He saw 北京 on Monday.", 6),
        ("a b\n大桥", 4),
    ],
)
def test_words_are_counted_by_spaces_and_chinese_by_characters(text, length):
    assert length_of(text) == length


def test_what_fits_is_kept_with_one_search(written):
    assert written("pump leaks", max_words=9) == ("pump leaks", False, 1)
    assert written("order was sent! pump leaks! shop late.", max_words=6) == ("order was sent! pump leaks!", False, 1)
    assert written("order was sent! pump leaks! shop late.", sentences=1) == ("order was sent!", False, 1)
    assert written("大桥封闭。大桥封闭六周。", max_words=6) == ("大桥封闭。", False, 1)


def test_a_sentence_that_the_model_ended_is_preferred_to_a_cut(written):
    texts = "the order was sent to the shop on monday.", "order was sent to the.", "pump leaks.", "order was sent late."
    assert written(*texts, max_words=6) == ("order was sent late.", False, 2)


def test_a_candidate_that_has_wandered_off_is_no_summary(written):
    assert written("the order was sent to the shop.", "pump leaks.", "shop", max_words=6)[:2] == (
        "the order was sent",
        True,
    )


def test_where_none_fits_it_ends_at_a_clause_with_no_stop_and_is_marked(written):
    assert written("the order was late, and was sent to the shop.", max_words=8)[:2] == ("the order was late", True)
    assert written("the order was sent to the shop.", max_words=6)[:2] == ("the order was sent", True)
    assert written("order pump leaksing late.", max_words=3)[:2] == ("order pump leaksing", True)
    assert written("大桥封闭，六周六周。", max_words=7)[:2] == ("大桥封闭", True)


@pytest.mark.parametrize("bad", [{"max_words": 0}, {"sentences": -1}, {"max_words": 2.5}, {"sentences": "3"}])
def test_a_limit_is_a_whole_number(written, bad):
    with pytest.raises(UsageError, match=f"`{next(iter(bad))}` must be a whole number"):
        written("pump leaks", **bad)


SEARCHES = [{}, {"num_beams": 3}, {"do_sample": True}, {"num_beams": 2, "no_repeat_ngram_size": 1}, {"min_length": 20}]
SEARCHES += [{"long_documents": "parts", "max_source_length": 8}, {"max_new_tokens": 3}]


@pytest.mark.parametrize("seed", range(len(SEARCHES)))
def test_no_model_and_no_search_passes_the_limit_or_writes_nothing(backend, tokenizer, seed):
    chance = random.Random(seed)
    config = reference.build(chance.choice(["t5", "bart"]), vocab_size=len(TOKENS)).config.to_dict()
    config |= {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    model = AutoModelForSeq2SeqLM.from_config(config, backend=backend, seed=seed)
    summarizer = Summarizer(model, tokenizer=tokenizer, **{"max_length": 24} | SEARCHES[seed])
    for limit in ({"max_words": 1}, {"max_words": chance.randint(2, 9), "sentences": chance.randint(1, 2)}):
        rows = summarizer.summarize(TEXTS, **limit)
        for row in rows:
            assert any(map(str.isalnum, row.text))
            assert max(len(row.text.split()), sum(x in "大桥封闭六周" for x in row.text)) <= limit["max_words"]
            assert len(re.findall(r"。\W*\w", row.text)) < limit.get("sentences", 9)
    assert summarizer.summarize(TEXTS, **limit, batch_size=1) == rows


def test_a_model_that_would_write_only_stops_must_begin_with_a_word(tokenizer):
    model = reference.build("bart", vocab_size=len(TOKENS))
    model.final_logits_bias[0, TOKENS.index(".")] = 1000
    [row] = Summarizer(model, tokenizer=tokenizer, max_length=12).summarize(TEXTS[0], max_words=3)
    assert row.text[0].isalnum() and len(row.text.split()) <= 3
