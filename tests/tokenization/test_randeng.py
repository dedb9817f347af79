import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers, pre_tokenizers

from seqport.errors import UsageError
from seqport.tokenization import AutoTokenizer, decode_summaries
from seqport.tokenization.wordpiece import basic_words
from tests.tokenization.folders import WORDPIECES, wordpiece_folder

EOS = 1


def ids(tokens):
    return [WORDPIECES.index(token) for token in tokens.split()]


@pytest.fixture
def tokenizer(tmp_path):
    return AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path / "model", "pegasus"))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tokenizer_class": "PegasusTokenizer", "additional_special_tokens": ["<mask_1>"], "offset": 100},
        {"tokenizer_class": "PegasusChineseTokenizer"},
        {"auto_map": {"AutoTokenizer": ["tokenizers_pegasus.PegasusTokenizer", None]}},
    ],
)
def test_a_pegasus_folder_with_a_wordpiece_list_loads(tmp_path, settings):
    """By model type alone SentencePiece is chosen and fails, and the authors' own class no longer runs."""
    tokenizer = AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path, "pegasus", **settings), use_fast=True)
    expected = [*ids("欢迎 使用 pad ##dle ##nl ##p"), EOS]
    assert dict(tokenizer("欢迎使用PaddleNLP")) == {"input_ids": expected, "attention_mask": [1] * 7}
    assert len(tokenizer) == len(WORDPIECES)
    assert sorted(tokenizer.all_special_ids) == [0, 1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("北京大学", "北 京 大 学"),  # one word for jieba, and not in the vocabulary
        ("北京 大学\n", "北京 大 学"),
        ("New York", "new york"),
        ("cafe\u0301\x00", "cafe"),
        ("hellox鑫", "[UNK] [UNK]"),
        ("pad" + "p" * 98, "[UNK]"),
        ("中国<mask_1>选手[SEP]", "中国 [unused2] 选手 [SEP]"),
        ("", ""),
    ],
)
def test_encoding(tokenizer, text, tokens):
    assert tokenizer(text).input_ids == [*ids(tokens), EOS]


@given(st.text("aZ9é北京，。“$_-\t\n \u3000\u00a0\u0301\u200b\x00\ufffdあ한"))
def test_basic_words_are_berts(text):
    normal = normalizers.BertNormalizer(lowercase=False, strip_accents=True).normalize_str(text)
    expected = [word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(normal)]
    assert basic_words(text, strip_accents=True) == expected


@pytest.mark.parametrize(
    ("text", "decoded"),
    [
        ("欢迎使用PaddleNLP", "欢迎使用paddlenlp"),
        ("中国选手获得69.90分。", "中国选手获得69.90分。"),
        ("Hello, World! 中国,选手 (5%)", "hello, world!中国,选手(5%)"),
        ("hello中国hello", "hello中国hello"),
        ("it's new-york", "it's new-york"),
        ("<mask_1>中国鑫", "中国"),
    ],
)
def test_decoding(tokenizer, text, decoded):
    rows = [[0, *tokenizer(text).input_ids, -100, 50_000]]
    assert decode_summaries(tokenizer, rows) == [decoded]
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == [decoded]


def test_targets_pairs_truncation_and_padding(tokenizer):
    batch = tokenizer(
        ["中国选手获得69分", "北京"],
        text_target=["选手", "欢迎"],
        max_length=3,
        truncation=True,
        padding=True,
    )
    assert batch.input_ids == [[*ids("中国 选手"), EOS], [*ids("北京"), EOS, 0]]
    assert batch.attention_mask == [[1, 1, 1], [1, 1, 0]]
    assert batch.labels == [[*ids("选手"), EOS], [*ids("欢迎"), EOS]]
    pair = tokenizer("中国", "选手", return_special_tokens_mask=True)
    assert (pair.input_ids, pair.special_tokens_mask) == ([*ids("中国 选手"), EOS], [0, 0, 1])


def test_it_survives_saving_and_pickling(tokenizer, tmp_path):
    tokenizer.add_tokens(["<title>"])
    tokenizer.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved/vocab.txt").read_bytes() == (tmp_path / "model/vocab.txt").read_bytes()
    for copy in (AutoTokenizer.from_pretrained(tmp_path / "saved"), pickle.loads(pickle.dumps(tokenizer))):
        assert copy("<title>中国选手").input_ids == [len(WORDPIECES), *ids("中国 选手"), EOS]
        assert sorted(copy.all_special_ids) == sorted(tokenizer.all_special_ids)


def test_it_is_quiet_needs_no_torch_and_ignores_the_global_jieba(tmp_path):
    program = """
import sys, jieba
from seqport.tokenization import AutoTokenizer
jieba.dt.FREQ, jieba.dt.total, jieba.dt.initialized = {"中": 1}, 1, True
print(AutoTokenizer.from_pretrained(sys.argv[1])("中国选手").input_ids, "torch" in sys.modules)
"""
    command = [sys.executable, "-c", program, wordpiece_folder(tmp_path, "pegasus")]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"{[*ids('中国 选手'), EOS]} False\n"
    assert "prefix dict" not in result.stderr.lower() and "tokenizer class" not in result.stderr


def test_a_vocabulary_without_the_end_token_is_explained(tmp_path):
    with pytest.raises(UsageError, match=r"lacks \[unused1\].*BertTokenizer"):
        AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path, "pegasus", ["[PAD]", "[UNK]"]))
