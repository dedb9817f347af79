"""How time and memory grow with a document that is read in windows, beside transformers on an unbroken one.

python -m benchmarks.windows [BACKEND ...]
"""

import sys
import time

import numpy as np

from benchmarks import contestants, speed
from benchmarks.memory import alone
from seqport import hub
from seqport.backends import BACKENDS

SEARCH = {"num_beams": 4, "min_length": 64, "max_length": 64}  # every system takes the same steps


def measure(system: str, folder: str, tokens: int) -> tuple[float, float, float]:
    """Seconds, the process's peak in MB, and how much of that came after the model was loaded."""
    _, model = contestants.library_and_model(system, folder)
    ids = np.random.default_rng(0).integers(100, 30_000, (1, tokens))
    if system == "transformers":
        import torch

        ids, options = torch.from_numpy(ids), SEARCH
    else:
        options = SEARCH | {"window_length": 512}
    loaded, started = contestants.peak_megabytes("VmRSS"), time.perf_counter()
    model.generate(ids, **options)
    peak = contestants.peak_megabytes()
    return time.perf_counter() - started, peak, peak - loaded


def main(backends: list[str]) -> None:
    folder = str(hub.model_folder(speed.T5))
    cases = [(backend, tokens) for backend in backends for tokens in (3_200, 8_000, 32_000)]
    for system, tokens in [*cases, ("transformers", 8_000)]:
        seconds, peak, added = alone(measure, system, folder, tokens)
        print(f"{system}, {tokens:,} tokens: {seconds:.1f} s, peak {peak:,.0f} MB, {added:,.0f} added", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(BACKENDS))
