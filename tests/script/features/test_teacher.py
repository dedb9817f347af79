"""Training on documents whose summaries a teacher writes."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from seqport import Summarizer, cli
from seqport.data import read_examples
from seqport.inference import Writer
from seqport.summarization import launch
from tests.chat_server import KEY, by_words, completion, error, tagged
from tests.data import documents
from tests.invariants.project import files_in
from tests.reports.pages import Page
from tests.script.places import ENGLISH, SCRIPT, read

ROWS = read_examples(ENGLISH / "train.jsonl")[:16]
REFERENCES = {row.text: row.references[0] for row in [*ROWS, *read_examples(ENGLISH / "validation.jsonl")]}


def references(prompt):
    return f"<think>Short.</think>Here is a summary:\n\n{REFERENCES[tagged(prompt)]}"


@pytest.fixture
def taught(chat_server, table):
    """The flags of a run on rows without summaries, whose teacher returns the references."""
    chat_server.answer = references
    unlabelled = table("texts.csv", ["text"], *([row.text] for row in ROWS))
    return {"train_file": unlabelled, "validation_file": None, "test_file": None, "label_with": "openai:big"}


def losses(folder):
    return [row["loss"] for row in read(folder / "trainer_state.json")["log_history"] if "loss" in row]


def test_the_losses_are_those_of_the_labelled_file_and_no_label_is_paid_for_twice(
    run, taught, chat_server, table, tmp_path
):
    labelled = table("labelled.csv", ["text", "summary"], *((row.text, row.references[0]) for row in ROWS))
    run(**taught | {"train_file": labelled, "label_with": None}, validation_split=4, output_dir=tmp_path / "people")
    folder = run(**taught, validation_split=4)
    assert losses(folder) == losses(tmp_path / "people") and len(chat_server.requests) == 16
    assert {row["text"]: row["summary"] for row in read(folder / "labels.jsonl")}.items() <= REFERENCES.items()

    report, card = Page((folder / "report.html").read_text("utf-8")).text, (folder / "README.md").read_text("utf-8")
    assert "The labels of 12 training rows are model-written, by openai:big" in report
    assert "Validation set (agreement with the teacher)" in report and "Seconds a document" in report
    assert "model-written, by openai:big" in card and "agreement with the teacher" in card
    cli.main(["export", str(folder), str(tmp_path / "gift")])
    assert not any(ROWS[0].references[0].encode() in content for content in files_in(tmp_path / "gift").values())

    run(**taught, overwrite_output_dir=True)
    run(**taught, learning_rate=1e-4, output_dir=tmp_path / "other")
    (tmp_path / "sweep.json").write_text(json.dumps({"sweep": {"seed": [1, 2]}}))
    for _ in range(2):
        run(tmp_path / "sweep.json", **taught, validation_split=4, output_dir=tmp_path / "sweep", max_steps=1)
    assert len(chat_server.requests) == 16
    kept = files_in(tmp_path) | files_in(os.environ["HF_ASSETS_CACHE"])
    assert not [name for name, content in kept.items() if KEY.encode() in content]
    run(**taught, overwrite_output_dir=True, label_instruction="Give a title.", max_words=9)
    assert len(chat_server.requests) == 32 and "Give a title. Use at most 9 words" in chat_server.prompts[-1]


def test_files_mix_with_folders_and_the_teacher_reads_them_whole_and_cleaned(
    flags, taught, chat_server, table, tmp_path
):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "long.docx").write_bytes(documents.word("The SECRET bus. " * 400, "The end."))
    (tmp_path / "docs" / "scan.pdf").write_bytes(documents.drawn(documents.SCAN))
    mixed = table(
        "mixed.csv", ["text", "summary"], ["The pool is closed.", "Closed."], ["The bus is late.", ""], ["", "No."]
    )
    chat_server.answer, found = lambda prompt: "Late again.", {}

    def main(job):
        found.update(job.tokenize(job.read_splits(), lambda row: replace(row, text=row.text.replace("SECRET ", ""))))

    launch(main, argv=[*flags(**taught | {"train_file": None}), "--train_file", str(mixed), str(tmp_path / "docs")])
    assert [row.references for row in found["train"].examples] == [("Closed.",), ("Late again.",), ("Late again.",)]
    assert list(map(tagged, chat_server.prompts)) == ["The bus is late.", ("The bus. " * 400).strip() + "\nThe end."]


def test_poor_labels_are_counted_and_a_correction_stands(run, refusal, taught, chat_server, capsys):
    faults = [error(400, "Risk"), "", completion("The start", "length"), "a b c d " * 5, ROWS[4].text]
    poor = {row.text: fault for row, fault in zip(ROWS, faults, strict=False)}
    chat_server.answer = lambda prompt: poor[text] if (text := tagged(prompt)) in poor else references(prompt)
    folder = run(**taught)
    counts = "1 refused, 1 empty, 1 cut off, 1 looping, 1 repeating their source"
    assert counts in capsys.readouterr().err and read(folder / "train_results.json")["train_samples"] == 11

    lines = [
        row | {"summary": {0: "Mended.", 9: ""}.get(row["id"], row["summary"])} for row in read(folder / "labels.jsonl")
    ]
    (folder / "labels.jsonl").write_text(
        "".join(json.dumps(row) + "\r\n" for row in lines) + '{"id": 3, "su', "utf-8-sig"
    )
    results = read(run(**taught, overwrite_output_dir=True) / "train_results.json")
    assert (results["train_corrected_labels"], results["train_samples"], len(chat_server.requests)) == (1, 11, 16)
    assert "1 erased by hand" in results["train_labels_left_out"]

    chat_server.answer = lambda prompt: "a b c d " * 5
    assert "Too few labels remain: 16 of the 16" in refusal(
        **taught | {"label_with": "openai:poor"}, overwrite_output_dir=True
    )
    assert (folder / "model.safetensors").exists()
    assert "line 1, is not a label" in refusal(**taught, labels_file=taught["train_file"], overwrite_output_dir=True)


def test_a_judge_drops_what_it_finds_unsupported(run, taught, chat_server):
    def answer(prompt):
        if "<claim>" in prompt:
            return by_words(prompt)
        return "Invented." if (text := tagged(prompt)) == ROWS[0].text else " ".join(text.split()[:3])

    chat_server.answer = answer
    folder = run(**taught, faithfulness_model="openai:judge")
    assert read(folder / "train_results.json")["train_labels_left_out"] == "1 unsupported"


def test_a_dry_run_sends_nothing_and_a_wrong_key_stops_at_once(run, refusal, taught, chat_server, capsys, monkeypatch):
    folder = run("--dry_run", **taught)
    printed = capsys.readouterr().out
    assert "16 rows, about " in printed and f"would be sent to openai:big at {chat_server.address}." in printed
    assert not chat_server.requests and not folder.exists()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-0123456789")
    assert "does not accept the key" in refusal(**taught) and len(chat_server.requests) == 1
    assert "--label_instruction needs a teacher" in refusal(label_instruction="Be brief.")


def test_on_rows_with_summaries_the_student_is_scored_beside_its_teacher(run, taught, chat_server):
    folder = run(**taught | {"validation_file": ENGLISH / "validation.jsonl"})
    report = Page((folder / "report.html").read_text("utf-8")).text
    assert "ROUGE-1 against your summaries of 4 rows" in report and "100.0" in report
    assert "Validation set (agreement" not in report


def test_a_local_teacher_reads_whole_documents_and_is_known_by_its_weights(
    run, taught, word_model, tmp_path, monkeypatch
):
    teacher, calls = shutil.copytree(word_model, tmp_path / "secret" / "teacher"), []
    local = taught | {"label_with": teacher, "max_words": 3, "max_train_samples": 4}

    def search(writer, batch, count, changes):
        calls.append(len(batch["input_ids"]))
        return batch["input_ids"][:, [0, 3, 4, 0]].repeat(count, 0)

    monkeypatch.setattr(Writer, "_search", search)
    folder = run(**local)
    expected = Summarizer(teacher, long_documents="parts", max_words=3)([row.text for row in ROWS[:4]])
    assert [row["summary"] for row in sorted(read(folder / "labels.jsonl"), key=lambda row: row["id"])] == expected
    assert "by teacher." in (card := (folder / "README.md").read_text("utf-8")) and "secret" not in card
    calls.clear()
    run(**local | {"label_with": teacher.rename(tmp_path / "moved")}, output_dir=tmp_path / "other")
    assert not calls


def test_on_two_ranks_each_label_is_asked_for_once(flags, taught, chat_server, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launcher, SCRIPT, *flags(**taught, max_steps=1, validation_split=4)], check=True, timeout=300)
    assert len(chat_server.requests) == len(read(tmp_path / "run" / "labels.jsonl")) == 16
    assert read(tmp_path / "run" / "train_results.json")["train_samples"] == 12
