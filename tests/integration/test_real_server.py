"""A teacher and a judge behind a server of OpenAI's API that is not ours: `transformers serve`, with SmolLM2."""

import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from seqport import Faithfulness, Summarizer
from tests.script.places import ENGLISH, read

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAME = f"openai:{MODEL}"


@pytest.fixture
def server(chat_server, monkeypatch):
    """`chat_server` has given the answers a cache of their own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen([*command, "--device=cpu", "--dtype=float32"]) as process:
        try:
            for _ in range(120):
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(1)
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_it_labels_summarizes_and_judges_and_is_not_asked_again(server, run, table):
    # So small a teacher often copies, so half of the rows come with their summaries.
    rows = read(ENGLISH / "train.jsonl")[:8]
    texts = [row["text"] for row in rows[:4]]
    mixed = table(
        "texts.csv", ["text", "summary"], *([x, ""] for x in texts), *([x["text"], x["summary"]] for x in rows[4:])
    )
    flags = {"train_file": mixed, "validation_file": None, "test_file": None, "label_with": NAME}
    flags["label_instruction"] = "Give the text above a short title."
    lines = read((folder := run(**flags)) / "labels.jsonl")
    labels, usable = {row["text"]: row["summary"] for row in lines}, sum(not row["problem"] for row in lines)
    assert labels.keys() == set(texts) and all(labels.values())
    assert read(folder / "train_results.json")["train_samples"] == 4 + usable > 4
    found = Faithfulness(NAME).compute(predictions=["The bridge closes."], sources=["The bridge closes on Monday."])
    assert found["unscored"] == (found["rows"] == [None])

    server.kill()
    teacher = Summarizer(NAME, source_prefix=flags["label_instruction"])
    assert teacher(texts) == [labels[text] for text in texts]
