import sys

import huggingface_hub
import pytest

from tests.invariants.project import Project
from tests.script.conftest import word_model  # noqa: F401
from tests.stand_in_hub import hub  # noqa: F401


@pytest.fixture
def project(word_model, hub, tmp_path, monkeypatch, capsys):  # noqa: F811
    """The working folder is the project's. Caches and uploads stay on this machine, outside it."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (folder := tmp_path / "Acme merger").mkdir()
    monkeypatch.chdir(folder)
    yield Project(folder, word_model, hub, capsys, monkeypatch)
    Project.forget_modules()
