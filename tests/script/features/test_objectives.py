"""Objectives from files and flags."""

import json
import math

import pytest
import yaml

from seqport.data import read_examples
from seqport.objectives import SETTINGS
from tests.reports.pages import Page
from tests.script.places import ENGLISH, EXAMPLES, read

ROWS = read_examples(ENGLISH / "train.jsonl")[:6]
ONLY_TRAINING = {"validation_file": None, "test_file": None, "max_steps": 2}


def test_dpo_finds_its_columns_names_bad_rows_and_plots_its_figures(run, table, capsys):
    rows = [[f"r{n}", row.text, row.references[0], ROWS[n - 1].references[0]] for n, row in enumerate(ROWS)]
    rows += [["equal", "the pool", "closed", "Closed "], ["lone", "the pool", "closed", ""]]
    pairs = table("pairs.csv", ["id", "prompt", "Chosen", "Rejected"], *rows)
    folder = run(
        objective="dpo",
        train_file=pairs,
        validation_file=pairs,
        max_eval_samples=None,
        likelihood_weight=0,
        logging_steps=None,
    )

    warning = "With two summaries that the model cannot tell apart: id 'equal'. With no rejected summary: id 'lone'."
    assert warning in capsys.readouterr().err
    results = read(folder / "all_results.json")
    assert results["train_samples"] == 6
    assert results["eval_margin"] > 0 and results["eval_dpo_loss"] < 0.69 and results["eval_accuracy"] > 0.5
    assert "predict_rouge1" in results and "predict_margin" not in results
    labels = {
        attributes.get("aria-label") for _, attributes in Page((folder / "report.html").read_text("utf-8")).elements
    }
    assert {f"{title} by step" for title in ("Margin", "Accuracy", "Reward", "Length")} <= labels


def test_kto_reads_verdicts_as_people_write_them(run, table, capsys):
    verdicts = ["TRUE", "no", "1", "否", "maybe", ""]
    rows = ([row.text, row.references[0], verdict] for row, verdict in zip(ROWS, verdicts, strict=True))
    folder = run(objective="kto", train_file=table("v.csv", ["text", "completion", "label"], *rows), **ONLY_TRAINING)
    assert "neither true nor false: ids 4, 5" in capsys.readouterr().err
    assert read(folder / "train_results.json")["train_samples"] == 4


def test_grpo_needs_references_only_if_its_reward_does(run, refusal, table, tmp_path, monkeypatch, word_model):
    (tmp_path / "my_rewards.py").write_text(
        "def short(predictions, sources, references):\n    return [-len(x) for x in predictions]"
    )
    monkeypatch.chdir(tmp_path)
    flags = {
        "objective": "grpo",
        "train_file": table("s.csv", ["text"], *([row.text] for row in ROWS)),
        **ONLY_TRAINING,
    }
    assert "no reference for ROUGE" in refusal(**flags)
    judge = ["--faithfulness_prompt={passage} the {sentence}", "--faithfulness_answers", "is", "on"]
    folder = run(
        *judge, **flags, faithfulness_model=word_model, reward="0.1*my_rewards:short + faithfulness", num_candidates=2
    )
    assert all(value < 0 for _, value in read(folder / "train_curve.json")["reward"])


def test_a_second_stage_takes_an_objective_and_the_recipes_run(run, table, tmp_path):
    stages = [{"name": "tune", "adapter": "lora"}, {"name": "rank", "objective": "brio", "num_candidates": 2}]
    (tmp_path / "recipe.json").write_text(json.dumps({"stages": stages}))
    folder = run(tmp_path / "recipe.json", max_train_samples=4, max_steps=2, test_file=None)
    assert "eval_reward" in read(folder / "rank" / "eval_results.json")
    assert (folder / "rank" / "candidates.jsonl").exists()

    rows = ([row.text, row.references[0], row.references[0], "the", n % 2] for n, row in enumerate(ROWS[:2]))
    data = table("all.csv", ["text", "summary", "chosen", "rejected", "desirable"], *rows)
    for name in ("dpo", "kto", "brio", "grpo"):
        run(EXAMPLES / "recipes" / f"{name}.yaml", train_file=data, output_dir=tmp_path / name, **ONLY_TRAINING)
        recipe = yaml.safe_load((EXAMPLES / "recipes" / f"{name}.yaml").read_text("utf-8"))
        settings, curves = (read(tmp_path / name / file) for file in ("run_settings.json", "train_curve.json"))
        assert all(settings[flag] == recipe[flag] for flag in recipe.keys() & {"objective", *SETTINGS[name]})
        figures = [value for _, value in curves["reward" if name == "grpo" else "margin"]]
        assert figures and all(map(math.isfinite, figures))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"beta": 0.1}, "--beta belongs to --objective dpo or kto or grpo"),
        ({"objective": "dpo"}, "has no column 'chosen'"),
        ({"objective": "dpo", "chosen_column": "summary"}, "no column 'rejected'"),
        ({"objective": "kto"}, "Set --desirable_column"),
        ({"objective": "grpo", "num_candidates": 1}, "between 2 and 256"),
        ({"objective": "grpo", "reward": "nowhere:f"}, "The reward nowhere:f cannot be loaded"),
        ({"objective": "dpo", "beta": "nan"}, "--beta must be 0 or more"),
    ],
)
def test_mistakes_are_named(refusal, given, message):
    assert message in refusal(**given)
