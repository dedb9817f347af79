import argparse
import json

import pytest


@pytest.fixture
def make_run(tmp_path):
    """Writes a run's folder. Each keyword is a file: a list is JSON Lines, and a dict is JSON."""

    def make(name="run", **files):
        folder = tmp_path / name
        folder.mkdir()
        for stem, content in files.items():
            suffix, values = (".jsonl", content) if isinstance(content, list) else (".json", [content])
            lines = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
            (folder / f"{stem}{suffix}").write_text(lines, encoding="utf-8")
        return folder

    return make


@pytest.fixture
def command(capsys):
    """Runs a module of seqport.cli, and returns what it printed."""

    def run(module, *arguments):
        parser = argparse.ArgumentParser()
        module.add_arguments(parser)
        parser.set_defaults(command=module.__name__.rpartition(".")[2])
        module.run(parser.parse_args(list(map(str, arguments))))
        return capsys.readouterr().out

    return run
