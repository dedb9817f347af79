import copy
import pickle

import numpy as np
import pytest
import sentencepiece
import transformers

from seqport.chinese import remove_stray_spaces
from seqport.errors import UsageError
from seqport.hub import model_folder
from seqport.tokenization import AutoTokenizer, decode_summaries
from tests.tokenization.folders import (
    ENGLISH,
    WORDPIECES,
    english_pegasus_folder,
    wordpiece_folder,
    write_json,
)

PEGASUS_OFFSET = 103


@pytest.fixture
def chinese_bart(tmp_path):
    return wordpiece_folder(tmp_path / "bart", "bart", tokenizer_class="BertTokenizer", do_lower_case=False)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"])
def test_published_tokenizers_behave_as_in_transformers(name, tmp_path):
    texts = [" Ünïcode,  spaces .\nAnd <extra_id_0> <mask> <n> (5 %)", "It's 3.5 o'clock", ""]
    reference = transformers.AutoTokenizer.from_pretrained(model_folder(name, weights=False))
    tokenizer = AutoTokenizer.from_pretrained(name, use_fast=True, trust_remote_code=False)
    rows = reference(texts).input_ids
    assert tokenizer(texts) == reference(texts)
    assert tokenizer.batch_decode(rows) == reference.batch_decode(rows)
    clean = [text.strip() for text in reference.batch_decode(rows, skip_special_tokens=True)]
    assert decode_summaries(tokenizer, rows) == clean

    tokenizer.save_pretrained(tmp_path)
    reopened = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert type(reopened) is type(reference) and reopened(texts) == reference(texts)


@pytest.mark.parametrize("library", [AutoTokenizer, transformers.AutoTokenizer])
@pytest.mark.parametrize("use_fast", [True, False])
def test_filler_and_spare_ids_are_skipped(library, use_fast):
    """Joined batches are filled with -100, which overflows in a tokenizer. T5 also has 28 rows to spare."""
    tokenizer = library.from_pretrained(model_folder("google-t5/t5-small", weights=False), use_fast=use_fast)
    rows = np.array([[0, *tokenizer("Hello").input_ids, -100, 32127], [-100] * 5])
    assert decode_summaries(tokenizer, rows) == ["Hello", ""]
    if library is AutoTokenizer:
        assert tokenizer.batch_decode(rows, skip_special_tokens=True) == ["Hello", ""]


@pytest.mark.parametrize(
    "settings", [{}, {"mask_token": "<mask_2>"}, {"mask_token": "<mask_2>", "mask_token_sent": "<mask_1>"}]
)
def test_english_pegasus_opens_from_a_bare_sentencepiece_model(tmp_path, settings):
    tokenizer = AutoTokenizer.from_pretrained(english_pegasus_folder(tmp_path, **settings))
    reference = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    tokenizer.save_pretrained(tmp_path / "saved")
    for opened in (tokenizer, AutoTokenizer.from_pretrained(tmp_path / "saved")):
        for text in [*ENGLISH, "the zoo"]:
            assert opened(text).input_ids == [*(i + PEGASUS_OFFSET for i in reference.encode(text)), 1]
        assert opened.convert_tokens_to_ids(["<pad>", "</s>"]) == [0, 1]
        # Only pretraining uses the masks, and transformers 5 swaps them when the folder names them.
        assert set(opened.convert_tokens_to_ids(["<mask_1>", "<mask_2>"])) == {2, 3}


def test_the_pegasus_line_marker_becomes_a_line_break(tmp_path):
    """Left in the text, the `n` of `<n>` is scored as a word."""
    tokenizer = AutoTokenizer.from_pretrained(english_pegasus_folder(tmp_path))
    rows = tokenizer(["the cat sat.<n>a dog ran.", "the cat sat. <n> a dog ran."]).input_ids
    expected = ["the cat sat.\na dog ran."] * 2
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == expected
    assert decode_summaries(transformers.AutoTokenizer.from_pretrained(tmp_path), rows) == expected
    assert "<n>" in tokenizer.decode(rows[0])


