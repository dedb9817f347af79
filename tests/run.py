"""`make test`: the suite once for each backend and once for what needs none, in processes side by side.

Arguments go to pytest. Each process gets one thread and cores of its own, because idle threads spin: OpenMP's starve
their neighbours, and MindSpore's, of which there are always several, run at a fifth of their speed beside one.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from seqport.backends import BACKENDS
from seqport.backends.environment import thread_count

NO_TESTS_SELECTED = 5
RUNS = [[], *(["--backend", name] for name in sorted(BACKENDS))]  # MindSpore, the longest, starts at once
LANES = min(thread_count(), len(RUNS))


def take_a_lane(free_lanes):
    """The processes that this thread starts inherit its cores."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[free_lanes.pop() :: LANES] or cores)


def pool_of_lanes():
    return ThreadPoolExecutor(LANES, initializer=take_a_lane, initargs=[list(range(LANES))])


def run(options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, *sys.argv[1:]]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"\n$ pytest {' '.join(options)}\n{result.stdout}", end="", flush=True)
    return result.returncode


if __name__ == "__main__":
    with pool_of_lanes() as pool:
        statuses = set(pool.map(run, RUNS))
    sys.exit(0 if statuses - {NO_TESTS_SELECTED} == {0} else 1)
