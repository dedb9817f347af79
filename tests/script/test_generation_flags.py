import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from seqport import AutoTokenizer, GenerationConfig, Summarizer, cli
from seqport.generation.config import SUPPORTED
from seqport.summarization import launch, parsing
from seqport.summarization.settings import FLAG_GROUPS
from tests import reference
from tests.script.places import ENGLISH, read

ONLY_PREDICT = {"train_file": None, "validation_file": None}


def test_every_setting_is_a_flag_of_both_commands(capsys):
    with pytest.raises(SystemExit):
        cli.main(["summarize", "--help"])
    shown = capsys.readouterr().out
    settings = set(SUPPORTED) - {"output_scores", "return_dict_in_generate"}  # these shape what `generate` returns
    assert settings <= set(parsing.Parser(FLAG_GROUPS).flags)
    assert [name for name in settings if f"--{name}" not in shown] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"min_length": 7, "no_repeat_ngram_size": 1, "max_length": 9},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": "never", "max_new_tokens": 5},
        {"bad_words_ids": [[5, 6], [7]], "repetition_penalty": 3.0, "forced_bos_token_id": 9, "max_length": 6},
    ],
)
def test_flags_give_the_summaries_of_transformers(run, word_model, capsys, settings):
    tokenizer, texts = AutoTokenizer.from_pretrained(word_model), [row["text"] for row in read(ENGLISH / "test.jsonl")]
    batch = tokenizer(texts, truncation=True, max_length=40, padding=True, return_tensors="np")
    expected = tokenizer.batch_decode(reference.generate(reference.load(word_model), batch, **settings), True)
    assert [row["prediction"] for row in read(run(**ONLY_PREDICT, **settings) / "predictions.jsonl")] == expected
    capsys.readouterr()
    words = [f"--{name}={value}" for name, value in settings.items()]
    cli.main(["summarize", str(word_model), str(ENGLISH / "test.jsonl"), "--backend=torch", *words])
    assert capsys.readouterr().out.splitlines() == expected


def test_bad_settings_are_refused_before_training(refusal, tmp_path):
    assert "are one limit" in refusal(max_length=9, generation_max_length=12)
    assert "lists of token ids" in refusal(bad_words_ids="rain")
    assert "--num_return_sequences" in refusal(num_return_sequences=2, num_beams=2)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_scripts_own_flag_may_not_take_the_name_of_one_of_seqports(flags, capsys):
    @dataclasses.dataclass
    class Own:
        min_length: str = "a paragraph"

    with pytest.raises(SystemExit, match="2"):
        launch(print, Own, argv=flags())
    assert "own flag --min_length is one of seqport's too" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "is_cut", "expected"),
    [
        ("the pool is closed. the bus is late. the pool", True, "the pool is closed. the bus is late."),
        ("the pool is closed. the pool is closed", True, "the pool is closed."),
        ("the pool is closed. the bus is late.", True, "the pool is closed. the bus is late."),
        ("the pool is closed and the", True, "the pool is closed and the"),
        ("the pool is closed. the bus", False, "the pool is closed. the bus"),
    ],
)
def test_only_a_sentence_that_the_limit_cut_is_dropped(word_model, text, is_cut, expected):
    tokenizer = AutoTokenizer.from_pretrained(word_model)
    ids = np.array([tokenizer(text)["input_ids"]])
    ends = {"eos_token_id": 2, "pad_token_id": 1, "bos_token_id": 0}
    model = SimpleNamespace(generate=lambda *given, **settings: ids, generation_config=GenerationConfig(**ends))
    limit = ids.size + 5 * (not is_cut)
    [summary] = Summarizer(model, tokenizer=tokenizer).summarize("the bus", max_length=limit, whole_sentences=True)
    assert (summary.text, summary.hit_limit) == (expected, is_cut)


def test_whole_sentences_are_scored_written_and_saved_with_the_model(run, table, capsys):
    path = table("rows.csv", ["text", "summary"], *[[f"the bus {n}", "it is late. the pool is closed."] for n in "abc"])
    data = {"train_file": path, "validation_file": None, "test_file": path, "max_target_length": 20}
    folder = run(**data, max_steps=60, learning_rate=0.01, generation_max_length=9, whole_sentences=True)
    assert (folder / "generated_predictions.txt").read_text("utf-8") == "it is late.\n" * 3
    assert read(folder / "predict_results.json")["predict_rouge1"] == pytest.approx(60)
    for words, expected in ([], "it is late.\n"), (["--no-whole_sentences"], "it is late. the"):
        capsys.readouterr()
        cli.main(["summarize", str(folder), str(path), "--backend=torch", *words])
        assert capsys.readouterr().out.startswith(expected)
