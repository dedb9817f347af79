"""Time and memory to read, tokenize and inspect generated rows of about 800 tokens.

python benchmarks/prepare_data.py --rows 30000
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from seqport import seeding
from seqport.data import TokenizedDataset, inspect_data, read_examples

SOURCE_TOKENS = 800
TARGET_TOKENS = 50


def write_rows(path: Path, count: int, tokenizer: Any) -> None:
    """Words of one token each, about as long as English words, with curly quotes as news text has."""
    entries = (tokenizer.decode([index]).strip() for index in range(4000))
    words = [word for word in entries if word.isascii() and word.isalpha() and len(word) <= 6]
    words = [word for word in words if len(tokenizer.tokenize(f" {word}")) == 1]
    random = seeding.generator("prepare_data")

    def sentence(length: int) -> str:
        return " ".join(map(words.__getitem__, random.integers(len(words), size=length).tolist()))

    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            row = {"text": f"“{sentence(SOURCE_TOKENS)}”", "summary": sentence(TARGET_TOKENS)}
            print(json.dumps(row, ensure_ascii=False), file=file)


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--tokenizer", default="google-t5/t5-small")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.jsonl"
        write_rows(path, arguments.rows, tokenizer)
        results = {"file_gb": path.stat().st_size / 1e9, "peak_rss_gb_before": peak_gigabytes()}
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        examples = read_examples(path)
    results["reading_cpu_seconds"] = time.process_time() - cpu_start
    dataset = TokenizedDataset(examples, tokenizer, max_source_length=1024, max_target_length=128)
    inspect_data({"train": dataset}, tokenizer).check()
    fingerprint = dataset.fingerprint
    results |= {
        "cpu_seconds": time.process_time() - cpu_start,
        "wall_seconds": time.perf_counter() - wall_start,
        "peak_rss_gb": peak_gigabytes(),
        "mean_source_tokens": float(dataset.source_lengths.mean()),
    }
    rounded = {name: round(value, 2) for name, value in results.items()}
    print(json.dumps({"rows": len(dataset), **rounded, "fingerprint": fingerprint[:12]}, indent=2))


if __name__ == "__main__":
    main()
