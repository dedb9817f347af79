"""What a real run gives its report and its card."""

import html

import pytest

from seqport import Seq2SeqTrainer
from tests.reports.pages import Page
from tests.script.places import ENGLISH, losses, read


def page_of(folder):
    return Page((folder / "report.html").read_text("utf-8"))


@pytest.mark.parametrize("log_level", ["info", "error"])
def test_every_warning_reaches_the_report_and_the_card(run, table, capsys, log_level):
    path = table("rows.csv", ["text", "summary"], *[[f"qqq{n} zzz " * 30, "the bus"] for n in range(8)])
    folder = run(train_file=path, validation_file=path, test_file=None, log_level=log_level)
    shown, warnings = capsys.readouterr().err, read(folder / "run_warnings.json")["warnings"]
    for topic in ("in train", "cut", "unknown"):
        assert any(topic in warning for warning in warnings), warnings
    assert [warning in shown for warning in warnings] == [log_level == "info"] * len(warnings)
    assert shown.count("warning: ") == len(warnings) * (log_level == "info")
    assert all(warning in html.unescape(page_of(folder).text) for warning in warnings)
    card = (folder / "README.md").read_text("utf-8")
    assert card.split("## What its run warned of")[1].split("##")[0].count("\n- ") == len(warnings)
    assert str(path.parent) not in card


def test_warnings_outlive_a_later_evaluation_but_not_a_new_training(run, tmp_path):
    folder = run(validation_file=ENGLISH / "train.jsonl", test_file=None)
    [overlap] = [warning for warning in read(folder / "run_warnings.json")["warnings"] if "in train" in warning]
    assert overlap in page_of(run(model_name_or_path=folder, train_file=None, validation_file=None)).text
    assert overlap not in page_of(run(overwrite_output_dir=True)).text


@pytest.mark.parametrize("more", [{}, {"adapter": "lora"}])
def test_the_untuned_scores_are_those_of_a_run_that_does_not_train(run, backend, tmp_path, more):
    same = {"backend": backend.name, "num_beams": 2, "source_prefix": "the bus: ", "validation_file": None}
    folder = run(**same, **more, max_untuned_samples=5, learning_rate=0.05)
    run(**same, train_file=None, output_dir=tmp_path / "untuned")
    expected, sample = read(tmp_path / "untuned" / "predictions.jsonl"), read(folder / "untuned_predictions.jsonl")
    assert [expected[row.pop("place")] for row in sample] == sample
    assert read(folder / "predictions.jsonl") != expected
    assert "Untuned, on a sample of 5 rows" in page_of(folder).text


def test_the_untuned_model_can_be_skipped(run):
    assert "Untuned" in page_of(run()).text
    assert "Untuned" not in page_of(run("--no_score_untuned", overwrite_output_dir=True)).text


def test_a_run_that_logs_no_step_still_has_its_curve_through_a_resume(run, tmp_path, monkeypatch):
    only_train = {"validation_file": None, "test_file": None, "max_steps": 6, "save_steps": 2}
    run(**only_train, output_dir=tmp_path / "logged")
    with monkeypatch.context() as patch:
        patch.setattr(Seq2SeqTrainer, "save_state", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(**only_train, logging_steps=None)
    folder = run(**only_train, logging_steps=None, resume_from_checkpoint=tmp_path / "run" / "checkpoint-4")
    steps, values = zip(*read(folder / "train_curve.json")["loss"], strict=True)
    assert (steps, values) == ((1, 2, 3, 4, 5, 6), pytest.approx(losses(tmp_path / "logged"), abs=1e-4))
    assert len(page_of(folder).lines()[0]) == 6
