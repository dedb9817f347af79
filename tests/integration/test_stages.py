"""Recipes: those that ship, and stages."""

import shutil
from itertools import pairwise

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from seqport import AutoTokenizer, get_backend
from seqport.summarization import launch, parsing
from seqport.summarization.results import Results
from seqport.summarization.settings import ModelArguments
from tests.adapters.runs import EXAMPLES, example, read, run, with_tokenizer, write_rows
from tests.reference import SHALLOW

RECIPES = EXAMPLES / "summarization" / "recipes"
CHINESE = ["北京下雨了", "中国选手获胜", "大学今天开学"]


@pytest.fixture
def any_backend():
    """For what does not depend on the framework, and so is run once."""
    return get_backend("torch", "cpu")


@pytest.fixture
def base(tiny_folder, tmp_path):
    return with_tokenizer(tiny_folder("t5", **SHALLOW), tmp_path / "base")


@pytest.fixture
def recipe(tmp_path):
    def write(*stages, **shared):
        shared = {"model_name_or_path": "any", "output_dir": str(tmp_path / "out"), "max_steps": 2} | shared
        shared = {"train_file": str(write_rows(tmp_path / "rows.jsonl")), "learning_rate": 0.01} | shared
        (path := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(shared | {"stages": list(stages)}), "utf-8")
        return path

    return write


@pytest.fixture
def jobs(any_backend):
    """Runs a recipe with a script that only leaves the sign of a model, and returns the jobs that it was given."""

    def started(path, fails_in=None, **flags):
        found = {}

        def main(job):
            if job.output_dir.name == fails_in:
                raise ConnectionAbortedError
            found[job.output_dir.name] = job
            (job.output_dir / "config.json").touch()

        run(any_backend, path, main=main, **flags)
        return found

    return started


@pytest.mark.parametrize(
    ("name", "variant"),
    [("t5", "t5"), ("bart", "bart"), ("pegasus", "pegasus"), ("pegasus_chinese", "pegasus"), ("long_documents", "t5")],
)
def test_a_shipped_recipe_trains_and_scores(tiny_folder, any_backend, tmp_path, name, variant):
    model, rows = with_tokenizer(tiny_folder(variant), tmp_path / "model"), write_rows(tmp_path / "rows.jsonl")
    flags = {"model_name_or_path": model, "train_file": rows, "validation_split": 2, "output_dir": tmp_path / "out"}
    run(any_backend, RECIPES / f"{name}.yaml", max_steps=1, generation_max_length=3, **flags)

    settings, written = read(tmp_path / "out" / "run_settings.json"), parsing.read_recipe(RECIPES / f"{name}.yaml")
    kept = written.keys() - {*flags, "max_source_length", "max_target_length"}  # lengths are clamped to the positions
    assert {key: settings[key] for key in kept} == {key: written[key] for key in kept}
    assert {"train_loss", "eval_rougeL"} <= read(tmp_path / "out" / "all_results.json").keys()


def test_teaching_chinese_extends_then_trains_the_embeddings_then_everything(base, backend, tmp_path):
    rows, out = write_rows(tmp_path / "rows.jsonl", CHINESE), tmp_path / "out"
    flags = {"model_name_or_path": base, "train_file": rows, "test_file": rows, "output_dir": out}
    run(backend, RECIPES / "teach_chinese.yaml", max_steps=2, generation_max_length=3, **flags)

    weights = [load_file(out / name / "model.safetensors") for name in ("vocabulary", "embeddings", "everything")]
    changed = [{name for name in new if not np.array_equal(new[name], old[name])} for old, new in pairwise(weights)]
    assert changed == [{"shared.weight"}, set(weights[2])]
    tokenizer = AutoTokenizer.from_pretrained(out / "everything")
    assert tokenizer.unk_token_id not in tokenizer(CHINESE[0])["input_ids"]
    assert [path.parent.name for path in out.glob("*/predictions.jsonl")] == ["everything"]


def test_an_interrupted_stage_resumes_to_the_same_weights(base, recipe, backend, tmp_path, monkeypatch):
    path = recipe({"name": "first", "adapter": "lora"}, {"name": "second"}, model_name_or_path=str(base), save_steps=1)
    run(backend, path, output_dir=tmp_path / "whole")

    steps = []

    def crashing_once(self, args, state, control, **details):
        steps.append((args.output_path.name, state.global_step))
        if len(steps) == 4:
            raise ConnectionAbortedError

    monkeypatch.setattr(Results, "on_step_begin", crashing_once, raising=False)
    with pytest.raises(ConnectionAbortedError):
        run(backend, path)
    run(backend, path)
    run(backend, path)
    assert steps == [("first", 0), ("first", 1), ("second", 0), ("second", 1), ("second", 1)]
    resumed, whole = (load_file(tmp_path / name / "second" / "adapter_model.safetensors") for name in ("out", "whole"))
    np.testing.assert_equal(resumed, whole)


