"""The QMSum table of docs/generation.md. Runs that are already in OUTPUT are not made again.

python -m benchmarks.meetings QMSUM OUTPUT
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean, median_low

from benchmarks.quality import SCRIPT, TYPES
from seqport import Rouge
from seqport.data import read_examples
from seqport.metrics import lead_sentences, paired_interval
from seqport.metrics.sentences import split_sentences

RECIPE = SCRIPT.parent / "recipes" / "long_documents.yaml"


def run(output: Path, **flags: object) -> Path:
    if not (output / "report.html").exists():
        flags = {"output_dir": output, "backend": "torch", "text_column": "text", "num_train_epochs": 1} | flags
        words = [f"--{name}={value}" for name, value in flags.items()]
        subprocess.run([sys.executable, SCRIPT, RECIPE, *words], check=True)
    return output


def main(data: Path, output: Path) -> None:
    training = {"train_file": data / "validation.jsonl", "gradient_checkpointing": False}
    cutting = {"max_source_length": 512, "window_length": 512}
    on_starts = run(output / "on-starts", **training, **cutting, long_documents="truncate")
    on_windows = run(output / "on-windows", **training, max_source_length=4096)
    ways = {
        "truncate": {"model_name_or_path": on_starts, **cutting},
        "parts": {"model_name_or_path": on_starts, **cutting, "per_device_eval_batch_size": 32},
        "windows": {"model_name_or_path": on_windows, "max_source_length": 16_384},
    }
    systems = {}
    for way, flags in ways.items():
        folder = run(output / way, test_file=data / "test.jsonl", long_documents=way, **flags)
        rows = list(map(json.loads, (folder / "predictions.jsonl").read_bytes().splitlines()))
        systems[way] = [row["prediction"] for row in rows]
        print(way, f"read {sum(row['read_tokens'] for row in rows) / sum(row['source_tokens'] for row in rows):.1%}")

    examples = read_examples(data / "test.jsonl", text_column="text")
    count = median_low(len(list(split_sentences(example.references[0]))) for example in examples)
    systems[f"first {count} sentences"] = [lead_sentences(example.text, count) for example in examples]
    scoring = {"references": [example.references for example in examples], "use_stemmer": True, "rouge_types": TYPES}
    scores = {name: Rouge().compute(predictions=x, use_aggregator=False, **scoring) for name, x in systems.items()}
    for name, own in scores.items():
        gaps = [(fmean(own[kind]), paired_interval(scores["truncate"][kind], own[kind])) for kind in TYPES]
        cells = (f"{100 * mean:.1f} ({100 * gap.low:+.1f} to {100 * gap.high:+.1f}) |" for mean, gap in gaps)
        print("|", name, "|", *cells, f"{fmean(len(text.split()) for text in systems[name]):.0f} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
