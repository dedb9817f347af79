"""Asking the script for a length, and teaching one."""

import re

import pytest

from seqport import Seq2SeqTrainer, Summarizer, cli
from seqport.inference import Writer
from tests.models import decoders
from tests.script.places import read


@pytest.fixture
def seen(monkeypatch):
    """The sources that reach the search."""
    sources, search = [], Writer._search

    def noting(writer, batch, *rest):
        sources.extend(map(writer.tokenizer.decode, batch["input_ids"].tolist()))
        return search(writer, batch, *rest)

    monkeypatch.setattr(Writer, "_search", noting)
    return sources


def test_a_limit_is_kept_saved_and_reported_and_changes_no_weight(run, tmp_path, capsys):
    limited, free = run(max_words=3, min_length=7), tmp_path / "free"
    run(output_dir=free)
    assert (limited / "model.safetensors").read_bytes() == (free / "model.safetensors").read_bytes()
    assert {1 <= len(row["prediction"].split()) <= 3 for row in read(limited / "predictions.jsonl")} == {True}
    assert len(Summarizer(limited)("The pool is closed.").split()) <= 3
    account = "The limit was 3 words. Of 8 summaries, 8 keep to it"
    assert account in (limited / "report.html").read_text("utf-8")
    cli.main(["compare", str(free), str(limited)])
    assert f"B: {account}" in capsys.readouterr().out


def test_each_training_row_is_told_its_own_length_and_no_other_row_is(run, tmp_path, monkeypatch, seen):
    decoders.save_chat_model(tmp_path / "chat")
    trained, train = [], Seq2SeqTrainer.train
    monkeypatch.setattr(Seq2SeqTrainer, "train", lambda self: trained.append(self.train_dataset) or train(self))
    chat = {"model_name_or_path": tmp_path / "chat", "max_source_length": 110, "test_file": None, "max_steps": 1}
    tuned = run(**chat, teach_length=True, source_prefix="Sum: ")
    [rows] = trained
    for features, example in zip(rows, rows.examples, strict=True):
        told = re.search(r"In (\d+ sentences? and )?(\d+) words: Sum: ", rows.tokenizer.decode(features["input_ids"]))
        assert int(told[2]) == len(example.references[0].split())
    assert seen and not any("words:" in source for source in seen)
    Summarizer(tuned)("Rain.", max_words=4)
    assert "In 4 words: Sum: Rain." in seen[-1]
    assert '"In 20 words: Sum: "' in (tuned / "README.md").read_text("utf-8").replace("'", '"')

    run(**chat | {"model_name_or_path": tuned}, output_dir=tmp_path / "again")
    assert "words:" not in rows.tokenizer.decode(trained[1][0]["input_ids"])
    assert not Summarizer(tmp_path / "again").task.teach_length


def test_a_chat_model_is_asked_for_the_length_after_its_document(tmp_path, seen):
    decoders.save_chat_model(tmp_path)
    summary = Summarizer(tmp_path, backend="torch", max_length=12)("Rain fell.", max_words=5, sentences=1)
    assert re.search(r"Rain fell\.\s+What is .* in at most 1 sentence and 5 words, in the same", seen[0])
    assert 1 <= len(summary.split()) <= 5


def test_what_cannot_work_is_refused(refusal):
    assert "--max_words must be a whole number" in refusal(max_words=0)
    assert "--teach_length needs one summary a row" in refusal(teach_length=True, objective="brio")