def test_the_vocabulary_of_an_adapter_is_extended_after_merging(base, recipe, any_backend, tmp_path):
    chinese = {"extend_vocabulary": {"max_words": 0}, "train_file": str(write_rows(tmp_path / "zh.jsonl", CHINESE))}
    run(any_backend, recipe({"adapter": "lora"}, chinese, model_name_or_path=str(base)))
    extended, name = tmp_path / "out" / "stage-2", "encoder.block.0.layer.0.SelfAttention.v.weight"
    old, new = (AutoTokenizer.from_pretrained(folder).get_vocab() for folder in (base, extended))
    assert new.keys() - old.keys() == set("".join(CHINESE))
    assert not np.array_equal(*(load_file(folder / "model.safetensors")[name] for folder in (base, extended)))


def test_flags_override_stages_which_override_the_top(recipe, jobs, tmp_path):
    scoring = {"name": "b", "train_file": None, "test_file": str(tmp_path / "rows.jsonl")}
    stages = [{"name": "a", "learning_rate": 0.5, "seed": 1}, scoring, {"name": "c"}, {"name": "d", "from": "a"}]
    found = jobs(recipe(*stages, tokenizer_name="other"), seed=7, model_name_or_path="given")
    first = str(tmp_path / "out" / "a")
    assert [job.model_args.model_name_or_path for job in found.values()] == ["given", first, first, first]
    assert [job.model_args.tokenizer_name for job in found.values()] == ["other", None, None, None]
    assert [job.training_args.learning_rate for job in found.values()] == [0.5, 0.01, 0.01, 0.01]
    assert [job.training_args.do_train for job in found.values()] == [True, False, True, True]
    assert {job.training_args.seed for job in found.values()} == {7}


def test_only_unfinished_stages_run_unless_overwriting(recipe, jobs, tmp_path, capsys):
    a, b, c = ({"name": name} for name in "abc")
    assert list(jobs(recipe(a, b))) == ["a", "b"]
    assert list(jobs(recipe(a, b), log_level="info")) == []
    with pytest.raises(SystemExit, match="2"):
        jobs(recipe(a, b), learning_rate=0.3)
    assert "a finished with another learning_rate" in capsys.readouterr().err
    assert list(jobs(recipe(a, b, c), learning_rate=0.3)) == ["c"]
    assert "It is kept" in capsys.readouterr().err

    with pytest.raises(ConnectionAbortedError):
        jobs(recipe(a, b, c), overwrite_output_dir=True, fails_in="b")
    assert list(jobs(recipe(a, b, c), overwrite_output_dir=True)) == ["b", "c"]

    shutil.rmtree(tmp_path / "out" / "b")
    with pytest.raises(SystemExit, match="2"):
        jobs(recipe(a, b, c))
    assert "already holds a finished run" in capsys.readouterr().err


def test_a_dry_run_shows_every_stage_and_writes_nothing(base, recipe, any_backend, tmp_path, capsys):
    run(any_backend, recipe({"seed": 5}, {"seed": 6}, model_name_or_path=str(base)), dry_run=True)
    assert {" * seed: 5", " * seed: 6"} <= set(capsys.readouterr().out.splitlines())
    assert not (tmp_path / "out").exists()


def test_a_last_stage_without_its_file_stops_the_first(recipe, jobs, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        jobs(recipe({}, {"name": "last", "train_file": "absent.csv"}))
    assert "In the stage last" in capsys.readouterr().err
    assert not (tmp_path / "out" / "stage-1").exists()


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"learning_rat": 1}, "In the stage stage-2: --learning_rat is not supported. Did you mean --learning_rate?"),
        ({"adapter": "lorra"}, "There is no adapter 'lorra'"),
        ({"adapter_rank": 4}, "Add --adapter lora"),
        ({"trainable_parameters": "*.bias"}, "not a regular expression"),
        ({"name": "First"}, "An earlier stage has this name"),
        ({"name": "../up"}, "name is also the name of its folder"),
        ({"from": "later"}, "must name an earlier stage that writes a model (first)"),
        ({"from": "first", "model_name_or_path": "other"}, "Keep one"),
        ({"output_dir": "elsewhere"}, "Set output_dir above `stages`"),
        ({"extend_vocabulary": {"words": 5}}, "whole numbers for min_count"),
        ({"resume_from_checkpoint": "out/checkpoint-1"}, "Stages resume by themselves"),
        ("second", "`stages` must be a list of settings"),
    ],
)
def test_a_mistake_in_the_last_stage_stops_the_first(recipe, tmp_path, capsys, last, message):
    with pytest.raises(SystemExit, match="2"):
        launch(example("summarization").main, argv=[str(recipe({"name": "first"}, last))])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("words", "expected"), [([], True), (["false"], False)])
def test_static_shapes_needs_no_value(words, expected):
    assert parsing.Parser([ModelArguments]).from_command_line(["--static_shapes", *words]) == {
        "static_shapes": expected
    }
