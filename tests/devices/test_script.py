"""The example script from end to end, on the device."""

import json
import shutil

import pytest

from tests.devices import tiny


def test_the_script_trains_predicts_and_resumes(on_device, tmp_path):
    flags = [*tiny.script_flags(on_device, tmp_path), f"--backend={on_device.name}"]
    flags.append(f"--static_shapes={on_device.static_shapes}")
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    tiny.run_script(*flags, f"--output_dir={whole}")
    losses, predictions = tiny.script_results(whole)

    assert json.loads((whole / "run_settings.json").read_bytes())["device"] == on_device.device
    assert losses[-1] < losses[0] / 2
    assert predictions == {f"test-{number}": "w3 w4 w5" for number in range(5)}
    assert json.loads((whole / "eval_results.json").read_bytes())["eval_rouge1"] == 100

    shutil.copytree(whole / "checkpoint-4", resumed / "checkpoint-4")
    tiny.run_script(*flags, f"--output_dir={resumed}")
    assert tiny.script_results(resumed) == (pytest.approx(losses, abs=1e-4), predictions)
