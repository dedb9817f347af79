"""Tiny models with a tokenizer, a few rows of text, and the example scripts run in this process."""

import importlib.util
import json
import shutil
from pathlib import Path

from seqport.summarization import launch
from tests.tokenization.folders import ENGLISH, english_pegasus_folder

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(f"{name}_example", EXAMPLES / name / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def with_tokenizer(model_folder, folder):
    english_pegasus_folder(folder, tokenizer_class="T5Tokenizer", extra_ids=0)
    return shutil.copytree(model_folder, folder, dirs_exist_ok=True)


def write_rows(path, texts=ENGLISH):
    rows = [{"text": f"{first} {second}", "summary": first} for first in texts for second in texts[:2]]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def run(backend, *words, main=None, extra_flags=(), **flags):
    argv = [*map(str, words), "--backend", backend.name, "--device", backend.device]
    argv += ["--static_shapes", str(backend.static_shapes)]
    for name, value in flags.items():
        argv += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    launch(main or example("summarization").main, *extra_flags, argv=argv)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))
