"""A model that was tuned on cleaned text never gets other text in silence, and its folder never runs code."""

import io
import sys

import pytest

from seqport import Summarizer, UsageError, pipeline
from seqport.data import read_examples
from tests.invariants.project import EVALUATING, TEST, RefusedError
from tests.script.places import RELEASED_SCRIPT, SCRIPT, read

CLEANING = """
from dataclasses import replace

def ending(row):
    return replace(row, text=row.text[40:])

def nothing(row):
    return row

def not_the_first(row):
    return None if row.id in ("patient-0013", 0) else row

def afresh(row):
    return type(row)(row.id, row.text)

def broken(row):
    return row.txet
"""
AGAIN = EVALUATING | {"model_name_or_path": "out", "output_dir": "again", "overwrite_output_dir": True}


@pytest.fixture(autouse=True)
def cleaning(project):
    project.write("own_cleaning.py", CLEANING)
    project.sharpen()


def edited(project, script):
    text = script.read_text("utf-8").replace("document = row.text\n", "document = row.text[40:]\n")
    return project.write("mine.py", text)


def summaries(path):
    return [row["prediction"] for row in read(path)]


@pytest.mark.parametrize("by", ["the flag", "an edited script", "the last release's script, edited"])
def test_every_way_stops_without_a_cleaning_and_repeats_the_run_with_it(project, by):
    script = edited(project, RELEASED_SCRIPT if "release" in by else SCRIPT)
    project.run(
        source_prefix="the ", **{"preprocess": "own_cleaning:ending"} if by == "the flag" else {"script": script}
    )
    project.command("export", "out", "exported")
    for folder in ("out", "out/checkpoint-2", "exported"):
        with pytest.raises(RefusedError, match=r"tuned on cleaned text.*--preprocess none"):
            project.command("summarize", folder, TEST)
        with pytest.raises(RefusedError, match=r"tuned on cleaned text.*--preprocess none"):
            project.run(**AGAIN | {"model_name_or_path": folder})
        for opening in (Summarizer, lambda folder, backend: pipeline("summarization", folder, backend=backend)):
            with pytest.raises(UsageError, match="tuned on cleaned text"):
                opening(folder, backend="torch")
    assert "own_cleaning" not in sys.modules

    expected = summaries(project.folder / "out/predictions.jsonl")
    for name, is_the_same in {"own_cleaning:ending": True, "none": False}.items():
        project.command("summarize", "exported", TEST, f"--preprocess={name}", "--output=a.jsonl")
        assert (summaries(project.folder / "a.jsonl") == expected) == is_the_same
    project.run(**AGAIN, script=script)
    assert summaries(project.folder / "again/predictions.jsonl") == expected


@pytest.mark.parametrize("script", [SCRIPT, RELEASED_SCRIPT], ids=["today", "released"])
def test_a_prompt_or_a_cleaning_that_changes_no_text_asks_for_nothing(project, script):
    project.run(script=script, source_prefix="the ", source_template="is {text} on", preprocess="own_cleaning:nothing")
    project.command("summarize", "out", TEST, "--output=a.jsonl")
    assert summaries(project.folder / "a.jsonl") == summaries(project.folder / "out/predictions.jsonl")


def test_a_dropped_row_gets_no_summary_and_the_others_keep_their_places(project):
    project.command("summarize", "base", TEST, "--preprocess=own_cleaning:not_the_first", "--output=a.jsonl")
    assert [row["id"] for row in read(project.folder / "a.jsonl")] == ["patient-0014", "patient-0015"]
    summarizer = Summarizer("base", backend="torch", preprocess="own_cleaning:not_the_first", max_length=5)
    assert summarizer([row.text for row in read_examples(TEST)]) == ["", *summaries(project.folder / "a.jsonl")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("own_cleaning", "module:function"),
        ("absent:ending", "absent"),
        ("own_cleaning:absent", "absent"),
        ("own_cleaning:broken", "failed on the row with id 'patient-00.*txet"),
    ],
)
def test_a_cleaning_that_cannot_run_is_named(project, name, message):
    with pytest.raises(RefusedError, match=message):
        project.command("summarize", "base", TEST, f"--preprocess={name}")
    with pytest.raises(RefusedError, match=message):
        project.run(preprocess=name)


def test_a_scripts_own_cleaning_is_applied_once_and_is_found_before_ours(project, monkeypatch):
    script = edited(project, SCRIPT).rename("run.py")
    project.run(script=script)
    monkeypatch.syspath_prepend(SCRIPT.parent)  # It is there when the stock script is run.
    for each in (script, SCRIPT):
        project.run(**AGAIN, script=each, preprocess="run:preprocess")
        assert read(project.folder / "again/predictions.jsonl") == read(project.folder / "out/predictions.jsonl")


def test_of_a_template_with_several_fields_the_cleaning_sees_all_whichever_is_longest(project):
    seen = []
    summarizer = Summarizer("base", backend="torch", preprocess=seen.append, source_template="{title}: {text}")
    summarizer([{"title": "a long title", "text": "bus"}, {"title": "a", "text": "the bus"}])
    summarizer("the bus", source_template="Read {text} now")
    assert [row.text for row in seen] == ["a long title: bus", "a: the bus", "the bus"]


def test_a_table_keeps_its_columns_and_a_pipe_tells_of_dropped_rows(project, monkeypatch):
    project.command("summarize", "base", TEST, "--preprocess=own_cleaning:afresh", "--output=a.csv")
    assert (project.folder / "a.csv").read_text("utf-8-sig").startswith("id,text,")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"the bus\nthe pool\n")))
    assert "left out 1 row" in project.command("summarize", "base", "--preprocess=own_cleaning:not_the_first")
