"""Read seeded mutations of a weight file under a memory cap: `python mutate.py FILE SCRATCH_FILE`.

Prints how many were read and how many refused. Any other outcome is a traceback.
"""

import random
import resource
import sys
from pathlib import Path

from seqport.errors import UsageError
from seqport.weights.pickles import read_pdparams, read_torch_bin

MUTATIONS = 1000
MEMORY_CAP = 1 << 30


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        patch = rng.choice([rng.randbytes(1), b"\0", b"\xff\xff\xff\x7f", data[other : other + 8]])
        data[at : at + len(patch)] = patch
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


if __name__ == "__main__":
    source, scratch = map(Path, sys.argv[1:])
    read = read_pdparams if source.suffix == ".pdparams" else read_torch_bin
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    refused = 0
    for seed in range(MUTATIONS):
        scratch.write_bytes(mutated(source.read_bytes(), random.Random(seed)))
        try:
            dict(read(scratch))
        except UsageError:
            refused += 1
    print(MUTATIONS - refused, refused)
