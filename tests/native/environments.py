"""The pinned virtual environments, kept outside the checkout until their pins change.

They hold seqport's dependencies and not seqport, so that any checkout can use them. SEQPORT_TEST_VENVS moves them.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from filelock import FileLock

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("SEQPORT_TEST_VENVS") or Path.home() / ".cache" / "seqport")
NEED_TORCH = ("torch", "functorch", "mindnlp", "mindtorch", "accelerate", "diffusers", "peft")


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def with_extra(extra):
    """What `pip install seqport[extra,test]` gives. pip fails if the extra and its constraints disagree."""
    declared = project()
    extras = declared["optional-dependencies"]
    requirements = [*declared["dependencies"], *extras[extra], *extras["test"]]
    constraints = ROOT / "constraints" / f"{extra}.txt"
    pins = repr([sys.version_info[:2], sys.base_prefix, requirements, constraints.read_text(encoding="utf-8")])

    def install(folder):
        print(f"Installing the {extra} extra into {folder}", flush=True)
        pip = [sys.executable, "-m", "pip", "--python", python_of(folder), "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "--constraint", constraints, *requirements], check=True)

    return built(CACHE / f"{extra}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}", install)


def without_torch(full):
    """The same packages, as links, apart from torch and what needs it."""

    def link(folder):
        for package in _packages_of(full).iterdir():
            if not package.name.startswith((*NEED_TORCH, "__pycache__")):
                (_packages_of(folder) / package.name).symlink_to(package)

    return built(full.with_name(f"{full.name}-without-torch"), link)


def python_of(folder):
    return folder / "bin" / "python"


def _packages_of(folder):
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": folder}))


def built(folder, fill):
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            venv.create(folder, symlinks=True)
            fill(folder)
            (folder / "complete").touch()
    return folder
