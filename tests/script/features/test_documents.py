"""A folder of documents, through the command, the script and a program."""

import csv
import io
import json
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from seqport import AutoTokenizer, Summarizer, cli, combining
from seqport.data import read_examples
from seqport.inference import Writer
from tests.data import documents
from tests.script.places import read

SUBJECTS = ["pool", "bus", "bridge", "library", "school", "park", "museum"]
FILLER = "It is on the street. " * 30


@pytest.fixture
def searched(monkeypatch, word_model):
    """The model is made to write its source's last sentence. This lists the sources."""
    tokenizer, sources = AutoTokenizer.from_pretrained(word_model), []

    def search(writer, batch, count, changes):
        sources.extend(texts := writer.texts(np.asarray(batch["input_ids"])))
        rows = [tokenizer(text.split(". ")[-1])["input_ids"] for text in texts for _ in range(count)]
        return np.array([[*row, *[1] * 40][:40] for row in rows])

    monkeypatch.setattr(Writer, "_search", search)
    return sources


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    for subject, name in zip(SUBJECTS, sorted(documents.one_of_each("A", "B")), strict=True):
        (tmp_path / "docs" / name).write_bytes(documents.one_of_each(FILLER, f"The {subject} is closed.")[name])
    return tmp_path / "docs"


@pytest.fixture
def summarize(word_model, capsys):
    def printed(*words, status=None):
        capsys.readouterr()
        try:
            cli.main(["summarize", str(word_model), *map(str, words), "--backend=torch"])
            assert status is None
        except SystemExit as stop:
            assert stop.code == status
        return capsys.readouterr()

    return printed


def rows_of(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_a_file_is_read_to_its_end_and_cited_with_its_page_or_time(summarize, folder, searched, run, word_model):
    rows = rows_of(printed := summarize("docs", "--jsonl", "--cite"))
    assert [row["prediction"] for row in rows] == [f"the {subject} is closed." for subject in SUBJECTS]
    assert "cut to" not in printed.err
    for row, document, subject in zip(rows, read_examples("docs"), SUBJECTS, strict=True):
        [citation] = row["citations"]
        assert document.text[slice(*citation["span"])] == citation["text"] == f"The {subject} is closed."
        place = {"pdf": {"page": 2}} | {timed: {"time": 10} for timed in ("json", "srt", "vtt")}
        assert {x: citation[x] for x in ("page", "time") if x in citation} == place.get(row["id"].split(".")[1], {})
    in_a_program = Summarizer(word_model, backend="torch").summarize(read_examples("docs"), cite=True)
    assert [row.as_row() for row in in_a_program] == rows
    output = run(test_file="docs", train_file=None, validation_file=None, max_target_length=20)
    assert [row["prediction"] for row in read(output / "predictions.jsonl")] == [row["prediction"] for row in rows]


def test_rows_are_still_cut_and_so_are_files_for_a_model_that_was_tuned_so(summarize, folder, searched, table, run):
    rows = rows_of(summarize(table("a.csv", ["text"], [FILLER]), "docs/a.pdf", "--jsonl"))
    assert [row["read_tokens"] == row["source_tokens"] for row in rows] == [False, True]
    tuned = run(long_documents="truncate", validation_file=None, test_file=None)
    assert Summarizer(tuned).summarize(read_examples("docs/a.pdf"))[0].read_tokens == 40


@pytest.mark.parametrize("name", documents.one_of_each("A", "B"))
def test_a_piped_document_reads_as_its_file(summarize, folder, searched, monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((folder / name).read_bytes())))
    assert summarize().out == summarize(folder / name).out


