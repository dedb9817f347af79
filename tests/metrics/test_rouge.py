import itertools
import json
import os
import random
import string
import subprocess
import sys
from statistics import fmean
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from seqport import __version__
from seqport.errors import UsageError
from seqport.metrics import ROUGE_TYPES, Rouge
from seqport.metrics.rouge import rouge_lsum

PERFECT = dict.fromkeys(ROUGE_TYPES, 1.0)


def score(prediction, reference, chinese_tokens="char", **options):
    return Rouge(chinese_tokens).compute(predictions=[prediction], references=[reference], **options)


def reference_scores(prediction, references, types, use_stemmer):
    scores = RougeScorer(types, use_stemmer=use_stemmer).score_multi(references, prediction)
    return {name: value.fmeasure for name, value in scores.items()}


@pytest.mark.parametrize("chinese_tokens", ["char", "word"])
@pytest.mark.parametrize(
    "text",
    [
        "今天下雨",
        "北京 New York 2024年通航。票价不变！",
        "きょうはコーヒーを飲みます",
        "오늘은 비가 옵니다",
        "Сегодня идёт дождь",
        "Σήμερα βρέχει πολύ",
        "تمطر السماء اليوم",
        "היום יורד גשם",
        "आज बारिश हो रही है।",
        "วันนี้ฝนตก",
        "Hôm nay trời mưa",
    ],
)
def test_identical_text_scores_one_in_any_script(text, chinese_tokens):
    """A tokenizer that keeps only ASCII gives most of the world's text 0 against itself."""
    assert score(text, text, chinese_tokens, use_stemmer=True) == PERFECT


def test_unrelated_chinese_headlines_are_not_matched_by_their_year():
    """With the Chinese thrown away, both are just "2024" and score 1."""
    scores = score("2024年股市大涨", "2024年暴雨成灾")
    assert scores == pytest.approx({"rouge1": 2 / 6, "rouge2": 1 / 5, "rougeL": 2 / 6, "rougeLsum": 2 / 6})


def test_chinese_words_share_less_than_their_characters():
    assert score("上海天气", "海上天气")["rouge1"] == 1
    assert score("上海天气", "海上天气", "word")["rouge1"] == 0.5


def test_a_user_dictionary_does_not_move_word_scores(monkeypatch):
    import jieba

    monkeypatch.setattr(jieba.dt, "FREQ", {"上": 0, "上海": 0, "上海天": 0, "上海天气": 9})
    monkeypatch.setattr(jieba.dt, "total", 9)
    monkeypatch.setattr(jieba.dt, "initialized", True)
    assert jieba.lcut("上海天气") == ["上海天气"]
    assert score("上海天气", "海上天气", "word")["rouge1"] == 0.5


@pytest.mark.parametrize(
    ("prediction", "reference"),
    [
        ("ＧＰＵ２０２４年", "gpu2024年"),
        ("今 天 下 雨", "今天，下雨。"),
        ("cafe\u0301 ouvert", "Café ouvert"),
        ("Sunny ☀️ days™", "sunny days"),
    ],
)
def test_width_case_composition_and_symbols_do_not_count(prediction, reference):
    assert score(prediction, reference) == PERFECT


def test_accents_and_vowel_signs_stay_inside_their_words():
    assert score("schön", "sch n")["rouge1"] == 0
    assert score("किताब", "कातिब")["rouge1"] == 0


english = st.lists(
    st.sampled_from(["run", "running", "Runs", "cats", "cat", "was", "it’s", "3.5", "a_b", "—", " ", "\n"])
    | st.text(string.printable.replace("<", ""), max_size=4),
    max_size=25,
).map(" ".join)


@given(english, st.lists(english, min_size=1, max_size=3), st.booleans())
def test_plain_english_scores_exactly_as_rouge_score(prediction, references, use_stemmer):
    types = ["rouge1", "rouge2", "rouge3", "rougeL"]
    expected = reference_scores(prediction, references, types, use_stemmer)
    assert score(prediction, references, use_stemmer=use_stemmer, rouge_types=types) == expected


def test_real_english_scores_exactly_as_rouge_score(shared_data):
    lines = (shared_data / "scitldr" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines if line.isascii() and "\\u" not in line][:60]
    assert len(rows) == 60
    types = ["rouge1", "rouge2", "rougeL"]
    for row in rows:
        prediction, reference = row["text"][:300], row["summary"]
        expected = reference_scores(prediction, [reference], types, use_stemmer=True)
        assert score(prediction, reference, use_stemmer=True, rouge_types=types) == expected


def test_summary_level_score_equals_rouge_score_given_one_sentence_a_line():
    prediction = ["Dr. Who was late.", "The trains stopped at 5 p.m. on Monday!", "Nobody knows why."]
    reference = ["Why did the trains stop?", "The doctor was running late on Monday."]
    expected = reference_scores("\n".join(prediction), ["\n".join(reference)], ROUGE_TYPES, True)
    assert score(" ".join(prediction), " ".join(reference), use_stemmer=True) == expected


@pytest.mark.parametrize(("prediction", "reference"), [("a b. c d.", "c d. a b."), ("下雨。降温！", "降温？下雨。")])
def test_sentences_are_split_on_both_sides(prediction, reference):
    """Unsplit, rougeLsum is only rougeL again, about ten points below what papers report."""
    scores = score(prediction, reference)
    assert (scores["rougeL"], scores["rougeLsum"]) == (0.5, 1.0)


def test_the_line_marker_of_pegasus_is_a_line_break():
    """Left in the text, the "n" of "<n>" counts as a word."""
    assert score("a b.<n>c d.", "a b.\nc d.") == PERFECT
    assert score("a b<n>c d", "c d<n>a b")["rougeLsum"] == 1


