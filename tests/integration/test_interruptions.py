"""Real processes, stopped by real signals."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from seqport.backends import BACKENDS
from tests.script.places import SCRIPT, losses


def start(flags):
    command = [sys.executable, "-u", SCRIPT, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(process, *starts):
    shown = []
    for line in process.stdout:
        shown.append(line)
        if line.startswith(starts):
            return
    pytest.fail(f"The script ended early:\n{''.join(shown)}")


def test_a_run_is_relayed_through_all_three_frameworks(run, flags, tmp_path):
    settings = {"max_steps": 120, "validation_file": None, "test_file": None}
    for name, number in zip(BACKENDS, (signal.SIGINT, signal.SIGTERM, signal.SIGTERM), strict=True):
        with start(flags(backend=name, output_dir=tmp_path / "relay", **settings)) as process:
            wait_for(process, "step ")
            wait_for(process, "step ")
            process.send_signal(number)
            assert "Traceback" not in process.stdout.read()
        assert process.returncode == 128 + number
    assert len(list(tmp_path.glob("relay/checkpoint-*"))) == 3

    run(output_dir=tmp_path / "relay", **settings)
    np.testing.assert_allclose(losses(tmp_path / "relay"), losses(run(**settings)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_kill_9_never_leaves_a_folder_that_cannot_resume(run, flags, tmp_path, capsys, kills):
    """Every step saves and removes a checkpoint, so about half of the kills land in the middle of that."""
    settings = {"max_steps": 12, "save_steps": 1, "save_total_limit": 1, "per_device_train_batch_size": 1}
    expected, moments = (run(**settings) / "model.safetensors").read_bytes(), random.Random(kills)
    for kill in range(kills):
        folder = tmp_path / f"killed-{kill}"
        with start(flags(output_dir=folder, **settings)) as process:
            wait_for(process, f"step {moments.randint(1, 12)}/")
            time.sleep(moments.uniform(0, 0.06))
            process.kill()
        if (folder / ".unfinished").exists():
            had_saved = any(folder.glob("checkpoint-*"))
            capsys.readouterr()
            run(output_dir=folder, **settings)
            shown = capsys.readouterr().err
            assert ("Resuming from" in shown) == had_saved
            assert "damaged" not in shown
        assert (folder / "model.safetensors").read_bytes() == expected
        assert not list(folder.glob(".incomplete-*"))
