"""Classifiers as judges, the choice by language, and coverage."""

import importlib.util

import pytest
import torch
import transformers

from seqport import Faithfulness, UsageError
from seqport.api import faithfulness
from seqport.faithfulness import CHAT_JUDGE, MULTILINGUAL_JUDGE
from seqport.faithfulness.score import coverage_of, main_content
from seqport.metrics import Prediction
from tests.faithfulness.conftest import TOKENS
from tests.models import decoders
from tests.tokenization.folders import wordpiece_folder


@pytest.fixture
def classifier(tmp_path):
    def folder_of(*labels):
        tokens = [*TOKENS, *"大桥封闭六周。"]
        folder = wordpiece_folder(tmp_path, "bert", tokens)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.BertConfig(
            vocab_size=len(tokens), **sizes, initializer_range=0.5, id2label=dict(enumerate(labels))
        )
        torch.manual_seed(0)
        transformers.BertForSequenceClassification(config).save_pretrained(folder)
        return folder

    return folder_of


def test_a_classifier_gives_transformers_probability_of_entailment(classifier):
    folder = classifier("contradiction", "ENTAILMENT", "neutral")
    pairs = [("the pool is closed because of rain.", "the pool is open."), ("大桥封闭六周。", "大桥封闭。")]
    theirs = transformers.pipeline("text-classification", str(folder), top_k=None)
    found = (theirs({"text": source, "text_pair": summary}) for source, summary in pairs)
    expected = [next(each["score"] for each in row if each["label"] == "ENTAILMENT") for row in found]
    sources, summaries = zip(*pairs, strict=True)
    scores = Faithfulness(folder).compute(predictions=summaries, sources=sources)["rows"]
    assert scores == pytest.approx(expected, abs=1e-5)
    with pytest.raises(UsageError, match="takes no prompt"):
        Faithfulness(folder, prompt="{passage} {sentence}")


def test_a_classifier_of_something_else_is_refused(classifier):
    with pytest.raises(UsageError, match="one of its labels is entailment"):
        Faithfulness(classifier("negative", "positive"))


def test_the_language_chooses_the_judge_and_the_signature_names_it(classifier, judge_folder, monkeypatch, caplog):
    multilingual, english = classifier("entailment", "other"), judge_folder()
    monkeypatch.setattr(faithfulness, "MULTILINGUAL_JUDGE", str(multilingual))
    monkeypatch.setattr(faithfulness, "DEFAULT_JUDGE", str(english))
    caplog.set_level("INFO", "seqport")
    for folder, text in {multilingual: "大桥 the bus 封闭六周。", english: "the bus is late."}.items():
        judge = Faithfulness(backend="torch")
        assert judge.compute(predictions=[text], sources=[text])["unscored"] == 0
        assert judge.signature().startswith(f"judge:{folder.name}|") and str(folder) in caplog.text
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert Faithfulness()._for_the_language_of(["大桥封闭六周。"]) == CHAT_JUDGE


def test_a_judge_that_only_spells_chinese_in_bytes_is_refused_and_another_is_named(tmp_path):
    decoders.save_chat_model(tmp_path)
    with pytest.raises(UsageError, match=f"cannot read 100% of the texts.*{MULTILINGUAL_JUDGE}"):
        Faithfulness(tmp_path, backend="torch", answers=("Y", "N")).compute(predictions=["大桥"], sources=["大桥封闭"])


def test_coverage_is_of_the_best_reference_or_else_of_the_source(chat_server):
    source = "The pump leaks. Hello. The pump needs a seal. A seal costs little. Bye. Fitters mend the pump."
    assert main_content(source).splitlines() == [
        "The pump needs a seal.",
        "A seal costs little.",
        "Fitters mend the pump.",
    ]
    references = ("Snow fell.", "Pump leaks. Fitters come.")
    rows = [Prediction(0, text, references, source=source) for text in ("The pump leaks.", "They agree.")]
    rows += [Prediction(2, main_content(source), source=source), Prediction(3, "", skipped="no text")]
    assert coverage_of(rows, Faithfulness("openai:big")) == coverage_of(rows, None) == [0.5, 0, 1, None]
