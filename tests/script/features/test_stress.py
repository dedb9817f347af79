"""Input and circumstances at the edges."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from seqport import Rouge, Seq2SeqTrainer, Summarizer, UsageError, cli, get_backend
from seqport.backends import memory
from seqport.data import read_examples
from seqport.metrics.base import as_json_lines, as_lines
from tests import reference
from tests.devices import tiny
from tests.devices.rank_worker import AtStep
from tests.rows import random_rows
from tests.script.places import ENGLISH, read

DOCUMENTS = [row.text.replace("\n", " ") for row in read_examples(ENGLISH / "train.jsonl")]


def texts_in(path, content):
    path.write_text(content, encoding="utf-8")
    return [row.text for row in read_examples(path, need_summaries=False)]


def test_one_nul_does_not_make_a_file_utf_16(tmp_path):
    for seed in range(40):
        documents = random.Random(seed).sample(DOCUMENTS, 20)
        assert texts_in(tmp_path / "a.txt", "\0\n".join([documents[0], "\n".join(documents[1:])])) == documents


@pytest.mark.parametrize("first", ["Text, images and video are affected.", "Text, summary.", "正文，图片都受影响。"])
def test_prose_with_a_comma_in_every_line_is_no_table(tmp_path, first):
    lines = [
        first,
        *(line.replace(",", "，") if "，" in first else line for line in ["Well, it rains.", "Then, snow."]),
    ]
    assert texts_in(tmp_path / "a.txt", "\n".join(lines)) == lines


def test_a_row_without_an_id_takes_no_other_rows(table):
    path = table("a.csv", ["id", "text"], [2, "a"], [0, "b"], ["", "c"], [1, "d"])
    assert [row.id for row in read_examples(path, need_summaries=False)] == ["2", "0", "(row 2)", "1"]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_lone_row_is_held_to_the_limit_too(tmp_path, name):
    with pytest.raises(UsageError, match="longer than the limit of 30,000,000"):
        texts_in(tmp_path / name, json.dumps({"text": "a", **dict.fromkeys("bcde", "x" * 8_000_000)}))


def test_rouge_of_long_texts_takes_little_memory_and_has_a_limit():
    words = [f"w{n % 997}" for n in range(20_000)]
    Rouge().compute(predictions=["a"], references=["a"])
    tracemalloc.start()
    scores = Rouge().compute(predictions=[" ".join(words[::2])], references=[" ".join(words)])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert scores["rougeL"] == scores["rougeLsum"] == pytest.approx(2 / 3)
    assert peak < 30e6
    with pytest.raises(UsageError, match="100,000 words at most"):
        Rouge().compute(predictions=["a " * 100_001], references=["a"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"num_beams": 1000}, "256 at most"),
        ({"adapter": "lora", "adapter_rank": 10**9}, "4,096 at most"),
        ({"gradient_accumulation_steps": 10**20}, "1,000,000 at most"),
        ({"eval_steps": "nan"}, "must be finite"),
        ({"pad_token_id": 10**20}, "token ids must lie between"),
        ({"suppress_tokens": 10**20}, "a list of token ids"),
        ({"length_penalty": 1e9}, "between -10 and 10"),
        ({"length_penalty": "nan"}, "between -10 and 10"),
        ({"repetition_penalty": "inf"}, "must be finite"),
        ({"forced_bos_token_id": 99999}, "--forced_bos_token_id 99999 lies outside"),
    ],
)
def test_a_number_beyond_reason_is_refused_before_training(refusal, tmp_path, given, message):
    assert message in refusal(**given)
    assert not list(tmp_path.glob("run/checkpoint-*"))


@pytest.mark.parametrize("length", [10**9, 10**20])
def test_a_model_without_positions_has_a_longest_summary_too(tmp_path, length):
    with pytest.raises(UsageError, match="65,536 tokens at most"):
        tiny.trainer(tiny.model(get_backend("torch")), tmp_path, None, generation_max_length=length)


def test_a_source_whose_attention_cannot_fit_is_refused_with_the_flag(word_model, monkeypatch, capsys, table):
    monkeypatch.setattr(memory, "_host_memory", lambda: 1000)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["summarize", str(word_model), str(table("a.csv", ["text"], DOCUMENTS[:1])), "--backend=torch"])
    assert "has run out of memory. Lower --batch_size, --num_beams or --max_source_length" in capsys.readouterr().err


def test_names_that_are_not_text_finish_the_run_and_stay_text(run, tmp_path, capsys):
    path = tmp_path / (os.fsdecode(b"\xd1\xb5\xc1\xb7") + "\x1b[2J.jsonl")
    path.write_bytes((ENGLISH / "test.jsonl").read_bytes() + b'{"text": "no summary"}\n')
    folder = run(train_file=path, run_name="<script>\x1b", output_dir=tmp_path / "run", test_file=None, max_steps=1)
    assert read(folder / "run_settings.json")["train_file"] == [str(path)]
    card = (folder / "README.md").read_text("utf-8")
    assert (folder / "report.html").exists() and "# \\<script>" in card
    assert "\x1b" not in card + "".join(capsys.readouterr())


def test_each_row_is_one_line_for_every_reader():
    rows = [{"id": f"a{mark}b", "prediction": f"c{mark}d\x1b"} for mark in "\u2028\u2029\x85\x0b\x1c\r\n"]
    assert list(map(json.loads, as_json_lines(rows).splitlines())) == rows
    assert as_lines(rows).splitlines() == ["c d\\x1b"] * len(rows)


def test_scores_of_other_validation_data_are_never_compared(tmp_path, caplog):
    def trainer(rows, *callbacks):
        settings = {"max_steps": 4, "eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}
        args = tiny.trainer(model := tiny.model(get_backend("torch")), tmp_path, None).args
        args = type(args)(**args.to_dict() | settings | {"predict_with_generate": False})
        return Seq2SeqTrainer(model, args, None, training, rows, callbacks=callbacks)

    training = random_rows(4)
    with pytest.raises(SystemExit):
        trainer(training, AtStep(3, lambda: os.kill(os.getpid(), signal.SIGTERM))).train()
    (resumed := trainer(random_rows(4, seed=1))).train()
    assert "The validation data has changed" in caplog.text
    assert resumed.state.best_global_step >= 3


def test_a_full_disk_leaves_no_half_report(refusal, tmp_path, monkeypatch):
    write = type(tmp_path).write_text

    def filling(path, text, *arguments, **options):
        write(path, text[: 99 if path.name == "report.html" else None], *arguments, **options)
        if path.name == "report.html":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(tmp_path), "write_text", filling)
    assert "The disk is full" in refusal(max_steps=1, test_file=None)
    assert not list(tmp_path.rglob("report.html"))


def test_a_prefix_that_leaves_no_room_is_refused(word_model, refusal, table, capsys):
    prefix, path = "the bus " * 10, table("a.csv", ["text"], DOCUMENTS[:1])
    assert "leaves a document no room in the 16" in refusal(source_prefix=prefix, max_source_length=16)
    assert "no room" in refusal(source_template=f"{prefix}{{text}}", max_source_length=16, dry_run=True)
    assert "no room" in refusal(source_prefix=prefix, long_documents="parts", window_length=16)
    for given in (f"--source_prefix={prefix}", f"--source_template={prefix}{{text}}"):
        with pytest.raises(SystemExit, match="2"):
            cli.main(["summarize", str(word_model), str(path), given, "--long_documents=parts", "--window_length=16"])
        assert "no room" in capsys.readouterr().err
    for given in ({"source_prefix": prefix}, {"source_template": f"{prefix}{{text}}"}):
        with pytest.raises(UsageError, match="no room"):
            Summarizer(word_model, backend="torch", max_source_length=16, **given)("The pool.")


def test_a_reference_too_long_for_rouge_is_refused_before_training(refusal, table, tmp_path):
    path = table("a.csv", ["id", "text", "summary"], ["x", "the pool", "a " * 100_001])
    for flag in ("validation_file", "test_file"):
        assert "row with id 'x' has 100,001" in refusal(**{flag: path}, save_steps=1)
    assert not list(tmp_path.glob("run/checkpoint-*"))


def test_no_path_steers_the_terminal(run, word_model, table, tmp_path, capsys):
    odd = tmp_path / "a\x1b[2Jb"
    run(output_dir=odd / "run", adapter="lora", max_steps=1)
    rows = table("zh.csv", ["text", "summary"], ["北京北京", "北京"])
    for words in (
        ["export", odd / "run", odd / "gift"],
        ["merge", odd / "run", odd / "merged", "--backend=torch"],
        ["check", rows, "--faithfulness_model=none", "--html", odd / "check.html"],
        ["compare", odd / "run", odd / "run", "--html", odd / "compare.html"],
        ["extend-vocabulary", "--model_name_or_path", word_model, "--train_file", rows, "--output_dir", odd / "new"],
    ):
        cli.main(list(map(str, words)))
    with pytest.raises(SystemExit, match="2"):
        cli.main(["export", "a", "b", str(odd)])
    shown = "".join(capsys.readouterr())
    assert "\x1b" not in shown and shown.count("a\\x1b[2Jb") >= 7


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_standard_output_on_a_full_disk_gets_a_message():
    command = [sys.executable, "-m", "seqport.cli", "rouge", *[str(ENGLISH / "test.jsonl")] * 2]
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 2
    assert ended.stderr.splitlines()[-1].startswith("error: Cannot write the output (No space left")


def test_absurd_sizes_and_names_get_a_message(refusal, word_model, tmp_path, capsys):
    pegasus = shutil.copytree(word_model, tmp_path / "pegasus")
    reference.build("pegasus", vocab_size=read(pegasus / "config.json")["vocab_size"]).save_pretrained(pegasus)
    growing = {"model_name_or_path": pegasus, "tokenizer_name": word_model, "resize_position_embeddings": True}
    assert "from 1 to 65,536 positions" in refusal(**growing, max_source_length=10**9)
    assert "1,000,000 at most" in refusal(per_device_train_batch_size=10**20)
    long, summarize = tmp_path / ("x" * 300), ["summarize", str(word_model), str(ENGLISH / "test.jsonl")]
    assert "File name too long" in refusal(output_dir=long)
    for words, message in [
        ([*summarize, f"--batch_size={10**20}"], "1,000,000 at most"),
        ([*summarize, f"--output={long}.txt"], "File name too long"),
        (["check", summarize[2], f"--html={long}.html"], "File name too long"),
        (["export", str(long), "gift"], "File name too long"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            cli.main(words)
        assert message in capsys.readouterr().err
