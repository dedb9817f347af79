import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "summarization"
SCRIPT = EXAMPLES / "run.py"
RELEASED_SCRIPT = ROOT / "tests" / "released" / "run.py"
SAMPLES = ROOT / "src" / "seqport" / "data" / "samples"
ENGLISH = SAMPLES / "english"


def read(path):
    lines = path.read_text(encoding="utf-8")
    return [json.loads(line) for line in lines.splitlines()] if path.suffix == ".jsonl" else json.loads(lines)


def losses(folder):
    return [row["loss"] for row in read(folder / "trainer_state.json")["log_history"] if "loss" in row]
