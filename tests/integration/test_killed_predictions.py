"""Real processes, killed at seeded moments."""

import json
import os
import subprocess
import sys

import pytest

from tests.devices import tiny
from tests.rows import random_rows
from tests.script.places import ROOT

# One interpreter imports everything, and forks each victim. A kill comes at a seeded line of seqport's writing code.
KILLER = """
import itertools, json, os, random, signal, sys
from pathlib import Path
import torch, transformers, seqport.backends.cpu.torch, rouge_score.rouge_scorer
from seqport import cli
from seqport.inference import predicting
from tests.devices import tiny

predicting.BATCHES_IN_A_STRETCH = 1
WATCHED = ("files.py", "journal.py", "record.py", "output_formats.py", "predicting.py", "results.py", "folder.py")
words, name = json.loads(sys.argv[1]), sys.argv[2]
seqport.AutoTokenizer.from_pretrained(sys.argv[3])

def attempt(folder, fatal_line):
    if (child := os.fork()) == 0:
        lines = itertools.count()
        def trace(frame, event, argument):
            if not (frame.f_code.co_filename.endswith(WATCHED) and "seqport" in frame.f_code.co_filename):
                return None
            if next(lines) == fatal_line:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace
        Path(folder).mkdir(exist_ok=True)
        os.chdir(folder)
        sys.settrace(trace)
        cli.main(words) if words[0] == "summarize" else tiny.run_script(*words)
        sys.settrace(None)
        Path("lines").write_text(str(next(lines)))
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

assert attempt("whole", -1) == 0
moments = random.Random(0).sample(range(int(Path("whole/lines").read_text())), 30)
for moment in moments:
    assert (attempt(f"run{moment}", moment), attempt(f"run{moment}", -1)) == (-signal.SIGKILL, 0), moment
    assert Path(f"run{moment}", name).read_bytes() == Path("whole", name).read_bytes(), moment
"""


@pytest.fixture
def inputs(tmp_path):
    from seqport import get_backend

    tiny.word_tokenizer().save_pretrained(tmp_path / "model")
    tiny.model(get_backend("torch", "cpu"), "bart").save_pretrained(tmp_path / "model")
    rows = (json.dumps({"text": tiny.text_of(row)}) + "\n" for row in random_rows(24))
    (tmp_path / "rows.jsonl").write_text("".join(rows))
    return str(tmp_path / "model"), str(tmp_path / "rows.jsonl")


@pytest.mark.parametrize("program", ["summarize", "run.py"])
def test_thirty_kills_each_end_in_the_unbroken_runs_file(inputs, tmp_path, program):
    model, rows = inputs
    words, name = ["summarize", model, rows, "--output=out.csv", "--batch_size=3"], "out.csv"
    if program == "run.py":
        words = [
            f"--model_name_or_path={model}",
            f"--test_file={rows}",
            "--output_dir=.",
            "--per_device_eval_batch_size=3",
        ]
        name = "predictions.jsonl"
    command = [sys.executable, "-c", KILLER, json.dumps([*words, "--backend=torch", "--max_length=5"]), name, model]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")]), "OMP_NUM_THREADS": "1"}
    ended = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=900)
    assert ended.returncode == 0, ended.stderr[-3000:]
    assert len(list(tmp_path.glob(f"run*/{name}"))) == 30


def test_a_line_is_answered_while_the_pipe_is_open(inputs):
    command = [
        sys.executable,
        "-m",
        "seqport.cli",
        "summarize",
        inputs[0],
        "--backend=torch",
        "--jsonl",
        "--max_length=5",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for number in range(3):
            print(f"w{number + 3} w9 w12", file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == number
        process.stdin.close()
    assert process.returncode == 0
