"""`make test-oldest`: seqport installed into the oldest supported set, which it must leave as it is."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.install import find_python, run
from tests.native.environments import CACHE, ROOT, built, python_of

OLDEST = {"mindspore": "2.7.0", "numpy": "1.26.4", "transformers": "4.55.0"}
PINNED = [f"{name}=={version}" for name, version in OLDEST.items()]
TESTS = "conformance or script or (parity and t5) or hosts_search or those_of_the_host or capture"


def cache_key():
    return hashlib.sha256(repr(OLDEST).encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]


def install(folder):
    run(find_python("3.10"), "-m", "venv", "--clear", folder)
    pip = [python_of(folder), "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*pip, "pytest", *PINNED)
    with tempfile.TemporaryDirectory() as copy:  # a build leaves files behind
        shutil.copytree(ROOT / "src", Path(copy, "src"), ignore=shutil.ignore_patterns("*.egg-info"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, copy)
        run(*pip, copy)
    run(python_of(folder), "-m", "pip", "uninstall", "--quiet", "--yes", "seqport")  # the checkout is what is tested


def main():
    python = python_of(built(CACHE / f"oldest-{cache_key()}", install))
    installed = run(python, "-m", "pip", "freeze", stdout=subprocess.PIPE, text=True).stdout.split()
    assert set(PINNED) <= set(installed), installed
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--device=cpu", "--backend=mindspore", f"--report={scratch}/report.txt", "-k", TESTS, *sys.argv[1:]]
        return subprocess.run([python, "-m", "tests.devices.run", *options], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
