"""The ids that a model was trained on: SentencePiece's own, or those of its authors' tokenizer."""

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from seqport import AutoTokenizer
from seqport.tokenization import decode_summaries
from tests.tokenization.folders import english_pegasus_folder, wordpiece_folder, write_json, write_sentencepiece

BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


@pytest.fixture(scope="module")
def mt5(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mt5")
    options = {"vocab_size": 300, "byte_fallback": True, "user_defined_symbols": ["▁<extra_id_0>"]}
    pieces = write_sentencepiece(folder / "spiece.model", **options)
    write_json(folder / "config.json", model_type="mt5")
    write_json(folder / "tokenizer_config.json", extra_ids=0)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
    return pieces, [AutoTokenizer.from_pretrained(path) for path in (folder, folder / "saved")]


@given(text=st.text("the cat. őy㙟龘😀é", max_size=20))
def test_mt5_spells_rare_characters_in_bytes_as_sentencepiece_does(mt5, text):
    pieces, tokenizers = mt5
    for tokenizer in tokenizers:
        for each in (text, "győr 㙟"):
            ids = tokenizer(each)["input_ids"]
            assert ids == [*pieces.encode(each), 1]
            assert tokenizer.decode(ids[:-1]) == pieces.decode(ids)
        assert tokenizer.decode(ids[:-1]) == "győr 㙟"


def test_sentinels_that_are_ordinary_pieces_are_dropped(mt5, tmp_path):
    pieces, [tokenizer, _] = mt5
    ids = [0, pieces.piece_to_id("▁<extra_id_0>"), *pieces.encode("the cat sat"), 1]
    assert decode_summaries(tokenizer, [ids]) == tokenizer.batch_decode([ids], skip_special_tokens=True)
    assert decode_summaries(tokenizer, [ids]) == ["the cat sat"]
    folder = wordpiece_folder(tmp_path, "t5", [*BERT, "北", "京", "extra0", "extra99"])
    assert decode_summaries(AutoTokenizer.from_pretrained(folder), [[2, 7, 5, 6, 3]]) == ["北京"]


@pytest.mark.parametrize("text", ["the ｃａｔ ", " the  cat\n", "the cat.<n>a dog ", "the cat. <n> a dog", " "])
def test_pegasus_gives_spaces_the_tokens_that_sentencepiece_does(tmp_path, text):
    folder = english_pegasus_folder(tmp_path)
    expected = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model")).encode(text, out_type=str)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
    assert [AutoTokenizer.from_pretrained(path).tokenize(text) for path in (folder, folder / "saved")] == [expected] * 2


@pytest.mark.parametrize("settings", [{}, {"tokenizer_class": "BertTokenizer"}])
def test_t5_pegasus_reads_whole_words_and_keeps_doing_so_once_saved(tmp_path, settings):
    words = ["北京", "今天", "道路", "结冰"]
    folder = wordpiece_folder(tmp_path, "mt5", [*BERT, *words, *"".join(words), "ice", "##s"], **settings)
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder / "saved")
    for tokenizer in map(AutoTokenizer.from_pretrained, (folder, folder / "saved")):
        ids = tokenizer("北京今天道路结冰 Ices 京道")["input_ids"]
        assert tokenizer.convert_ids_to_tokens(ids) == ["[CLS]", *words, "ice", "##s", "京", "道", "[SEP]"]
        assert decode_summaries(tokenizer, [ids[:5]]) == ["北京今天道路结冰"]


def test_a_model_that_was_tuned_on_characters_stays_on_them(tmp_path):
    tokens = [*BERT, "北京", "北", "京"]
    AutoTokenizer.from_pretrained(wordpiece_folder(tmp_path, "bart", tokens)).save_pretrained(tmp_path)
    write_json(tmp_path / "config.json", model_type="mt5")
    assert AutoTokenizer.from_pretrained(tmp_path).tokenize("北京") == ["北", "京"]


def test_a_bert_vocabulary_ends_on_sep_whatever_its_settings_name(tmp_path):
    folder = wordpiece_folder(tmp_path, "bart", [*BERT, "[EOS]", "北"], eos_token="[EOS]")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert tokenizer("北")["input_ids"][-1] == tokenizer.eos_token_id == 3
