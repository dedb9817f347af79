"""Users have copied the run.py of the last release. It gives the results of today's."""

import pytest

from tests.invariants.project import files_in
from tests.models import decoders
from tests.script.places import RELEASED_SCRIPT, read

PROMPT = {"source_prefix": "the pool ", "source_template": "the bus {text} is late"}
RUNS = {
    "plain": {"eval_strategy": "steps", "metric_for_best_model": "rougeL", "pad_to_max_length": True},
    "windows": PROMPT | {"long_documents": "windows", "window_length": 16, "max_source_length": 60},
    "parts": PROMPT | {"long_documents": "parts"},
    "chat": PROMPT | {"model_name_or_path": "chat", "max_source_length": 90, "adapter": "lora"},
    "objective": {"objective": "dpo", "source_prefix": "the pool "},
}


@pytest.mark.parametrize("name", RUNS)
def test_the_weights_the_summaries_and_the_scores_are_the_same(project, name):
    decoders.save_chat_model(project.folder / "chat")
    project.run(**RUNS[name], output_dir="today")
    project.run(**RUNS[name], output_dir="released", script=RELEASED_SCRIPT)
    today, released = files_in("today"), files_in("released")
    assert today.keys() == released.keys()
    same = [name for name in today if name.endswith(("model.safetensors", "predictions.jsonl", "config.json"))]
    assert [name for name in same if today[name] != released[name]] == []

    def scores(folder):
        results = read(project.folder / folder / "all_results.json")
        return {name: x for name, x in results.items() if not name.endswith(("_runtime", "_second"))}

    assert scores("released") == pytest.approx(scores("today"))
