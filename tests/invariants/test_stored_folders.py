"""The folders of the releases that kept no record of their files. tests/stored/README.md says how they were made."""

import shutil

import pytest

from seqport import Summarizer
from tests.invariants.project import PUSHING, RefusedError, files_in
from tests.script.places import ROOT, losses, read

ROWS = "acme_rows.jsonl"
FLAGS = {"train_file": ROWS, "validation_file": None, "validation_split": 4, "seed": 7, "test_file": ROWS}
FLAGS |= {"max_steps": 4, "learning_rate": 0.01, "max_source_length": 16, "max_target_length": 6}
FLAGS |= {"per_device_train_batch_size": 4}


@pytest.fixture(params=["0299a45", "4141f57"])
def release(request, project):
    shutil.rmtree("base")
    shutil.copytree(ROOT / "tests" / "stored", project.folder, dirs_exist_ok=True)
    return project.folder / request.param


def predictions(folder, name="predictions.jsonl"):
    return [(row["id"], row["prediction"]) for row in read(folder / name)]


def test_an_unfinished_run_resumes_to_the_end_that_the_release_reached(project, release):
    assert "at step 2 of 4" in project.run(**FLAGS, output_dir=release / "unfinished")
    assert losses(release / "unfinished") == pytest.approx(losses(release / "finished"), abs=1e-5)
    assert predictions(release / "unfinished") == predictions(release / "finished")
    assert "13 of 13" in project.command("compare", release / "finished", release / "unfinished")


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_it_can_be_overwritten_and_only_what_the_release_wrote_goes(project, release, state):
    mine = {"notes.txt": b"mine", "eval_results_old.json": b"{}", "my_results.json": b'{"a": 1}'}
    for name, content in mine.items():
        (release / state / name).write_bytes(content)
    flags = FLAGS | {"test_file": None, "validation_split": None, "adapter": "lora", "save_strategy": "no"}
    project.run(**flags, output_dir=release / state, overwrite_output_dir=True, **PUSHING)
    project.run(**flags, output_dir="new")
    found = files_in(release / state)
    assert found.keys() == files_in("new").keys() | mine.keys()
    assert mine.items() <= found.items()
    assert not mine.keys() & project.uploaded().keys()


@pytest.mark.parametrize("name", ["README.md", "report.html", "predictions.jsonl", "eval_results.json"])
def test_a_users_file_under_one_of_its_names_is_still_the_users(project, release, name):
    (release / "finished" / name).write_text('{"mine": 1}')
    with pytest.raises(RefusedError, match=name):
        project.run(**FLAGS, output_dir=release / "finished", overwrite_output_dir=True)


def test_its_export_summarizes_as_it_did_and_names_nothing(project, release):
    project.command("export", release / "finished", "gift")
    texts = [row["text"] for row in read(project.folder / ROWS)]
    for folder in (release / "finished", "gift"):
        assert Summarizer(folder, backend="torch")(texts) == [text for _, text in predictions(release / "finished")]
    assert b"eval_rouge1" in files_in("gift")["README.md"]
    assert [name for name, content in files_in("gift").items() if b"acme" in content] == []


def test_it_is_evaluated_on_the_rows_that_it_held_out(project, release):
    project.run(**FLAGS | {"seed": None}, model_name_or_path=release / "finished", do_eval=True)
    held_out = (predictions(x, "eval_predictions.jsonl") for x in (project.folder / "out", release / "finished"))
    assert next(held_out) == next(held_out)


def test_a_card_that_the_user_added_to_is_neither_replaced_nor_exported(project, release):
    card = release / "finished" / "README.md"
    card.write_text(card.read_text("utf-8") + "\nAsk the legal team first.\n", "utf-8")
    project.command("export", release / "finished", "gift")
    assert "README.md" not in files_in("gift")
    with pytest.raises(RefusedError, match=r"README\.md"):
        project.run(**FLAGS, output_dir=release / "finished", overwrite_output_dir=True)


def test_results_that_were_copied_out_of_it_are_the_users(project, release):
    copies = {"baseline_results.json": "eval_results.json", "eval_predictions.jsonl": "eval_predictions.jsonl"}
    for name, source in copies.items():
        shutil.copy(release / "finished" / source, project.write(f"out/{name}", ""))
    project.run(**FLAGS | {"validation_split": None}, **PUSHING, overwrite_output_dir=True)
    assert copies.keys() <= files_in("out").keys() - project.uploaded().keys()


def test_the_rows_that_it_held_out_are_found_by_any_path_to_its_data(project, release):
    flags = FLAGS | {"train_file": project.folder / ROWS, "seed": 1, "do_eval": True, "test_file": None}
    project.run(**flags, model_name_or_path=release / "finished", output_dir="again")
    held_out = (predictions(x, "eval_predictions.jsonl") for x in (project.folder / "again", release / "finished"))
    assert next(held_out) == next(held_out)
