"""`seqport summarize`: what it reads and what it writes."""

import csv
import io
import json
import sys

import pytest

from seqport import cli
from seqport.inference import Writer
from tests.script.places import read

TEXTS = ["The pool is closed, again.", "The bus is late."]
AS_FILES = {
    "csv": 'ticket_id,body\r\n7,"The pool is closed, again."\r\n9,The bus is late.\r\n',
    "tsv": "ticket_id\tbody\n7\tThe pool is closed, again.\n9\tThe bus is late.\n",
    "jsonl": "".join(json.dumps({"ticket_id": n, "body": x}) + "\n" for n, x in zip("79", TEXTS, strict=True)),
}


@pytest.fixture
def summarize(word_model, capsys, monkeypatch):
    """The rows that the command prints."""

    def printed(*words, piped=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
        capsys.readouterr()
        form = [] if "--output" in words else ["--jsonl"]
        cli.main(["summarize", str(word_model), *map(str, words), "--backend=torch", "--max_length=8", *form])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return printed


@pytest.fixture
def documents(summarize, monkeypatch):
    """The id and the text of each document that reaches the model."""
    texts, original = [], Writer.rows
    monkeypatch.setattr(
        Writer, "rows", lambda self, given: texts.extend(x.text for x in given) or original(self, given)
    )

    def read_by(*words, **options):
        texts.clear()
        return list(zip([row["id"] for row in summarize(*words, **options)], texts, strict=True))

    return read_by


@pytest.fixture
def refused(summarize, capsys):
    def message_of(*words, **options):
        with pytest.raises(SystemExit, match="2"):
            summarize(*words, **options)
        return capsys.readouterr().err

    return message_of


@pytest.mark.parametrize("ending", AS_FILES)
def test_a_piped_table_reads_as_its_file(documents, tmp_path, ending):
    (path := tmp_path / f"tickets.{ending}").write_bytes(AS_FILES[ending].encode())
    expected = list(zip("79", TEXTS, strict=True))
    assert documents(path, "--text_column=body") == expected
    assert documents("--text_column=body", piped=AS_FILES[ending]) == expected
    assert documents(piped=AS_FILES[ending].replace("body", "text")) == expected


def test_a_comment_does_not_turn_piped_json_into_prose(documents, tmp_path):
    (path := tmp_path / "tickets.jsonl").write_text(content := f"// exported today\n{AS_FILES['jsonl']}", "utf-8")
    assert documents(piped=content.replace("body", "text")) == documents(path, "--text_column=body")


def test_piped_prose_stays_one_document_a_line_and_a_missing_column_is_named(documents, refused):
    prose = ["Well, the pool is closed.", "Sadly, the bus is late.", "Then, rain."]
    assert documents(piped="\n".join(prose)) == list(enumerate(prose))
    assert documents("--one_per_line", piped="id,text\n1,Rain.\n") == [(0, "id,text"), (1, "1,Rain.")]
    assert "ticket_id" in refused("--text_column=story", piped=AS_FILES["csv"])


def test_a_column_serves_as_the_id_only_if_it_tells_rows_apart_and_there_is_no_better(documents):
    assert [n for n, _ in documents(piped="customer_id,TicketID,text\n1,a,Rain.\n1,b,Sun.\n")] == ["a", "b"]
    assert [n for n, _ in documents(piped="ticket_id,id,text\n1,a,Rain.\n2,b,Sun.\n")] == ["a", "b"]
    assert [n for n, _ in documents(piped="paid,text\n5,Rain.\n6,Sun.\n")] == [0, 1]


def test_each_text_file_of_a_folder_is_one_document(documents, refused, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes" / "deep").mkdir(parents=True)
    contents = {"2.md": "```\ncode\n```\nRain.", "10.TXT": "id,text\n1,Sun.", "deep/[a].txt": "Snow.\n\nIce."}
    for name, text in (contents | {".hidden.txt": "No.", "photo.png": "No."}).items():
        (tmp_path / "notes" / name).write_text(text, "utf-16" if name == "2.md" else "utf-8")
    expected = [(f"notes/{name}", text) for name, text in contents.items()]
    assert documents("notes") == expected
    assert documents("notes/2.md", "notes/10.TXT", "--one_per_file") == expected[:2]
    (tmp_path / "empty").mkdir()
    assert "empty is a folder with no document" in refused("empty")


def test_the_ending_of_the_output_chooses_its_format(summarize, tmp_path):
    rows = summarize("--text_column=body", piped=AS_FILES["csv"])
    for ending in ("jsonl", "txt", "csv"):
        assert (
            summarize("--text_column=body", "--output", tmp_path / "new" / f"out.{ending}", piped=AS_FILES["csv"]) == []
        )
    written = [row["prediction"] for row in rows]
    assert read(tmp_path / "new" / "out.jsonl") == rows
    assert (tmp_path / "new" / "out.txt").read_text("utf-8").splitlines() == written
    with (tmp_path / "new" / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.reader(file))
    assert table == [["ticket_id", "body", "prediction"], *map(list, zip("79", TEXTS, written, strict=True))]


def test_a_cell_that_begins_like_a_formula_stays_text(summarize, table, tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "＝1", "-3.5", "a=b"]
    path = table("in.csv", ["text", "=note", "prediction"], *(["Rain.", cell, "old"] for cell in cells))
    summarize(path, "--output", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["text", "'=note", "prediction", "new_prediction"]
    assert [row[1] for row in rows] == [*(f"'{cell}" for cell in cells[:5]), *cells[5:]]


def test_an_output_that_cannot_be_written_is_refused(refused, table, tmp_path):
    path = table("in.csv", ["text"], ["Rain."])
    assert "is also an input" in refused(path, "--output", path)
    assert "must end in one of" in refused(path, "--output", tmp_path / "out.xlsx")
    assert "in.csv" in refused(path, "--output", path / "out.csv")
    assert path.read_bytes() == b"text\r\nRain.\r\n"
