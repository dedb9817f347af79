"""A large corpus: how soon run.py reaches its first step, cold and warm, and the memory of training and summarizing.

The rows are generated, about as long as CNN/DailyMail's. The model is tiny, so that the data's cost shows.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, seeding

SCRIPT = Path(__file__).parents[1] / "examples" / "summarization" / "run.py"
MODEL = {"model_type": "t5", "d_model": 8, "d_kv": 8, "d_ff": 8, "num_heads": 1, "num_layers": 1}
SOURCE_TOKENS = 800
TARGET_TOKENS = 50


def write_rows(path: Path, count: int, tokenizer: Any, length: int = SOURCE_TOKENS) -> None:
    """Words of one token each, about as long as English words, with curly quotes as news text has."""
    entries = (tokenizer.decode([index]).strip() for index in range(4000))
    words = [word for word in entries if word.isascii() and word.isalpha() and len(word) <= 6]
    words = [word for word in words if len(tokenizer.tokenize(f" {word}")) == 1]
    random = seeding.generator("prepare_data")

    def sentence(length: int) -> str:
        return " ".join(map(words.__getitem__, random.integers(len(words), size=length).tolist()))

    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            row = {"text": f"“{sentence(length)}”", "summary": sentence(min(length, TARGET_TOKENS))}
            print(json.dumps(row, ensure_ascii=False), file=file)


def watch(command: list[Any], field: str, sign: Path | None = None) -> tuple[float, float]:
    """The seconds until the file `sign` appears, and the most megabytes that /proc showed in a field."""
    started, seconds, peak = time.perf_counter(), 0.0, 0
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8").splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith(field))])
            if not seconds and sign and sign.exists():
                seconds = time.perf_counter() - started
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return seconds, peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--training_rows", type=int, nargs="*", default=[30_000, 300_000])
    parser.add_argument("--summarized_rows", type=int, nargs="*", default=[10_000, 100_000])
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    with tempfile.TemporaryDirectory() as scratch:
        model, rows = Path(scratch, "model"), Path(scratch, "rows.jsonl")
        AutoModelForSeq2SeqLM.from_config(MODEL, backend="torch").save_pretrained(model)
        tokenizer.save_pretrained(model)
        for count, start in itertools.product(args.training_rows, ("first", "second")):
            if start == "first":
                write_rows(rows, count, tokenizer)
            output = Path(scratch, f"{start}-{count}")
            flags = {"model_name_or_path": model, "train_file": rows, "output_dir": output, "cache_dir": scratch}
            flags |= {"backend": "torch", "max_steps": 3, "save_steps": 1, "log_level": "error"}
            command = [SCRIPT, *(f"--{name}={value}" for name, value in flags.items())]
            seconds, peak = watch(command, "RssAnon", output / "checkpoint-1")
            print(
                f"{count:,} rows, {start} start: {seconds:.0f} s to the first step, {peak:.0f} MB private", flush=True
            )
        for count in args.summarized_rows:
            write_rows(rows, count, tokenizer, length=12)
            flags = {"backend": "torch", "max_length": 3, "batch_size": 64, "output": Path(scratch, f"{count}.jsonl")}
            command = ["-m", "seqport.cli", "summarize", model, rows, *(f"--{name}={x}" for name, x in flags.items())]
            print(f"Summarizing {count:,} rows: {watch(command, 'VmHWM')[1]:.0f} MB at the peak", flush=True)


if __name__ == "__main__":
    main()