def test_a_series_is_a_list_and_a_dataframe_has_several_references_a_row():
    frame = pytest.importorskip("pandas").DataFrame(
        {"x": ["a b", "c", None], "y": ["z", "c", "d"], "z": ["a b", None, "e"]}
    )
    scores = Rouge().compute(predictions=frame["x"], references=frame[["y", "z"]], use_aggregator=False)
    assert scores["rouge1"] == [1, 1, 0]


def test_empty_predictions_score_zero_and_stay_in_the_mean():
    """Other scorers raise on an empty prediction, or on one that is only a full stop."""
    scores = Rouge().compute(predictions=["", ".", "。", "a b"], references=["a b"] * 4)
    assert scores == dict.fromkeys(ROUGE_TYPES, 0.25)


def test_each_type_takes_its_best_reference():
    scores = score("a b c d", ["d c b a", "a b x y"])
    assert scores["rouge1"] == 1
    assert scores["rouge2"] == pytest.approx(1 / 3)


def test_rows_may_have_one_reference_or_several():
    scores = Rouge().compute(predictions=["a", "b"], references=["x", ("y", "b")], use_aggregator=False)
    assert scores["rouge1"] == [0.0, 1.0]


FRESH_PROCESS = """
import json, sys

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"used the network: {arguments}")

sys.addaudithook(refuse_network)

import evaluate, nltk
from seqport.metrics import EVALUATE_MODULE, Rouge

nltk.data.path.clear()
rows = json.load(sys.stdin)
module = evaluate.load(EVALUATE_MODULE)
print(json.dumps({
    "direct": Rouge().compute(**rows),
    "intervals": Rouge().intervals(**rows),
    "module": module.compute(**rows),
    "words": module.compute(predictions=["上海天气"], references=[["海上天气", "雨"]], chinese_tokens="word"),
}))
"""
UNEQUAL_ROWS = {
    "predictions": [f"Rains fell. {'今天下雨' * (n % 5)} {'x ' * n}" for n in range(20)],
    "references": ["今天降温。Heavy rain fell."] * 20,
    "use_stemmer": True,
}


@pytest.fixture(scope="module")
def fresh_process(tmp_path_factory):
    """What another interpreter computes with no network, empty caches and no nltk data."""
    home = str(tmp_path_factory.mktemp("home"))
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", FRESH_PROCESS],
        input=json.dumps(UNEQUAL_ROWS),
        env={**os.environ, "HOME": home, "HF_HOME": home, "NLTK_DATA": home, "PYTHONHASHSEED": "7"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_score_is_a_plain_mean_that_another_process_repeats_offline(fresh_process):
    """A bootstrap aggregate changes from run to run, and a downloaded splitter fails offline."""
    rows = Rouge().compute(**UNEQUAL_ROWS, use_aggregator=False)
    assert fresh_process["direct"] == {name: fmean(values) for name, values in rows.items()}
    intervals = Rouge().intervals(**UNEQUAL_ROWS)
    assert fresh_process["intervals"] == {name: list(bounds) for name, bounds in intervals.items()}


def test_it_loads_offline_as_an_evaluate_module(fresh_process):
    assert fresh_process["module"] == Rouge().compute(**UNEQUAL_ROWS)
    assert fresh_process["words"]["rouge1"] == 0.5


def test_the_signature_names_every_choice():
    assert Rouge("word").signature(use_stemmer=True) == (
        f"tokens:unicode+zh-word|stem:porter|sentences:rules+sentencex|refs:best|agg:mean-f1|seqport:{__version__}"
    )
    assert "zh-char|stem:none" in Rouge().signature()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": ["a", "b"], "references": ["a"]}, "2 predictions but 1 references"),
        ({"predictions": "ab", "references": "ab"}, "in a list"),
        ({"predictions": [], "references": []}, "nothing to score"),
        ({"predictions": ["a"], "references": [[]]}, "index 0 has no reference"),
        ({"predictions": ["a", "b"], "references": ["a", None]}, "index 1 holds NoneType"),
        ({"predictions": [[5, 1]], "references": ["a"]}, "Decode token ids"),
        ({"predictions": ["a"], "references": ["a"], "rouge_types": ["rougel"]}, "'rougel' is not"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(UsageError, match=message):
        Rouge().compute(**arguments)


def test_an_unknown_kind_of_chinese_token_is_refused():
    with pytest.raises(UsageError, match="'char' or by 'word'"):
        Rouge("words")


_SENTENCES = st.lists(st.lists(st.sampled_from("abcde"), max_size=12).map(" ".join), max_size=6).map("\n".join)


@settings(max_examples=300)
@given(_SENTENCES, _SENTENCES, st.sampled_from([3, 512]))
def test_sentences_of_few_different_words_score_as_in_rouge_score(prediction, reference, columns_held):
    """Such texts have many longest subsequences, and the choice among them decides ROUGE-Lsum."""
    expected = RougeScorer(["rougeL", "rougeLsum"]).score(reference, prediction)
    with mock.patch("seqport.metrics.rouge._COLUMNS_HELD", columns_held):
        found = Rouge().compute(predictions=[prediction], references=[reference], rouge_types=list(expected))
    assert found == pytest.approx({name: score.fmeasure for name, score in expected.items()}, abs=1e-12)


def test_ten_times_the_sentences_take_about_ten_times_the_steps():
    def lines_run(count):
        chance, lines = random.Random(0), itertools.count()
        sides = [[chance.choices(string.ascii_lowercase, k=8) for _ in range(count)] for _ in range(2)]

        def trace(frame, event, argument):
            next(lines)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            rouge_lsum(*sides)
        finally:
            sys.settrace(previous)
        return next(lines)

    assert lines_run(200) < 12 * lines_run(20)
