"""`make test-bare`: `make test-gpu` and `make bench DEVICE=gpu` rehearsed on a CPU, with only five packages."""

import os
import subprocess
import sys
import tempfile

from tests.native.environments import CACHE, ROOT, built, python_of

PACKAGES = ["torch", "transformers", "safetensors", "numpy", "pytest"]


def install(folder):
    pip = [sys.executable, "-m", "pip", "--python", python_of(folder), "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints" / "main.txt", *PACKAGES], check=True)


def main():
    python = python_of(built(CACHE / "bare", install))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as scratch:
        commands = [["tests.devices.run", f"--report={scratch}/report.txt", *sys.argv[1:]], ["benchmarks.accelerator"]]
        runs = [subprocess.run([python, "-m", *words, "--device=cpu"], cwd=ROOT, env=variables) for words in commands]
    return max(run.returncode != 0 for run in runs)


if __name__ == "__main__":
    sys.exit(main())
