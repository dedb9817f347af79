"""Predictions that were cut short end in the unbroken run's files."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqport import cli
from seqport.cli.output_files import GrowingFile, OutputFile, as_rows
from seqport.data import Example, read_examples
from tests.interrupting import after_batches, kill
from tests.script.places import ENGLISH, read

ROWS = read_examples(ENGLISH / "train.jsonl")[:9]


@pytest.fixture
def stop_after(monkeypatch):
    """Returns the list of batches that have been summarized."""
    return lambda count: after_batches(monkeypatch, count, kill)


@given(st.lists(st.text(max_size=9), min_size=1, max_size=7), st.sampled_from(["csv", "jsonl", "txt"]), st.data())
def test_whatever_is_left_of_a_file_and_its_journal_the_end_is_the_same(tmp_path_factory, texts, ending, data):
    def write(path, size, finish=True):
        file = GrowingFile(OutputFile(path, path.suffix, "summarize", overwrite=True), "job")
        kept = list(file.journal.entries())
        rest = texts[sum(map(len, kept)) :]
        for number, some in enumerate([*kept, *(rest[first : first + size] for first in range(0, len(rest), size))]):
            if number >= len(kept):
                file.journal.append(some)
            rows, examples = [{"prediction": text} for text in some], [Example(0, x, (), {"text": x}) for x in some]
            file.append(as_rows(path.suffix, rows, examples, is_first=number == 0))
        return file.finish() if finish else None

    tmp_path = tmp_path_factory.mktemp("growing")
    whole, broken, journal = (tmp_path / name for name in (f"a.{ending}", f"b.{ending}", f"b.{ending}.unfinished"))
    write(whole, 9)
    write(broken, 2, finish=False)
    for path in (broken, journal):
        kept = path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size))]
        path.write_bytes(kept + data.draw(st.sampled_from([b"", b"\0\0", b"x"])))
    write(broken, 3)
    assert broken.read_bytes() == whole.read_bytes()
    assert not journal.exists()


def test_summarize_goes_on_where_it_was_and_refuses_to_mix(word_model, table, tmp_path, stop_after, capsys):
    path, model = table("in.csv", ["text"], *([row.text] for row in ROWS)), shutil.copytree(word_model, tmp_path / "m")

    def summarize(name, *words):
        flags = ["--backend=torch", "--max_length=6", "--batch_size=2", f"--output={tmp_path / name}", *words]
        cli.main(["summarize", str(model), str(path), *flags])
        return (tmp_path / name).read_bytes()

    expected = summarize("whole.jsonl")
    stop_after(2)
    with pytest.raises(SystemExit, match="130"):
        summarize("out.jsonl")
    assert read(tmp_path / "out.jsonl") == read(tmp_path / "whole.jsonl")[:4]

    def assert_refused(*words):
        with pytest.raises(SystemExit, match="2"):
            summarize("out.jsonl", *words)
        assert "is unfinished, and was begun with other" in capsys.readouterr().err

    assert_refused("--num_beams=2")
    for file, change in {
        path: lambda x: x + b"more\n",
        model / "model.safetensors": lambda x: x[:-4] + bytes(4),
    }.items():
        file.write_bytes(change(original := file.read_bytes()))
        assert_refused()
        file.write_bytes(original)
    calls = stop_after(None)
    assert summarize("out.jsonl") == expected
    assert len(calls) == 3
    assert not list(tmp_path.glob("*out.jsonl.*"))


@pytest.mark.parametrize("reading", [{}, {"long_documents": "parts", "max_source_length": 30}], ids=str)
def test_the_script_goes_on_where_it_was(run, tmp_path, stop_after, reading, capsys):
    flags = {"train_file": None, "validation_file": None, "per_device_eval_batch_size": 2, **reading}
    batches = stop_after(None)
    run(**flags, output_dir=tmp_path / "whole")
    stop_after(len(batches) - 1)
    with pytest.raises(SystemExit, match="130"):
        run(**flags)
    assert read(tmp_path / "run/predictions.jsonl") == read(tmp_path / "whole/predictions.jsonl")[:6]
    shutil.copytree(tmp_path / "run", tmp_path / "changed")

    calls, folder = stop_after(None), run(**flags)
    assert len(calls) < len(batches) / 2
    for name in ("predictions.jsonl", "generated_predictions.txt"):
        assert (folder / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert (
        read(folder / "all_results.json")["predict_loss"] == read(tmp_path / "whole/all_results.json")["predict_loss"]
    )
    assert not list(folder.glob(".unfinished*"))

    run(**flags, output_dir=tmp_path / "changed", num_beams=2)
    assert "of other data, weights or settings. Starting them over." in capsys.readouterr().err