def test_chinese_bart_decodes_without_spaces_between_characters(chinese_bart):
    """BERT's tokenizer joins all tokens with spaces."""
    tokenizer = AutoTokenizer.from_pretrained(chinese_bart)
    rows = tokenizer(["北京 New York", "中国69.90分，(5%)。"]).input_ids
    expected = ["北京New York", "中国69.90分，(5%)。"]
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == expected
    assert decode_summaries(transformers.AutoTokenizer.from_pretrained(chinese_bart), rows) == expected


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("bart", {}),
        ("bart", {"tokenizer_class": "BertTokenizer"}),
        ("pegasus", {"tokenizer_class": "BertTokenizerFast"}),
    ],
)
def test_a_bert_vocabulary_gives_only_the_models_inputs(tmp_path, model_type, settings):
    """BERT's tokenizer adds `token_type_ids`, which BART does not accept."""
    tokenizer = AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path, model_type, **settings))
    expected = [WORDPIECES.index(token) for token in ("[CLS]", "北", "京", "[SEP]")]
    tokenizer.save_pretrained(tmp_path / "saved")
    for opened in (tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")):
        assert dict(opened("北京")) == {"input_ids": expected, "attention_mask": [1] * 4}
    assert tokenizer.eos_token_id == expected[-1]


@pytest.mark.parametrize("use_fast", [True, False])
def test_copies_decode_cleanly_too(chinese_bart, use_fast):
    tokenizer = AutoTokenizer.from_pretrained(chinese_bart, use_fast=use_fast)
    for duplicate in (pickle.loads(pickle.dumps(tokenizer)), copy.deepcopy(tokenizer)):
        assert duplicate.decode(duplicate("北京").input_ids, skip_special_tokens=True) == "北京"


@pytest.mark.parametrize("text", ["New York", "北京\n上海", "韓國 경제와  美國", "a , b"])
def test_spaces_that_belong_are_kept(text):
    assert remove_stray_spaces(text) == text


def test_a_folder_saved_by_transformers_5_opens_on_any_version(tmp_path):
    folder = wordpiece_folder(tmp_path, "bart", extra_special_tokens=["[unused1]"])
    assert "[unused1]" in AutoTokenizer.from_pretrained(folder).all_special_tokens


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("unrelated", "has no tokenizer: expected tokenizer.json, or spiece.model"),
        ("tokenizer.json", "cannot be opened"),
        ("tokenizer_config.json", "tokenizer_config.json is not valid JSON"),
    ],
)
def test_missing_or_damaged_files_are_explained(tmp_path, file, message):
    write_json(tmp_path / "config.json", model_type="t5")
    (tmp_path / file).write_bytes(b"{")
    with pytest.raises(UsageError, match=message):
        AutoTokenizer.from_pretrained(tmp_path)


def cached(name):
    try:
        return model_folder(name, weights=False, local_files_only=True)
    except UsageError:
        pytest.skip(f"{name} is not in the local Hugging Face cache")


def test_the_published_randeng_tokenizer():
    """The ids are those in the documentation of PaddleNLP's PegasusChineseTokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(cached("IDEA-CCNL/Randeng-Pegasus-238M-Summary-Chinese"))
    assert tokenizer("欢迎使用PaddleNLP").input_ids == [22355, 8994, 35941, 48563, 49375, 48877, 1]


def test_the_published_english_pegasus_tokenizer():
    folder = cached("google/pegasus-xsum")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode(ENGLISH[0])
    assert tokenizer(ENGLISH[0]).input_ids == [*(i + PEGASUS_OFFSET for i in pieces), 1]
    assert decode_summaries(tokenizer, tokenizer(["One.<n>Two."]).input_ids) == ["One.\nTwo."]
