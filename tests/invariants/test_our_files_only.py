"""seqport replaces, deletes, uploads and exports only files that it wrote, and an input is never an output."""

import json
import os
import shutil
import sys
from contextvars import Context
from pathlib import Path

import pytest

from seqport import Summarizer, UsageError
from tests.interrupting import after_batches, kill
from tests.invariants.project import EVALUATING, FEATURES, PUSHING, REWARDED, TEST, TRAIN, RefusedError, files_in
from tests.models import decoders
from tests.script.places import read

EVERY_NAME = """
README.md report.html comparison.html run_settings.json run_warnings.json trainer_state.json train_curve.json
train_results.json eval_results.json predict_results.json all_results.json predictions.jsonl eval_predictions.jsonl
untuned_predictions.jsonl untuned_eval_predictions.jsonl generated_predictions.txt candidates.jsonl
config.json generation_config.json model.safetensors pytorch_model.bin tokenizer.json tokenizer_config.json vocab.txt
special_tokens_map.json added_tokens.json chat_template.jinja spiece.model merges.txt
adapter_config.json adapter_model.safetensors seqport_adapter.json
.lock .unfinished .unfinished-eval.jsonl .unfinished-predict.jsonl .stage.json .evaluated.json save_now abort
.seqport-run.json .seqport-run.lock .seqport-outputs.json .seqport-outputs.lock .incomplete-downloads/film.part
checkpoint-1/model.safetensors checkpoint-1/notes.txt checkpoint-2/checkpoint.json checkpoint-2/notes.txt
checkpoint-2024/photo.jpg checkpoint-1-abandoned/notes.txt runs/events.out.tfevents.1
a.csv a.html predictions.jsonl.unfinished notes.txt summaries.csv recipe.yaml .env data/train.jsonl data/.env
"""
MARK = b"a stranger's"


@pytest.mark.parametrize("name", FEATURES)
def test_strangers_under_every_name_survive_and_stay_here(project, name):
    """The user moves away only what a refusal names, until the feature has worked twice."""
    feature, folders = FEATURES[name]
    out = project.folder / "out"
    strangers = {inside + each for inside in folders for each in EVERY_NAME.split()}
    for each in strangers:
        project.write(f"out/{each}", f"{MARK.decode()} {each}\n")

    successes = 0
    while successes < 2:
        try:
            feature(project, again=successes > 0)
            successes += 1
            message = ""
        except RefusedError as refusal:
            message = str(refusal)
        found = files_in(out)
        assert {x: found.get(x) for x in strangers} == {x: MARK + f" {x}\n".encode() for x in strangers}, message
        if message:
            named = {x for x in strangers if any(f"out/{x}{end}" in message for end in (",", ". ", " "))}
            named = {x for x in strangers if not x.startswith(".")} if "is already in use" in message else named
            assert named and not successes, message
            for each in named:
                (out / each).unlink()
            for folder in (x for x in list(out.iterdir()) if x.is_dir() and not any(x.iterdir())):
                folder.rmdir()
            strangers -= named
    assert {".env", ".incomplete-downloads/film.part"} <= strangers
    assert [each for each, content in project.uploaded().items() if MARK in content] == []

    for inside in (x for x in folders if any(MARK not in y.read_bytes() for y in (out / x).glob("*model.safetensors"))):
        for each in EVERY_NAME.split():
            if not (each.startswith(".") or (out / inside / each).exists()):
                project.write(f"out/{inside}{each}", MARK.decode())
        project.command("export", out / inside, gift := project.folder / "gifts" / (inside or "top"))
        assert [each for each, content in files_in(gift).items() if MARK in content] == []


def test_a_project_is_refused_before_any_work_by_the_file_in_the_way(project):
    project.write("README.md", "# Mine\n")
    before = files_in(project.folder)
    for flags in ({}, {"overwrite_output_dir": True}, {"dry_run": True}):
        with pytest.raises(RefusedError, match=r"would replace README\.md\. Either seqport did not write it"):
            project.run(output_dir=".", model_name_or_path="no/such/model", **flags)
    assert files_in(project.folder) == before


