"""`make test-arm`: the device suite's CPU part on MindSpore's aarch64 wheel, under qemu-user.

It needs qemu-aarch64 and, for an ARM Python from Debian, apt-get and dpkg. Nothing is installed outside the cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile

from tests.environments.oldest import PINNED, cache_key
from tests.install import run
from tests.native.environments import CACHE, ROOT, built, project

DEBIAN = ["python3-minimal", "libpython3-stdlib", "libstdc++6", "libgomp1"]
SOURCE_ONLY = ["jieba", "rouge-score"]  # pip takes only wheels for another platform; these are pure Python
PLATFORMS = ["manylinux2014_aarch64", "manylinux_2_28_aarch64", "linux_aarch64"]
NEEDS_NO_LAUNCHER = "not ranks"


def install(folder):
    root, lists, archives = folder / "root", folder / "apt" / "lists", folder / "apt" / "archives"
    for place in (root, lists / "partial", archives / "partial"):
        place.mkdir(parents=True)
    settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::State::status": os.devnull}
    settings |= {"Dir::State::lists": lists, "Dir::Cache": archives.parent, "Debug::NoLocking": "true"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN)
    for package in archives.glob("*.deb"):
        run("dpkg", "--extract", package, root)

    python = (root / "usr/bin/python3").resolve()
    wanted = [f"--python-version={python.name.removeprefix('python')}", *(f"--platform={name}" for name in PLATFORMS)]
    pip, wheels = [sys.executable, "-m", "pip", "--quiet"], folder / "wheels"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", wheels, *SOURCE_ONLY)
    wanted += ["--only-binary=:all:", "--find-links", wheels, *PINNED, "pytest", *project()["dependencies"]]
    run(*pip, "install", "--no-compile", "--target", root / "usr/lib/python3/dist-packages", *wanted)
    # Python takes this script for itself, so the processes that the tests start are emulated too.
    launcher = root / "usr/bin/python"
    launcher.write_text(f'#!/bin/sh\nexec qemu-aarch64 -L "{root}" -0 "$0" "{python}" "$@"\n', encoding="utf-8")
    launcher.chmod(0o755)


def main():
    if missing := [program for program in ("qemu-aarch64", "apt-get", "dpkg") if not shutil.which(program)]:
        return f"This needs {', '.join(missing)}. On Debian or Ubuntu: apt-get install qemu-user"
    root = built(CACHE / f"arm-{cache_key()}", install) / "root"
    variables = os.environ | {"PYTHONPATH": str(root / "usr/lib/python3/dist-packages")}
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--device=cpu", "--backend=mindspore", f"--report={scratch}/report.txt", "-k", NEEDS_NO_LAUNCHER]
        command = [root / "usr/bin/python", "-m", "tests.devices.run", *options, *sys.argv[1:]]
        return subprocess.run(command, cwd=ROOT, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main())
