"""`pipeline` against the one in transformers 4."""

import json

import pytest

import seqport
from seqport import UsageError, hub
from tests.integration import transformers_4
from tests.texts import ARTICLES

TEXTS = [text.removeprefix("summarize: ") for text in ARTICLES]
MODEL = "google-t5/t5-small"
CALLS = [
    [TEXTS[1], {}],
    [TEXTS, {"max_new_tokens": 12, "min_length": 3, "batch_size": 2}],
    [TEXTS[:2], {"max_new_tokens": 8, "min_length": 0, "num_return_sequences": 2}],
    [TEXTS[0] * 20, {"max_new_tokens": 8, "min_length": 0, "num_beams": 1, "truncation": True}],
    [TEXTS[2], {"max_new_tokens": 20, "min_length": 20, "clean_up_tokenization_spaces": True}],
]
PROGRAM = """
import json, sys
summarize = transformers.pipeline("summarization", sys.argv[1], device="cpu")
print(json.dumps([summarize(texts, **options) for texts, options in json.loads(sys.argv[2])]))
"""


def test_it_answers_as_transformers_4_did(backend):
    expected = transformers_4.run(PROGRAM, hub.model_folder(MODEL), json.dumps(CALLS))
    summarize = seqport.pipeline("summarization", model=MODEL, backend=backend)
    assert [summarize(texts, **options) for texts, options in CALLS] == expected


def test_it_takes_loaded_models_generators_and_defaults(word_model):
    model = seqport.AutoModelForSeq2SeqLM.from_pretrained(word_model, backend="torch")
    summarize = seqport.pipeline("summarization", model=model, tokenizer=word_model, device=-1, max_length=5)
    texts = ["the pool", "the bus is late"]
    assert [records[0] for records in summarize(iter(texts))] == summarize(texts)
    assert len(summarize(texts[0], return_tensors=True, min_length=5)[0]["summary_token_ids"]) == 5
    assert len(summarize(texts[0], return_tensors=True, min_length=7, max_length=7)[0]["summary_token_ids"]) == 7
    assert summarize([]) == []
    with pytest.raises(UsageError, match="truncation=True"):
        summarize("the pool " * 30)
    assert len(summarize("the pool " * 30, truncation=True)) == 1


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [("translation", {}, "The only pipeline here"), ("summarization", {"num_beam": 2}, "Did you mean num_beams")],
)
def test_mistakes_are_explained(word_model, task, options, message):
    with pytest.raises(UsageError, match=message):
        seqport.pipeline(task, word_model, backend="torch", **options)("the pool")
