"""A recipe of stages on two machines that share no folder: killed, resumed, and finished."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.devices import machines, tiny

# run.py, except that while there is a file `doom` it stands still after its second stage's checkpoint.
SCRIPT = f"""
import pathlib, runpy, time
from seqport.summarization.results import Results

def wait_for_the_end(self, args, state, *others, **details):
    if pathlib.Path("doom").exists() and args.output_path.name == "whole" and state.global_step == 5:
        pathlib.Path("doomed").touch()
        time.sleep({machines.PATIENCE})

Results.on_step_end = wait_for_the_end
runpy.run_path({str(tiny.SCRIPT)!r}, run_name="__main__")
"""
STAGES = [{"name": "adapter", "adapter": "lora", "max_steps": 2}, {"name": "whole", "adapter": "none"}]


def test_two_machines_train_are_killed_resume_and_end_as_one_process_does(backend, tmp_path):
    if not machines.is_allowed():
        pytest.skip("It did not run: network namespaces are not allowed here, or unshare or ip is missing.")
    (work := tmp_path / "work").mkdir()
    recipe = dict(flag[2:].split("=", 1) for flag in tiny.script_flags(backend, work))
    (work / "recipe.json").write_text(json.dumps(recipe | {"score_untuned": False, "stages": STAGES}))
    (work / "script.py").write_text(SCRIPT)
    first, second = (shutil.copytree(work, tmp_path / f"disk-{node}") for node in range(2))
    tiny.run_script(str(work / "recipe.json"), f"--backend={backend.name}", f"--output_dir={tmp_path / 'alone'}")

    def run():
        words = ["script.py", "recipe.json", "--output_dir=run", "--per_device_train_batch_size=4", "--fsdp=full_shard"]
        command = [*machines.ISOLATED, sys.executable, machines.__file__, backend.name, tmp_path, *words]
        paths = {"PYTHONPATH": str(tiny.ROOT / "src"), "HF_HUB_OFFLINE": "1"}
        return subprocess.run(
            command, env=os.environ | paths, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    (first / "doom").touch()
    assert (ended := run()).stdout.endswith("killed\n"), ended.stdout
    assert [path.name for path in (first / "run" / "whole").glob("checkpoint-*")] == ["checkpoint-4"]
    assert not list(second.rglob("checkpoint-*"))
    written = (first / "run" / "whole" / "checkpoint-4").stat().st_mtime_ns
    for name in ("doom", "doomed"):
        (first / name).unlink()
    shutil.rmtree(second / "run")  # as when a spot machine is replaced

    assert (ended := run()).returncode == 0, ended.stdout
    assert (first / "run" / "whole" / "checkpoint-4").stat().st_mtime_ns == written
    losses, predictions = tiny.script_results(tmp_path / "alone" / "whole")
    assert tiny.script_results(first / "run" / "whole") == (pytest.approx(losses, abs=1e-4), predictions)
