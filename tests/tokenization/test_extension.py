"""Vocabulary extension: the tokenizer, the weights and the command."""

import argparse
import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqport.cli import extend_vocabulary as command
from seqport.errors import UsageError
from seqport.hub import model_folder
from seqport.tokenization import AutoTokenizer, decode_summaries
from seqport.tokenization.auto import match_sentencepiece
from seqport.vocabulary import extend_vocabulary
from seqport.weights import read_weights, write_safetensors
from tests.tokenization.folders import ENGLISH, english_pegasus_folder, wordpiece_folder, write_json

CHINESE = "研究人员发现蝶类的新方法。"
CORPUS = [CHINESE, CHINESE, "привет мир привет мир", "鑫"]
WIDTH = 8


def add_weights(folder, rows, dtype=np.float32):
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(rows, WIDTH)) * np.arange(1, WIDTH + 1) + 3).astype(dtype)
    weights = {
        "model.shared.weight": table,
        "model.encoder.embed_tokens.weight": table,
        "lm_head.weight": -table,
        "final_logits_bias": np.zeros((1, rows), dtype),
        "as_long_by_chance.weight": table,
    }
    write_safetensors(folder / "model.safetensors", weights)
    return folder


def published(name, folder):
    return shutil.copytree(model_folder(name, weights=False), folder, ignore=lambda *_: ["model.safetensors"])


FAMILIES = {
    "t5": lambda folder: published("google-t5/t5-small", folder),
    "bart": lambda folder: published("facebook/bart-base", folder),
    "pegasus": english_pegasus_folder,
    "randeng": lambda folder: wordpiece_folder(folder, "pegasus"),
    "chinese bart": lambda folder: wordpiece_folder(folder, "bart", tokenizer_class="BertTokenizer"),
}


@pytest.fixture(scope="module", params=FAMILIES)
def extended(request, tmp_path_factory):
    """The old tokenizer, the new one as transformers opens it where it can, and the report."""
    root = tmp_path_factory.mktemp("extension")
    source = FAMILIES[request.param](root / "old")
    old = AutoTokenizer.from_pretrained(source)
    old.add_tokens(["<title>"])
    old.save_pretrained(source)
    added = extend_vocabulary(add_weights(source, len(old)), iter(CORPUS), root / "new")
    library = AutoTokenizer if request.param == "randeng" else transformers.AutoTokenizer
    return old, library.from_pretrained(root / "new"), added


@pytest.fixture
def source(tmp_path):
    folder = english_pegasus_folder(tmp_path / "old")
    return add_weights(folder, len(AutoTokenizer.from_pretrained(folder)))


def test_chinese_round_trips_in_a_token_a_character_at_most(extended):
    _, new, added = extended
    row = new(CHINESE, add_special_tokens=False).input_ids
    assert decode_summaries(new, [row]) == [CHINESE]
    tokens = new.convert_ids_to_tokens(row)
    assert "▁" not in tokens[1:] and len(tokens) <= len(CHINESE)
    assert len(new) == added.new_size and "鑫" not in added.characters


def test_old_tokens_keep_their_ids(extended):
    old, new, _ = extended
    assert old.get_vocab().items() <= new.get_vocab().items()


@given(parts=st.lists(st.sampled_from([*ENGLISH[0].split(), *" .5é中", "hello", "<title>", "</s>"])))
def test_covered_text_keeps_its_ids(extended, parts):
    old, new, _ = extended
    match_sentencepiece(new)  # as the old one was, on being opened here
    text = " ".join(part for part in parts if old.unk_token_id not in old(part).input_ids)
    for variant in (text, text.replace(" ", "")):
        if old.unk_token_id not in old(variant).input_ids:
            assert new(variant).input_ids == old(variant).input_ids


def test_a_known_word_is_not_split_by_a_new_character(tmp_path):
    source = FAMILIES["randeng"](tmp_path / "old")
    old = AutoTokenizer.from_pretrained(source)
    assert "蝶" in extend_vocabulary(add_weights(source, len(old)), CORPUS, tmp_path / "new").characters
    assert AutoTokenizer.from_pretrained(tmp_path / "new")("蝴蝶") == old("蝴蝶")


def test_words_of_any_script_are_added_by_frequency_within_the_limits(source, tmp_path):
    added = extend_vocabulary(source, [*CORPUS, "方法"], tmp_path / "all")
    assert added.words[0] == "方法" and "▁привет" in added.words
    assert added.unknown_share_before > 0.3 and added.unknown_share_after < 0.1
    assert AutoTokenizer.from_pretrained(tmp_path / "all").tokenize("привет 新方法") == [
        "▁привет",
        "▁",
        "新",
        "方法",
    ]
    few = extend_vocabulary(source, CORPUS, tmp_path / "few", max_characters=2, max_words=0)
    assert (few.characters, few.words) == (("и", "р"), ())


