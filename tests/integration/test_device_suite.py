"""The suite that users run on their hardware, run here on a CPU."""

import re
import subprocess
import sys

import pytest

from seqport import backends
from tests.devices import run as suite
from tests.devices import tiny

HIDE_TORCH = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = classmethod(lambda _, name, *rest, **kw: None if name == "torch" else find(name, *rest, **kw))
"""


def run_suite(folder, *options):
    command = [sys.executable, "-m", suite.__name__, f"--report={folder / 'report.txt'}", *options]
    ended = subprocess.run(command, cwd=tiny.ROOT, capture_output=True, timeout=1200)
    return ended.returncode, (folder / "report.txt").read_text(encoding="utf-8")


def test_the_device_suite_passes_on_a_cpu_with_static_shapes(backend, tmp_path):
    """The suite's other files run here directly. This adds conformance, the doctor's step and the report."""
    status, report = run_suite(tmp_path, "--device=cpu", f"--backend={backend.name}", "-k", "conformance")
    assert status == 0, report
    assert re.search(rf"float32 +ok\n.*\d\d+ passed.*{backend.name} passed on cpu", report, re.DOTALL)


def test_the_device_suite_fails_without_the_device(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, report = run_suite(tmp_path, "--device=gpu", "--backend=torch")
    assert status == 1
    assert "torch finds no gpu device" in report
    assert "FAILED: no installed framework finds the gpu device" in report


def test_the_device_suite_names_what_to_install_and_no_framework(monkeypatch):
    assert suite.missing_packages() == []
    monkeypatch.setattr(suite, "version_of", lambda package: None)
    missing = " ".join(suite.missing_packages())
    assert all(name in missing for name in ("'transformers>=", "'rouge-score>="))
    assert not any(name in missing for name in backends.BACKENDS)


@pytest.mark.slow
def test_the_whole_device_suite_needs_no_torch(backend, tmp_path, monkeypatch):
    if backend.name != "torch":
        (tmp_path / "sitecustomize.py").write_text(HIDE_TORCH, encoding="utf-8")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, report = run_suite(tmp_path, "--device=cpu", f"--backend={backend.name}")
    assert status == 0, report
