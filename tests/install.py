"""`make test-install`: seqport as a user gets it, in clean venvs outside the checkout, one extra at a time.

Each runs the demo from a copy of run.py, in a project that has its own `metrics` and `backends` packages.
The git install takes the last commit, not the working tree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# extra: (how it is installed, the Python that it gets)
CASES = {"torch": ("wheel", "default"), "mindspore": ("git", "3.10"), "paddle": ("wheel", "3.12")}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def find_python(version):
    if version == "default":
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    return found or sys.exit(f"This test needs Python {version}, on the PATH or under pyenv.")


def check(extra, scratch, wheel):
    way, version = CASES[extra]
    venv, project = scratch / f"venv-{extra}", scratch / f"project-{extra}"
    python = venv / "bin" / "python"
    run(find_python(version), "-m", "venv", venv)
    clone = ROOT.as_uri().replace("file://", "git+file://localhost", 1)  # older pips need a host
    source = wheel.as_uri() if way == "wheel" else clone
    tested_torch = ["--constraint", ROOT / "constraints" / "main.txt"] if extra == "torch" else []
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *tested_torch, f"seqport[{extra}] @ {source}")

    for package in ("metrics", "backends", "collators"):
        (project / package).mkdir(parents=True)
        (project / package / "__init__.py").write_text("raise SystemExit('the wrong package')\n", encoding="utf-8")
    shutil.copy(ROOT / "examples" / "summarization" / "run.py", project)
    run(python, "run.py", "--output_dir", "tuned", cwd=project)
    assert json.loads((project / "tuned" / "run_settings.json").read_bytes())["backend"] == extra
    assert json.loads((project / "tuned" / "eval_results.json").read_bytes())["eval_rouge1"] > 70

    offline = {"cwd": project, "env": os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(scratch / "empty")}}
    text = "The pool is closed on Friday. Its boiler has cracked.\n"
    summary = run(
        venv / "bin" / "seqport", "summarize", "tuned", input=text, text=True, stdout=subprocess.PIPE, **offline
    )
    assert "pool" in summary.stdout
    has_torch = any(venv.glob("lib/*/site-packages/torch"))
    assert has_torch == (extra == "torch")
    print(f"passed: seqport[{extra}] from {way} on Python {version}", flush=True)
    shutil.rmtree(venv)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", nargs="+", default=list(CASES), choices=CASES)
    extras = parser.parse_args().extras
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, stdout=subprocess.DEVNULL)
        for name in extras:
            check(name, Path(folder), next(Path(folder).glob("*.whl")))
