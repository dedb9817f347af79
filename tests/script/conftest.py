import csv
import re
import runpy

import pytest

from seqport.data import read_examples
from seqport.summarization import launch
from tests import reference
from tests.script.places import ENGLISH, SCRIPT
from tests.tokenization.folders import wordpiece_folder


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """A tiny BART, with dropout and 40 positions, whose BERT vocabulary is the words of the English sample."""
    rows = [row for path in ENGLISH.glob("*.jsonl") for row in read_examples(path)]
    words = sorted({word for row in rows for word in re.findall(r"\w+|\S", f"{row.text} {row.references[0]}".lower())})
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *words]
    folder = wordpiece_folder(tmp_path_factory.mktemp("words"), "bart", tokens)
    reference.build("bart", dropout=0.1, vocab_size=len(tokens)).save_pretrained(folder)
    return folder


@pytest.fixture
def flags(word_model, tmp_path):
    """Makes the flags of a short run. None leaves a flag out."""

    def build(**changes):
        settings = {f"{split}_file": ENGLISH / f"{split}.jsonl" for split in ("train", "validation", "test")}
        settings |= {"model_name_or_path": word_model, "output_dir": tmp_path / "run", "backend": "torch"}
        settings |= {"device": "cpu", "max_steps": 4, "learning_rate": 3e-3, "logging_steps": 1}
        settings |= {"max_source_length": 40, "max_target_length": 8, "max_eval_samples": 4}
        return [f"--{name}={value}" for name, value in (settings | changes).items() if value is not None]

    return build


@pytest.fixture
def run(flags, tmp_path):
    """Runs the script in this process, and returns its usual output folder."""
    script = runpy.run_path(str(SCRIPT))

    def run_script(*words, **changes):
        launch(script["main"], argv=[*map(str, words), *flags(**changes)], load_data=script["load_data"])
        return tmp_path / "run"

    return run_script


@pytest.fixture
def refusal(run, capsys):
    """The message of a run that must exit with 2."""

    def message_of(*words, **changes):
        with pytest.raises(SystemExit) as stop:
            run(*words, **changes)
        assert stop.value.code == 2
        return capsys.readouterr().err.splitlines()[-1]

    return message_of


@pytest.fixture
def table(tmp_path):
    def write(name, *rows):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / name

    return write