@pytest.mark.parametrize(
    ("name", "flags"),
    [("predictions.jsonl", {}), ("candidates.jsonl", {"objective": "brio", **REWARDED}), ("all_results.json", {})],
)
def test_the_training_file_is_never_an_output(project, name, flags):
    shutil.copy(TRAIN, name)
    with pytest.raises(RefusedError, match=f"{name} is an input of this run"):
        project.run(output_dir=".", train_file=name, overwrite_output_dir=True, **flags)
    assert (project.folder / name).read_bytes() == (project.folder / TRAIN).read_bytes()


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("flags", [{}, EVALUATING | {"model_name_or_path": "out"}], ids=["training", "in place"])
def test_a_runs_own_output_is_safe_once_it_is_an_input(project, link, flags):
    project.run()
    link(project.folder / "out/generated_predictions.txt", "again.txt")
    before = files_in("out")
    with pytest.raises(RefusedError, match=r"generated_predictions\.txt is an input"):
        project.run(test_file="again.txt", overwrite_output_dir=True, **flags)
    assert files_in("out") == before


def test_a_file_of_a_results_name_that_the_run_does_not_write_is_not_its_result(project):
    project.write("out/predictions.jsonl", '{"id": 1, "prediction": "of someone else", "references": ["x"]}\n')
    project.write("out/predict_results.json", '{"predict_loss": 12345.0}')
    project.run(test_file=None)
    assert "Test set" not in (project.folder / "out/report.html").read_text("utf-8") + project.command(
        "compare", "out", "out"
    )


def test_what_the_user_has_edited_is_theirs(project):
    project.run()
    project.edit("out/README.md", "# out", "# Notes on the layoffs")
    project.edit("out/generation_config.json", '"max_length": 5', '"max_length": 4')
    with pytest.raises(RefusedError, match=r"README\.md"):
        project.run(overwrite_output_dir=True)
    assert "README.md stays behind" in project.command("export", "out", "gift")
    assert "README.md" not in files_in("gift")
    assert read(project.folder / "gift/generation_config.json")["max_length"] == 4


def test_overwriting_removes_all_of_the_earlier_run_and_nothing_else(project):
    chat = decoders.save_chat_model(project.folder / "chat")
    earlier = {"model_name_or_path": chat, "max_source_length": 80, "objective": "brio", **REWARDED}
    project.run(**earlier, save_steps=1, report_to="tensorboard")
    project.run(**earlier, resume_from_checkpoint="out/checkpoint-1")
    project.command("summarize", "base", TEST, "--output=out/summaries.csv")
    project.write("out/checkpoint-2/notes.txt", "mine")
    assert {"chat_template.jinja", "checkpoint-2-abandoned/checkpoint.json"} <= files_in("out").keys()

    later = {"adapter": "lora", "save_strategy": "no", "test_file": None}
    project.run(**later, overwrite_output_dir=True)
    project.run(**later, output_dir="new")
    others = {"summaries.csv", ".seqport-outputs.json", "checkpoint-2/notes.txt"}
    assert files_in("out").keys() == files_in("new").keys() | others


def test_a_chat_template_goes_with_the_model_that_it_belongs_to(project):
    chat = decoders.save_chat_model(project.folder / "chat")
    project.run(model_name_or_path=chat, max_source_length=80)
    (chat / "chat_template.jinja").unlink()
    project.run(model_name_or_path=chat, max_source_length=80, overwrite_output_dir=True)
    written = Summarizer("out", backend="torch")([row["text"] for row in read(project.folder / TEST)])
    assert written == [row["prediction"] for row in read(project.folder / "out/predictions.jsonl")]


def test_an_overwriting_run_that_is_stopped_leaves_the_earlier_model(project):
    project.run()
    before = files_in("out")["model.safetensors"]
    project.stopped(overwrite_output_dir=True)
    assert files_in("out")["model.safetensors"] == before