def test_an_extended_model_can_be_extended_again(source, tmp_path):
    first = extend_vocabulary(source, CORPUS, tmp_path / "once")
    second = extend_vocabulary(tmp_path / "once", CORPUS, tmp_path / "twice", min_count=1)
    assert (second.characters, second.old_size) == (("鑫",), first.new_size)


@pytest.mark.parametrize("spare_rows", [-1, 0, 5, 500])
def test_every_vocabulary_sized_tensor_grows(source, tmp_path, spare_rows):
    tokens = len(AutoTokenizer.from_pretrained(source))
    add_weights(source, tokens + spare_rows, ml_dtypes.bfloat16)
    write_json(source / "generation_config.json", num_beams=3)
    target = tmp_path / "new"
    rows = max(extend_vocabulary(source, CORPUS, target).new_size, tokens + spare_rows)
    old, new = read_weights(source), read_weights(target)
    table = new["model.shared.weight"]
    assert (table.shape, table.dtype) == ((rows, WIDTH), ml_dtypes.bfloat16)
    np.testing.assert_array_equal(table[: tokens + min(spare_rows, 0)], old["model.shared.weight"][:tokens])
    np.testing.assert_array_equal(new["model.encoder.embed_tokens.weight"], table)
    np.testing.assert_array_equal(new["lm_head.weight"], -table)
    np.testing.assert_array_equal(new["final_logits_bias"], np.zeros((1, rows)))
    np.testing.assert_array_equal(new["as_long_by_chance.weight"], old["as_long_by_chance.weight"])
    assert json.loads((target / "config.json").read_bytes()) == {"model_type": "pegasus", "vocab_size": rows}
    assert json.loads((target / "generation_config.json").read_bytes()) == {"num_beams": 3}


def test_new_rows_are_seeded_distinct_and_of_the_usual_scale(tmp_path):
    source = add_weights(FAMILIES["t5"](tmp_path / "old"), 32128)
    corpus = ["".join(map(chr, range(0x4E00, 0x4E00 + 2000)))]

    def new_rows(name, seed):
        extend_vocabulary(source, corpus, tmp_path / name, min_count=1, max_words=0, seed=seed)
        return read_weights(tmp_path / name)["model.shared.weight"][32100:]

    rows = new_rows("first", seed=1)
    assert len(np.unique(rows, axis=0)) == 2000
    np.testing.assert_allclose(rows.std(axis=0), np.arange(1, WIDTH + 1), rtol=0.1)
    np.testing.assert_allclose(rows.mean(axis=0), 3, atol=0.6)
    assert np.array_equal(rows, new_rows("again", seed=1))
    assert not np.array_equal(rows, new_rows("other", seed=2))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (ENGLISH, {}, "nothing to add"),
        ([], {}, "corpus is empty"),
        (CHINESE, {}, "one string"),
        (CORPUS, {"max_words": -1}, "`max_words` is -1"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_files(source, tmp_path, texts, options, message):
    with pytest.raises(UsageError, match=message):
        extend_vocabulary(source, texts, tmp_path / "new", **options)
    assert not list(tmp_path.glob("new/*"))


def test_a_folder_in_use_is_not_written_over(source):
    with pytest.raises(UsageError, match="already in use"):
        extend_vocabulary(source, CORPUS, source)


def test_the_command_counts_texts_and_summaries(source, tmp_path, capsys):
    (tmp_path / "train.csv").write_text("text,label\n天气,雨\n天气,雨\n", encoding="utf-8")
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    flags = {
        "model_name_or_path": source,
        "train_file": tmp_path / "train.csv",
        "output_dir": tmp_path / "new",
    }
    command.run(parser.parse_args([f"--{name}={value}" for name, value in flags.items()]))
    assert "New characters: 3\nNew words: 1\n" in capsys.readouterr().out
    assert AutoTokenizer.from_pretrained(tmp_path / "new").tokenize("天气雨") == ["▁", "天气", "雨"]


def test_real_t5_opens_in_transformers_copies_chinese_and_keeps_its_english(shared_data, tmp_path):
    import torch

    def read(name):
        return [json.loads(line) for line in (shared_data / name).read_bytes().splitlines()]

    corpus = [row[field] for row in read("csl/train.jsonl") for field in ("text", "summary")]
    added = extend_vocabulary("google-t5/t5-small", corpus, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)

    def labels_and_guesses(rows):
        sources, targets = ["summarize: " + row["text"] for row in rows], [row["summary"] for row in rows]
        options = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "pt"}
        batch = tokenizer(sources, text_target=targets, **options)
        real = batch.labels != tokenizer.pad_token_id
        with torch.no_grad():
            return batch.labels[real], model(**batch).logits.argmax(-1)[real]

    labels, guesses = labels_and_guesses(read("csl/validation.jsonl")[:8])
    assert (guesses == labels)[labels >= added.old_size].float().mean() > 0.25
    _, guesses = labels_and_guesses(read("scitldr/train.jsonl")[:8])
    assert guesses.max() < added.old_size
