"""`seqport serve` beside transformers and CTranslate2 behind FastAPI, each as a process, at 1, 4 and 16 clients.

python -m benchmarks.serving --data DATA

The transformers peer is what a user writes first: a route that calls `generate` for each request. The CTranslate2 peer
is stronger, for it batches the waiting requests as seqport does.
"""

import argparse
import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import MAX_LENGTH
from benchmarks.speed import T5
from seqport.backends import BACKENDS
from seqport.backends.environment import thread_count
from seqport.data import read_examples

CLIENTS = (1, 4, 16)
PREFIX, SOURCE_LENGTH, BATCH_SIZE = "summarize: ", 512, 16
COMMAND = [sys.executable, "-m", "seqport.cli"]


def transformers_route(model: str) -> Callable[..., Any]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    loaded = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype="float32")

    # An asynchronous route runs one request at a time, so that threads do not fight over the cores.
    async def summarize(body: dict[str, str]) -> dict[str, str]:
        inputs = tokenizer(PREFIX + body["text"], truncation=True, max_length=SOURCE_LENGTH, return_tensors="pt")
        [ids] = loaded.generate(**inputs, max_length=MAX_LENGTH, num_beams=1)
        return {"prediction": tokenizer.decode(ids, skip_special_tokens=True)}

    return summarize


def ctranslate2_route(folder: str) -> Callable[..., Any]:
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_truncation(SOURCE_LENGTH)
    translator = ctranslate2.Translator(folder, intra_threads=thread_count())
    waiting: list[tuple[list[str], asyncio.Future[list[str]]]] = []
    turn = asyncio.Lock()

    def translate(sources: list[list[str]]) -> list[list[str]]:
        options = {"beam_size": 1, "max_decoding_length": MAX_LENGTH - 1}
        return [
            each.hypotheses[0] for each in translator.translate_batch(sources, [["<pad>"]] * len(sources), **options)
        ]

    async def summarize(body: dict[str, str]) -> dict[str, str]:
        waiting.append((tokenizer.encode(PREFIX + body["text"]).tokens, own := asyncio.Future[list[str]]()))
        while not own.done():
            async with turn:
                if not own.done():
                    batch, waiting[:] = waiting[:BATCH_SIZE], waiting[BATCH_SIZE:]
                    found = await asyncio.to_thread(translate, [source for source, _ in batch])
                    for (_, future), tokens in zip(batch, found, strict=True):
                        future.set_result(tokens)
        return {"prediction": tokenizer.decode(list(map(tokenizer.token_to_id, own.result())))}

    return summarize


def run_peer(system: str, model: str, port: str) -> None:
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()
    app.post("/summarize")((transformers_route if system == "transformers" else ctranslate2_route)(model))
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")


def ask(port: int, text: str) -> tuple[str | None, float]:
    """The summary, or None from a server that is not ready, and the seconds that it took."""
    started = time.perf_counter()
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection, contextlib.suppress(ConnectionError):
        connection.request("POST", "/summarize", json.dumps({"text": text}), {"Content-Type": "application/json"})
        return json.load(connection.getresponse()).get("prediction"), time.perf_counter() - started
    return None, 0


@contextlib.contextmanager
def started(command: Sequence[str], text: str) -> Iterator[int]:
    """The command ends where its port goes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while ask(port, text)[0] is None:
                if process.poll() is not None:
                    raise SystemExit(f"This server did not start: {' '.join(command)}")
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def exported(model: str, folder: str, quantization: str) -> str:
    flags = ["--format=ctranslate2", f"--quantization={quantization}"]
    subprocess.run(
        [*COMMAND, "export", model, target := f"{folder}/{quantization}", *flags], check=True, capture_output=True
    )
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train.jsonl")
    parser.add_argument("--backends", nargs="+", default=list(BACKENDS), choices=BACKENDS)
    parser.add_argument("--requests", type=int, default=32, help="for each number of clients")
    args, _ = parser.parse_known_args()  # `make bench` passes the speed benchmark's flags too.
    texts = [row.text for row in read_examples(args.data / "train.jsonl")[: args.requests]]

    with tempfile.TemporaryDirectory() as scratch:
        wide, narrow = (exported(T5, scratch, quantization) for quantization in ("float32", "int8"))
        peer = [sys.executable, "-m", "benchmarks.serving", "peer"]
        serve = [*COMMAND, "serve", f"--max_source_length={SOURCE_LENGTH}", f"--max_length={MAX_LENGTH}"]
        systems = {"transformers": [*peer, "transformers", T5], "CTranslate2": [*peer, "ctranslate2", wide]}
        systems |= {f"seqport on {name}": [*serve, T5, f"--backend={name}", "--port"] for name in args.backends}
        systems["seqport, int8 export"] = [*serve, narrow, "--port"]

        print(f"\n| Server | Clients | Summaries a second | Ratio | Median wait | 95% | Same text |\n{'|---' * 7}|")
        peer_rates, expected = dict[int, float](), list[str]()
        for title, command in systems.items():
            with started(command, texts[-1]) as port:
                for clients in CLIENTS:
                    begun = time.perf_counter()
                    with ThreadPoolExecutor(clients) as pool:
                        summaries, waits = zip(*pool.map(ask, [port] * len(texts), texts), strict=True)
                    rate = len(texts) / (time.perf_counter() - begun)
                    letters = ["".join(summary.split()) for summary in summaries]  # The decoders differ in spaces.
                    same = sum(map(str.__eq__, letters, expected := expected or letters))
                    speed = f"{rate:.2f} | {rate / peer_rates.setdefault(clients, rate):.2f}"
                    waiting = f"{statistics.median(waits):.2f} s | {np.quantile(waits, 0.95):.2f} s"
                    print(f"| {title} | {clients} | {speed} | {waiting} | {same} of {len(texts)} |", flush=True)


if __name__ == "__main__":
    run_peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