def test_another_librarys_model_and_checkpoints_are_never_overwritten(project):
    before = files_in("base")
    with pytest.raises(RefusedError, match=r"base/model\.safetensors"):
        project.run(output_dir="base", overwrite_output_dir=True)
    with pytest.raises(RefusedError, match=r"judge/model\.safetensors"):
        project.run(output_dir="judge", overwrite_output_dir=True, **EVALUATING)
    assert files_in("base") == files_in("judge") == before

    project.write("out/checkpoint-500/training_args.bin", "theirs")
    project.run(overwrite_output_dir=True, save_steps=1, save_total_limit=1)
    assert sorted(path.name for path in (project.folder / "out").glob("check*")) == ["checkpoint-2", "checkpoint-500"]


def test_a_program_may_save_its_model_and_tokenizer_itself_and_run_again(project):
    for _ in range(2):
        trainer = project.trainer(overwrite_output_dir=True)
        trainer.save_metrics("baseline", {"baseline_loss": 1})
        trainer.train()
        trainer.model.save_pretrained("out")
        trainer.processing_class.save_pretrained("out")
        trainer.save_model("final")
        assert read(project.folder / "out/baseline_results.json") == {"baseline_loss": 1}
    with pytest.raises(UsageError, match=r"judge/config\.json"):
        trainer.save_model("judge")


def test_a_record_from_elsewhere_reaches_nothing_outside_its_folder(project):
    project.run()
    Path("out/up").symlink_to(project.folder)
    record = read(path := project.folder / "out/.seqport-run.json")
    for name in (f"../{TEST}", str(project.folder / TEST), f"up/{TEST}"):
        record["files"][name] = {"kind": "private", "digests": [], "start": None}
    path.write_text(json.dumps(record))
    project.run(overwrite_output_dir=True, test_file=None, **PUSHING)
    assert (project.folder / TEST).exists()


# The commands' --output


def test_an_output_is_no_input_by_any_name(project, monkeypatch):
    project.write("test.source.txt", "The pool is closed.\n")
    project.write("test.target.txt", "Closed.\n")
    Path("link.txt").symlink_to("test.source.txt")
    os.link("test.source.txt", "hard.txt")
    before = files_in(".")
    for output in ("test.target.txt", "link.txt", "hard.txt", "base/../test.source.txt", "base/vocab.txt"):
        with pytest.raises(RefusedError, match="is also an input"):
            project.command("summarize", "base", "test.source.txt", f"--output={output}", "--overwrite")
    with (project.folder / "link.txt").open() as redirected, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", redirected)
        with pytest.raises(RefusedError, match="is also an input"):
            project.command("summarize", "base", "--output=hard.txt", "--overwrite")
    commands = [["summarize", "base", "hard.txt"], ["rouge", "hard.txt", "test.target.txt"], ["check", "hard.txt"]]
    with (project.folder / "link.txt").open("a") as redirected, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", redirected)
        for words in commands:
            with pytest.raises(RefusedError, match="Standard output is redirected into"):
                project.command(*words)
    assert files_in(".") == before


def test_a_command_replaces_only_its_own_output_unless_told_to(project):
    summarize, check = ["summarize", "base", TEST, "--output=a.csv"], ["check", TEST, "--output=a.csv"]
    project.command(*summarize)
    os.link("a.csv", "backup.csv")
    first = files_in(".")["a.csv"]
    project.command(*summarize, "--no_repeat_ngram_size=1")
    assert files_in(".")["backup.csv"] == first != files_in(".")["a.csv"]

    with pytest.raises(RefusedError, match=r"was written by `seqport summarize`.*--overwrite"):
        project.command(*check, "--faithfulness_model=none")
    project.edit("a.csv", "prediction", "corrected")
    with pytest.raises(RefusedError, match=r"changed since.*--overwrite"):
        project.command(*summarize)
    project.command(*summarize, "--overwrite")
    assert files_in(".")["a.csv"] == first


@pytest.fixture
def midway(monkeypatch):
    """Calls a function once, when the first summary has been written."""
    return lambda action: after_batches(monkeypatch, 1, action)


