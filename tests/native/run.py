"""`make test-native`: the tests that need mindnlp or paddlenlp, each in its environment, side by side.

Arguments go to pytest.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from seqport.native import SOURCES
from tests.native import environments
from tests.native.environments import ROOT
from tests.run import NO_TESTS_SELECTED, pool_of_lanes

LIBRARIES = ("mindnlp", "paddlenlp")
PINNED = Path("tests/native/pinned")


def pytest_in(folder, library, files, variables, imports_library):
    # The library comes before seqport, as in its users' programs.
    program = f"import {library + ', ' if imports_library else ''}sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    options = ["-q", "-p", "no:cacheprovider", "--disable-warnings", "--backend", SOURCES[library], *sys.argv[1:]]
    command = [environments.python_of(folder), "-c", program, *(PINNED / name for name in files), *options]
    result = subprocess.run(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(f"\n$ {folder.name}: pytest {' '.join(files)}\n{result.stdout}", end="", flush=True)
    return result.returncode


def main(scratch):
    references = Path(scratch, "references")
    variables = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOG_minloglevel": "2"}
    variables |= {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]), "SEQPORT_REFERENCES": str(references)}
    variables |= {"HF_ENDPOINT": "https://huggingface.co", "HF_HUB_OFFLINE": "1", "PPNLP_HOME": scratch}
    with pool_of_lanes() as pool:
        building = pool.map(environments.with_extra, LIBRARIES)
        subprocess.run(
            [sys.executable, "-m", "tests.native.references", references], cwd=ROOT, env=variables, check=True
        )
        mindnlp, paddlenlp = building
        runs = [
            pool.submit(pytest_in, mindnlp, "mindnlp", ["libraries.py"], variables, True),
            pool.submit(pytest_in, paddlenlp, "paddlenlp", ["libraries.py", "only_paddlenlp.py"], variables, True),
            pool.submit(pytest_in, environments.without_torch(mindnlp), "mindnlp", ["core.py"], variables, False),
            pool.submit(pytest_in, paddlenlp, "paddlenlp", ["core.py"], variables, False),
        ]
    return 0 if {run.result() for run in runs} - {NO_TESTS_SELECTED} == {0} else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))
