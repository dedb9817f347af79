"""Running a program on a real transformers 4, laid over this environment's packages."""

import json
import os
import subprocess
import sys

from tests.native.environments import CACHE, built

RELEASES = {"4.55.0": "tokenizers==0.21.4", "4.57.1": "tokenizers==0.22.2"}


def run(program, *words, release="4.57.1"):
    """The JSON value on the last line that the program prints."""

    def install(folder):
        pins = [f"transformers=={release}", RELEASES[release], "huggingface_hub==0.36.2"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", folder / "packages", *pins], check=True)

    paths = [
        built(CACHE / f"transformers-{release}", install) / "packages",
        *os.environ.get("PYTHONPATH", "").split(":"),
    ]
    check = "import sys\nsys.modules['kernels'] = None\n"  # where it is installed, it needs a newer huggingface_hub
    check += f"import transformers\nassert transformers.__version__ == {release!r}\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    command = [sys.executable, "-c", check + program, *map(str, words)]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-3000:]
    return json.loads(ended.stdout.splitlines()[-1])