def test_a_file_that_fails_is_listed_and_sets_the_status(summarize, folder, searched, refusal, tmp_path):
    (folder / "locked.pdf").write_bytes(documents.drawn(["Rain."], passwords=("secret",)))
    printed = summarize("docs", "--jsonl", status=2)
    *sound, failed = rows_of(printed)
    assert all(row["prediction"] for row in sound) and len(sound) == 7
    assert (failed["skipped"], failed["prediction"], "password" in failed["error"]) == ("failed", "", True)
    assert printed.err.splitlines()[-1].endswith("could not be read, for the reasons above: docs/locked.pdf.")
    summarize("docs", "--output=out.csv", "--batch_size=1", status=2)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["error"] for row in csv.DictReader(file)] == [""] * 7 + [failed["error"]]
    [whole] = rows_of(summarize("docs", "--jsonl", "--combine", status=2))
    assert whole["left_out"] == [{"id": "docs/locked.pdf", "error": failed["error"]}]
    assert "locked.pdf" in refusal(test_file="docs", train_file=None, validation_file=None)
    assert read(tmp_path / "run" / "predictions.jsonl")[-1]["error"] == failed["error"]
    assert "could not be read" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_in_a_combined_summary_every_document_has_its_say(summarize, folder, searched, word_model):
    [whole] = rows_of(summarize("docs", "--combine", "--cite", "--jsonl"))
    assert whole["prediction"].splitlines() == [f"the {subject} is closed." for subject in SUBJECTS]
    assert [(x["sentence"], x["id"]) for x in whole["citations"]] == [
        (n, x.id) for n, x in enumerate(read_examples("docs"), 1)
    ]
    assert Summarizer(word_model, backend="torch", cite=True).combine(read_examples("docs")).as_row() == whole
    assert "  [5] docs/a.pdf, page 2: The school is closed.\n" in summarize("docs", "--combine", "--cite").out


@pytest.mark.parametrize(
    ("limit", "lines"), [({}, 2), ({"sentences": 2}, 2), ({"max_words": 24}, 2), ({"max_words": 5}, 1)]
)
def test_beyond_the_bound_documents_that_are_alike_share_a_sentence(word_model, searched, monkeypatch, limit, lines):
    monkeypatch.setattr(combining, "MOST_SHARES", 2)
    texts = [*(f"The bus is late on {day}." for day in ["monday", "friday", "sunday"] * 5), "A library opens."]
    whole = Summarizer(word_model, backend="torch").combine(texts, cite=True, **limit)
    assert len(whole.text.splitlines()) == lines and len(whole.text.split()) <= limit.get("max_words", 80)
    assert lines == 1 or whole.citations[-1]["id"] == 15


@pytest.mark.parametrize("words", [("--combine", "--output=out.jsonl"), ("--output=out.html",)])
def test_a_killed_job_goes_on_where_it_was(summarize, folder, searched, monkeypatch, tmp_path, words):
    monkeypatch.setattr("seqport.inference.predicting.CHARACTERS_A_ROW", 20)
    summarize("docs", *words)
    output, everything = tmp_path / words[-1].partition("=")[2], len(searched)
    expected, search = output.read_bytes(), Writer._search
    output.unlink()
    searched.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "_search", lambda *x: sys.exit(143) if len(searched) > 0.7 * everything else search(*x))
        summarize("docs", *words, status=143)
    searched.clear()
    summarize("docs", *words)
    assert output.read_bytes() == expected and 0 < len(searched) < 0.6 * everything


def test_the_page_links_each_sentence_to_its_source_and_keeps_text_text(summarize, folder, searched, tmp_path):
    markup = "</style><script>go()</script><img src=x onerror=go()>"
    (folder / "<b>.txt").write_text(f"{markup}. The train is late.")
    summarize("docs", "--combine", "--output=out.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, values: tags.append((tag, dict(values))), texts.append
    parser.feed(page := (tmp_path / "out.html").read_text("utf-8"))
    assert not {"script", "img", "b", "link"} & {tag for tag, _ in tags} and markup in "".join(texts)
    links = [values["href"][1:] for tag, values in tags if tag == "a"]
    assert len(links) == 8 and links == [values["id"] for _, values in tags if "id" in values]
    assert re.search(rf'id="{links[0]}"></span><sup>1 </sup>The train is late.</mark>', page)
