"""A student that a teacher's labels taught, beside that teacher and itself untuned, against people's references."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from seqport.metrics import paired_interval
from seqport.reports.runs import Run, mean_words, score_rows

EXAMPLES = Path(__file__).parents[1] / "examples" / "summarization"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further flags go to run.py.")
    parser.add_argument("data", type=Path, help="a folder with train.jsonl and validation.jsonl")
    parser.add_argument("output", type=Path)
    parser.add_argument("--documents", type=int, default=300)
    parser.add_argument("--held_out", type=int, default=100)
    args, more = parser.parse_known_args()

    args.output.mkdir(parents=True, exist_ok=True)
    for name, count, keys in (("train", args.documents, ["text"]), ("validation", args.held_out, ["text", "summary"])):
        rows = map(json.loads, (args.data / f"{name}.jsonl").read_bytes().splitlines()[:count])
        lines = (json.dumps({key: row[key] for key in keys}) + "\n" for row in rows)
        (args.output / f"{name}.jsonl").write_text("".join(lines), "utf-8")
    flags = {f"{name}_file": args.output / f"{name}.jsonl" for name in ("train", "validation")}
    flags |= {"output_dir": args.output / "run", "max_untuned_samples": args.held_out, "backend": "torch"}
    command = [sys.executable, EXAMPLES / "run.py", *(f"--{name}={value}" for name, value in flags.items()), *more]
    subprocess.run(command, check=True)

    run = Run.load(args.output / "run")
    shared = {row.id for row in run.teacher}
    systems = {
        "untuned student": run.untuned["eval"],
        "taught student": run.predictions["eval"],
        "teacher": run.teacher,
    }
    systems = {name: [row for row in rows if row.id in shared] for name, rows in systems.items()}
    scores = {name: score_rows(run.rouge, rows) for name, rows in systems.items()}
    print(f"| On {len(shared)} rows | ROUGE-1 | ROUGE-2 | ROUGE-L | ROUGE-1 less the untuned | Words |")
    for name, own in scores.items():
        means = " | ".join(f"{fmean(own[kind]):.1f}" for kind in ("rouge1", "rouge2", "rougeL"))
        gap = "{:+.1f} ({:+.1f} to {:+.1f})".format(
            *paired_interval(scores["untuned student"]["rouge1"], own["rouge1"])
        )
        print(f"| {name} | {means} | {gap} | {mean_words(row.text for row in systems[name]):.1f} |")


if __name__ == "__main__":
    main()
