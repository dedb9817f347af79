"""The public API stays as it was promised, and as the docs give it."""

import ast
import re

import pytest

from tests import surface
from tests.surface import ROOT

CURE = "If the change only adds to the API, run `python -m tests.surface`."


def test_names_signatures_and_flags_are_those_that_were_pinned():
    assert list(surface.pinned_lines()) == surface.PINNED.read_text(encoding="utf-8").splitlines(), CURE


def parameters_of(line):
    """A pinned line's name, the parameters that may go by place, and every parameter's default."""
    name, bracket, rest = line.partition("(")
    if not bracket:
        return line, [], {}
    signature = ast.parse(f"def f({rest.replace('<factory>', '...')}: ...").body[0].args
    by_place = [parameter.arg for parameter in signature.args]
    defaults = [None] * (len(by_place) - len(signature.defaults)) + signature.defaults + signature.kw_defaults
    names = by_place + [parameter.arg for parameter in signature.kwonlyargs]
    found = {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}
    return name, by_place, found | {stars: "" for stars, x in (("*", signature.vararg), ("**", signature.kwarg)) if x}


@pytest.mark.parametrize("release", sorted(ROOT.glob("tests/released/*/public_api.txt")), ids=lambda p: p.parent.name)
def test_every_call_and_flag_of_a_release_still_works(release):
    today = {name: rest for name, *rest in map(parameters_of, surface.pinned_lines())}
    for name, by_place, defaults in map(parameters_of, release.read_text(encoding="utf-8").splitlines()):
        assert name in today
        by_place_today, defaults_today = today[name]
        assert by_place_today[: len(by_place)] == by_place, name
        assert all(key in defaults_today and x in (None, defaults_today[key]) for key, x in defaults.items()), name
        assert all(defaults_today[added] is not None for added in defaults_today.keys() - defaults), name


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