def test_the_second_writer_of_a_file_is_refused(project, midway):
    def write_too():
        for name in ("a.jsonl", "link.jsonl"):
            with pytest.raises(RefusedError, match="Another command is writing"):
                project.command("check", TEST, "--faithfulness_model=none", f"--output={name}", "--overwrite")
        project.command("check", TEST, "--faithfulness_model=none", "--output=b.jsonl")

    Path("link.jsonl").symlink_to("a.jsonl")
    calls = midway(write_too)
    project.command("summarize", "base", TEST, "--output=a.jsonl", "--batch_size=1")
    assert len(calls) == len(read(project.folder / "a.jsonl")) == len(read(project.folder / "b.jsonl")) == 3


def test_a_command_does_not_write_what_a_run_at_work_will(project, midway):
    def write_too():
        with pytest.raises(RefusedError, match="Another run is using"):
            project.command("check", TEST, "--faithfulness_model=none", "--output=out/predictions.jsonl")

    calls = midway(lambda: Context().run(write_too))
    project.run(**EVALUATING, per_device_eval_batch_size=1)
    assert len(calls) > 2


def test_a_file_put_in_the_place_of_an_unfinished_output_survives(project, midway):
    words = ["summarize", "base", TEST, "--output=a.jsonl", "--batch_size=1"]
    midway(kill)
    with pytest.raises(SystemExit, match="130"):
        project.command(*words)
    project.write("a.jsonl", "mine")
    with pytest.raises(RefusedError, match=r"a\.jsonl"):
        project.command(*words)
    assert files_in(".")["a.jsonl"] == b"mine"


@pytest.mark.parametrize("ending", ["jsonl", "txt"])
def test_an_output_inside_the_folder_being_read_is_no_document(project, midway, monkeypatch, ending):
    for row in read(project.folder / TEST):
        project.write(f"notes/{row['id']}.txt", row["text"][:80])  # Each is one part, and so one batch.
    project.command("summarize", "base", "notes", f"--output=whole.{ending}")
    words = ["summarize", "base", "notes", f"--output=notes/out.{ending}", "--batch_size=1"]
    calls = midway(kill)
    with pytest.raises(SystemExit, match="130"):
        project.command(*words)
    assert "Left out" not in project.command(*words)
    assert len(calls) == 4
    project.command(*words)
    assert files_in("notes")[f"out.{ending}"] == files_in(".")[f"whole.{ending}"]

    with (project.folder / "notes/printed.txt").open("w") as redirected, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", redirected)
        project.command("summarize", "base", "notes")
    assert files_in("notes")["printed.txt"].count(b"\n") == 3
    with pytest.raises(RefusedError, match="is also an input"):
        project.command("summarize", "base", "notes", "--output=notes/patient-0013.txt", "--overwrite")


def test_a_file_that_only_begins_like_a_killed_commands_is_the_users(project, midway):
    summarize = ["summarize", "base", TEST, "--output=a.csv", "--batch_size=1"]
    midway(kill)
    with pytest.raises(SystemExit, match="130"):
        project.command(*summarize)
    (project.folder / "a.csv.unfinished").unlink()
    project.write("a.csv", (project.folder / "a.csv").read_text("utf-8") + "my own row\n")
    with pytest.raises(RefusedError, match="has lost the journal"):
        project.command(*summarize)


@pytest.mark.parametrize("words", [["summarize", "base", TEST], ["check", TEST, "--faithfulness_model=none"]], ids=str)
def test_an_output_that_was_made_private_stays_so(project, words):
    project.command(*words, "--output=a.csv")
    (project.folder / "a.csv").chmod(0o600)
    project.command(*words, "--output=a.csv")
    assert (project.folder / "a.csv").stat().st_mode & 0o777 == 0o600


def test_a_tokenizer_that_a_program_saved_is_exported_or_the_export_is_refused(project):
    for folder, strategy in {"with": "steps", "without": "no"}.items():
        trainer = project.trainer(folder, save_strategy=strategy)
        trainer.train()
        trainer.model.save_pretrained(folder)
        trainer.processing_class.save_pretrained(folder)
    project.command("export", "with", "gift")
    assert "tokenizer_config.json" in files_in("gift")
    with pytest.raises(RefusedError, match="did not write the tokenizer"):
        project.command("export", "without", "another")
