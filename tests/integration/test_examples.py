"""The examples, run as their readers would."""

import ast
import runpy
import subprocess
import sys

import pytest

from seqport.data import read_examples
from tests import reference
from tests.script.places import ENGLISH, EXAMPLES, SAMPLES, SCRIPT, read
from tests.tokenization.folders import wordpiece_folder


def python(*words, cwd):
    result = subprocess.run([sys.executable, *map(str, words)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("shortened", "gain"), [(["--max_steps", "6"], 5), pytest.param([], 25, marks=pytest.mark.slow)]
)
def test_the_demo_raises_rouge(backend, tmp_path, shortened, gain):
    result = python(SCRIPT, "--backend", backend.name, *shortened, cwd=tmp_path)
    before, after = (float(line.split()[2]) for line in result.stdout.splitlines() if " tuning " in line)
    assert after > before + gain
    assert result.stdout.count("summary:") == 3
    assert "warn" not in result.stderr.lower()
    assert "INFO" not in result.stderr
    [folder] = (tmp_path / "outputs").iterdir()
    assert len(read(folder / "predictions.jsonl")) == 8


def test_minimal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["minimal.py", str(ENGLISH / "test.jsonl"), str(ENGLISH / "test.jsonl"), "torch"])
    runpy.run_path(str(EXAMPLES / "minimal.py"))
    assert ast.literal_eval(capsys.readouterr().out.splitlines()[-1])["test_rouge1"] > 20
    assert (tmp_path / "outputs/minimal/model.safetensors").exists()


def test_pegasus_chinese(tmp_path):
    data = SAMPLES / "chinese" / "train.csv"
    characters = {character for row in read_examples(data) for character in (row.text + row.references[0]).lower()}
    tokens = ["[PAD]", "[unused1]", "[unused2]", "[unused3]", "[UNK]", "[CLS]", "[SEP]", *sorted(characters)]
    model = wordpiece_folder(tmp_path / "randeng", "pegasus", tokens)
    reference.build("pegasus", vocab_size=len(tokens), max_position_embeddings=128).save_pretrained(model)

    python(EXAMPLES / "pegasus_chinese.py", data, model, cwd=tmp_path)
    history = read(tmp_path / "outputs/pegasus_chinese/trainer_state.json")["log_history"]
    evaluations = [row for row in history if "eval_rougeL" in row]
    assert [row["epoch"] for row in evaluations] == [1, 2]
    assert evaluations[1]["eval_loss"] < evaluations[0]["eval_loss"]


@pytest.mark.slow
def test_t5_small_learns_from_a_slice_of_scitldr(backend, shared_data, tmp_path):
    files = [f"--{split}_file={shared_data / 'scitldr' / split}.jsonl" for split in ("train", "validation", "test")]
    rows = ["--max_train_samples=48", "--max_eval_samples=16", "--max_predict_samples=8", "--num_train_epochs=1"]
    settings = ["--max_source_length=256", "--max_target_length=48", "--learning_rate=3e-4", "--eval_on_start"]
    model = ["--model_name_or_path=google-t5/t5-small", f"--backend={backend.name}", "--output_dir=run"]
    python(SCRIPT, *model, *files, *rows, *settings, cwd=tmp_path)
    history = read(tmp_path / "run/trainer_state.json")["log_history"]
    before, after = (row["eval_loss"] for row in history if "eval_loss" in row)
    assert after < before - 0.1
    assert read(tmp_path / "run/predict_results.json")["predict_rouge1"] > 15
