"""One suite, run once for each backend: Paddle and MindSpore cannot share a process.

With `--backend NAME` only the tests that use the `backend` fixture run; without it, only the others.
"""

import contextlib
import functools
from pathlib import Path

import pytest

from seqport.backends import BACKENDS, get_backend
from tests import reference
from tests.chat_server import KEY, ChatServer

with contextlib.suppress(ModuleNotFoundError):  # the device suite runs without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
    settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--backend", choices=list(BACKENDS))
    parser.addoption("--device", default="cpu")
    parser.addoption("--static-shapes", action="store_true", default=None)
    parser.addoption("--portable-kernels", action="store_true")


def pytest_collection_modifyitems(config, items):
    on_backend = config.getoption("--backend") is not None
    others = [item for item in items if ("backend" in item.fixturenames) != on_backend]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if ("backend" in item.fixturenames) == on_backend]


@pytest.fixture(scope="session")
def backend(request):
    """The backend under test. One that cannot start is a failure, never a skip."""
    options = ("--backend", "--device", "--static-shapes", "--portable-kernels")
    return get_backend(*map(request.config.getoption, options))


@pytest.fixture
def chat_server(monkeypatch, tmp_path_factory):
    """What `openai:NAME` reaches. Its answers are kept in a cache of this test's own."""
    from huggingface_hub import constants

    with ChatServer() as server:
        cache = str(tmp_path_factory.mktemp("answers"))
        for name, value in {"OPENAI_BASE_URL": server.address, "OPENAI_API_KEY": KEY, "HF_ASSETS_CACHE": cache}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", cache)
        monkeypatch.setattr("seqport.remote._PAUSES", (0.01,) * 8)
        yield server


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the SciTLDR and CSL files are not beside the checkout, in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Returns the folder of a tiny model that transformers made and saved. See `reference.VARIANTS`."""

    @functools.cache
    def folder_of(variant, **options):
        folder = tmp_path_factory.mktemp(variant)
        reference.build(variant, **options).save_pretrained(folder)
        return folder

    return folder_of


@pytest.fixture
def tiny_model(tiny_folder, backend):
    """Opens such a folder on the backend under test."""
    from seqport import AutoModelForSeq2SeqLM

    def load(variant="t5", **options):
        return AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(variant, **options), backend=backend)

    return load
