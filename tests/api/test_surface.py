"""The public API stays as it was promised, and as the docs give it."""

import ast
import re

from tests import surface
from tests.surface import ROOT

CURE = "If the change only adds to the API, run `python -m tests.surface`."


def test_names_signatures_and_flags_are_those_that_were_pinned():
    assert list(surface.pinned_lines()) == surface.PINNED.read_text(encoding="utf-8").splitlines(), CURE


def test_the_page_of_flags_is_current():
    assert surface.flags_page() == surface.FLAGS_PAGE.read_text(encoding="utf-8"), CURE


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for _, name in surface.public_names() if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_examples_import_public_names_only():
    public = {*surface.public_names(), ("seqport.summarization", "Job")}
    nodes = (node for path in ROOT.glob("examples/**/*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("seqport"))
    assert {(node.module, alias.name) for node in imports for alias in node.names} <= public
