"""The English table and picture of docs/results.md. Runs that are already in OUTPUT are not made again.

python -m benchmarks.quality DATA OUTPUT
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import upstream
from seqport import Rouge
from seqport.backends import BACKENDS
from seqport.data import read_examples
from seqport.metrics import lead_sentences, paired_interval

SCRIPT = Path(__file__).parents[1] / "examples" / "summarization" / "run.py"
TYPES = ("rouge1", "rouge2", "rougeL")


def command(name: str, data: Path, output: Path) -> list[str]:
    if name == "transformers":
        return ["-m", "benchmarks.upstream", str(data), str(output)]
    flags = {"model_name_or_path": upstream.MODEL, "test_file": data / "test.jsonl", "output_dir": output}
    flags |= {"max_source_length": upstream.SOURCE_LENGTH, "max_target_length": upstream.TARGET_LENGTH, "device": "cpu"}
    if name in BACKENDS:
        flags |= {"backend": name, "train_file": data / "train.jsonl"} | upstream.SETTINGS
    return [str(SCRIPT), *(f"--{flag}={value}" for flag, value in flags.items())]


def summaries_of(name: str, data: Path, output: Path) -> list[str]:
    path = output / name / "generated_predictions.txt"
    if not path.exists():
        subprocess.run([sys.executable, *command(name, data, path.parent)], check=True)
    return path.read_text(encoding="utf-8").splitlines()


def losses_of(folder: Path) -> dict[int, float]:
    history = json.loads((folder / "trainer_state.json").read_bytes())["log_history"]
    return {row["step"]: row["loss"] for row in history if "loss" in row}


def plot(output: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    styles = [{"linewidth": 6, "alpha": 0.35}, {"linewidth": 1.5}, {"linestyle": "", "marker": "x"}]
    for name, style in zip(BACKENDS, styles, strict=True):
        losses = losses_of(output / name)
        axes.plot(list(losses), list(losses.values()), label=name, **style)
    axes.set(xlabel="step", ylabel="training loss", title="t5-small on SciTLDR, dropout on, one seed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(output / "loss-curves.png", dpi=110)


def main(data: Path, output: Path) -> None:
    examples = read_examples(data / "test.jsonl")
    systems = {name: summaries_of(name, data, output) for name in (*BACKENDS, "transformers", "untuned")}
    systems["first sentence"] = [lead_sentences(example.text, 1) for example in examples]
    scoring = {"references": [example.references for example in examples], "use_stemmer": True, "rouge_types": TYPES}

    for name, summaries in systems.items():
        intervals = Rouge().intervals(predictions=summaries, **scoring).values()
        print("|", name, "|", *(f"{100 * x.mean:.2f} ({100 * x.low:.1f} to {100 * x.high:.1f}) |" for x in intervals))
    ours, theirs = (
        Rouge().compute(predictions=systems[n], use_aggregator=False, **scoring) for n in ("torch", "transformers")
    )
    for name in TYPES:
        print(f"{name}, torch against transformers:", paired_interval(theirs[name], ours[name]))
    on_torch = losses_of(output / "torch")
    for name in BACKENDS:
        same = sum(map(str.__eq__, systems[name], systems["torch"]))
        gap = max(abs(loss - on_torch[step]) for step, loss in losses_of(output / name).items())
        print(f"{name} against torch: {same} identical summaries, largest loss gap {gap:.1e}")
    plot(output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
