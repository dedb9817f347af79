import pytest
import yaml

from seqport import Seq2SeqTrainer
from tests.script.places import losses, read


@pytest.fixture
def recipe(tmp_path):
    def write(sweep, **more):
        (path := tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"sweep": sweep, **more}), "utf-8")
        return path

    return write


def ranking(printed):
    lines = printed.split("on validation data\n")[1].split("\n\n")[0].splitlines()
    return {line.split()[2]: float(line.split()[1]) for line in lines}


def test_each_combination_is_a_run_from_the_same_start_and_they_are_ranked(run, recipe, tmp_path, capsys):
    path = recipe({"learning_rate": [1e-5, 0.02], "num_beams": [1, 2]})
    root = run(path, learning_rate=None, max_steps=12)
    ranked = ranking(capsys.readouterr().out)
    scores = {name: read(root / name / "eval_results.json")["eval_rougeL"] for name in ranked}
    assert set(ranked) == {f"learning_rate-{rate}_num_beams-{beams}" for rate in (1e-5, 0.02) for beams in (1, 2)}
    assert list(ranked.values()) == pytest.approx(sorted(scores.values(), reverse=True), abs=1e-4)
    assert len(set(scores.values())) > 1
    assert next(iter(ranked)) in (root / "comparison.html").read_text("utf-8").split("</tr>")[0]

    run(learning_rate=0.02, num_beams=2, max_steps=12, output_dir=tmp_path / "alone")
    for name in ("model.safetensors", "predictions.jsonl"):
        assert (root / "learning_rate-0.02_num_beams-2" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


def test_a_sweep_resumes_and_takes_a_new_value_without_repeating_a_step(run, recipe, tmp_path, monkeypatch):
    logged, original = [], Seq2SeqTrainer.log

    def log(self, logs, *more):
        if "loss" in logs:
            logged.append((self.args.seed, self.state.global_step))
            if len(logged) == 7:
                raise ConnectionAbortedError
        original(self, logs, *more)

    monkeypatch.setattr(Seq2SeqTrainer, "log", log)
    flags = {"save_steps": 2, "test_file": None}
    with pytest.raises(ConnectionAbortedError):
        run(recipe({"seed": [1, 2]}), **flags)
    root = run(recipe({"seed": [3, 1, 2]}), **flags)
    assert logged[7:] == [(3, 1), (3, 2), (3, 3), (3, 4), (2, 3), (2, 4)]
    run(seed=2, output_dir=tmp_path / "alone", **flags)
    assert losses(root / "seed-2") == losses(tmp_path / "alone")


def test_swept_seeds_hold_the_same_rows_out_and_a_loss_ranks_upwards(run, recipe, capsys):
    root = run(recipe({"seed": [1, 2]}), validation_file=None, validation_split=4, metric_for_best_model="loss")
    held_out = [[row["id"] for row in read(root / f"seed-{seed}" / "eval_predictions.jsonl")] for seed in (1, 2)]
    assert held_out[0] == held_out[1]
    best, worst = ranking(capsys.readouterr().out).values()
    assert 0 < best < worst


def test_each_combination_runs_all_stages(run, recipe, capsys):
    root = run(recipe({"source_prefix": ["a/b: ", "a b: "]}, stages=[{"name": "one"}, {"name": "two"}]), test_file=None)
    settings = [read(root / name / "two" / "run_settings.json") for name in ranking(capsys.readouterr().out)]
    assert {each["source_prefix"] for each in settings} == {"a/b: ", "a b: "}
    assert all(each["model_name_or_path"] == each["output_dir"].removesuffix("two") + "one" for each in settings)


@pytest.mark.parametrize(
    ("sweep", "changes", "message"),
    [
        ({"seed": 1}, {}, "a list of values"),
        ({"seed": [1, 1]}, {}, "lists a value twice"),
        ({"sead": [1, 2]}, {}, "seed"),
        ({"weight_decay": [0, "much"]}, {}, "much"),
        ({"output_dir": ["a", "b"]}, {}, "cannot be swept"),
        ({"seed": list(range(99)), "num_beams": [1, 2, 3]}, {}, "297 combinations, and the limit is 256"),
        ({"seed": [1, 2]}, {"validation_file": None}, "ranked on validation data"),
    ],
)
def test_a_faulty_sweep_is_refused_before_any_run(refusal, recipe, tmp_path, sweep, changes, message):
    assert message in refusal(recipe(sweep), **changes)
    assert not (tmp_path / "run").exists()
