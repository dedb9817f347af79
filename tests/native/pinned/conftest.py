import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from seqport.native import SOURCES
from tests.native.common import read_json


@pytest.fixture(scope="session")
def references(backend):
    """The folder that tests/native/references.py wrote."""
    return Path(os.environ["SEQPORT_REFERENCES"])


@pytest.fixture
def expected(references, variant):
    """A tiny model's folder, a padded batch, and what transformers makes of the two."""
    folder = references / variant
    arrays = {name: dict(np.load(folder / f"{name}.npz")) for name in ("batch", "gradients")}
    results = read_json(folder / "results.json")
    return SimpleNamespace(folder=folder, logits=np.load(folder / "logits.npy"), results=results, **arrays)


@pytest.fixture(scope="session")
def library(backend):
    return next(source for source, framework in SOURCES.items() if framework == backend.name)
