"""The example scripts of each release, which users have copied, against today's library."""

import runpy
import sys

import pytest

from tests.script.places import ROOT, losses, read

RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def as_main(monkeypatch):
    def run_script(script, words):
        monkeypatch.setattr(sys, "argv", [str(script), *words])
        runpy.run_path(str(script), run_name="__main__")

    return run_script


def test_the_script_writes_what_todays_does(release, as_main, run, flags, backend, tmp_path, capsys):
    settings = {"backend": backend.name, "source_prefix": "the bus ", "max_source_length": None}
    old, script = tmp_path / "old", release / "summarization" / "run.py"
    as_main(script, flags(output_dir=old, dry_run=True, **settings))
    assert "As the model will see them" in capsys.readouterr().out
    assert not old.exists()

    as_main(script, flags(output_dir=old, **settings))
    warnings = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    new = run(**settings)
    assert [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")] == warnings != []
    assert sorted(path.name for path in old.iterdir()) == sorted(path.name for path in new.iterdir())
    for name in ("model.safetensors", "config.json", "generation_config.json", "predictions.jsonl"):
        assert (old / name).read_bytes() == (new / name).read_bytes()
    scores = [
        {k: x for k, x in read(y / "all_results.json").items() if "rouge" in k or "loss" in k} for y in (old, new)
    ]
    assert scores[0] == scores[1]
    runs = [read(folder / "checkpoint-4" / "checkpoint.json")["run"] for folder in (old, new)]
    assert runs[0] == runs[1]  # so that either script resumes what the other began


def test_the_distillation_script(release, as_main, flags, tmp_path):
    as_main(release / "distillation" / "run.py", [*flags(max_steps=8), "--student_layers", "0"])
    assert read(tmp_path / "run" / "config.json")["decoder_layers"] == 1
    assert losses(tmp_path / "run")[-1] < losses(tmp_path / "run")[0]
    assert len(read(tmp_path / "run" / "predictions.jsonl")) == 8
