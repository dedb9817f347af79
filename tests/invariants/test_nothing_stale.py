"""Whatever is kept to be used again is made again, or refused, when anything that it was made from has changed."""

import functools
import shutil
from typing import NamedTuple

import pytest

from seqport import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Faithfulness,
    Seq2SeqTrainer,
    Summarizer,
    UsageError,
    add_adapter,
)
from seqport.api.loading import SavedModel
from tests import reference
from tests.interrupting import after_batches, kill
from tests.invariants.project import (
    ASKING,
    CLEANED,
    EVALUATING,
    REWARDED,
    TEST,
    TRAIN,
    VALIDATION,
    RefusedError,
    files_in,
)
from tests.models import decoders
from tests.script.places import EXAMPLES, SCRIPT, read

TRAINING = {"validation_file": None, "test_file": None}
JUDGED = {"reward": "faithfulness", "num_candidates": 2, "faithfulness_model": "judge", **TRAINING}
BRIO, GRPO = ({"objective": name, **REWARDED, **TRAINING} for name in ("brio", "grpo"))
SPLIT = {"validation_file": None, "test_file": None, "validation_split": 3}
SUMMARIZE = ["summarize", "base", TEST, "--output=out/a.jsonl", "--batch_size=1"]
PREDICTING = EVALUATING | {"validation_file": None, "per_device_eval_batch_size": 1}


def killed(action):
    def first(project):
        after_batches(project.monkeypatch, 1, kill)
        with pytest.raises(SystemExit, match="130"):
            action(project)

    return first


def running(*words, recipe=None, **flags):
    def action(project, **more):
        return project.run(*[project.recipe(**recipe)] if recipe else [], *words, **flags | more)

    return action


def stopping(*words, **flags):
    return lambda project: project.stopped(*words, **flags)


def editing(name, old, new):
    return lambda project: project.edit(name, old, new)


def retuning(name):
    return lambda project: project.retune(name)


def nothing(project):
    pass


class Case(NamedTuple):
    """`then` must be refused with these words. Without any, it must write what it does where nothing was kept."""

    first: object
    change: object
    then: object
    refusal: str = ""


def sweep(*seeds, **flags):
    return running(recipe={"sweep": {"seed": seeds}}, test_file=None, **flags)


def edit_the_end_of_a_source(project):
    rows = read(project.folder / TRAIN)
    project.write_rows(TRAIN, [rows[0] | {"text": rows[0]["text"] + " The bus is late."}, *rows[1:]])


OTHER_REWARD, OTHER_HELPER = editing("own_rewards.py", "WEIGHT * ", "-100 - "), editing("own_weights.py", "1", "-1")
OTHER_TRAINING, OTHER_VALIDATION = editing(TRAIN, " the ", " a "), editing(VALIDATION, " the ", " a ")
OTHER_CLEANING = editing("own_cleaning.py", "[4:]", "[12:]")
AGAIN = {"overwrite_output_dir": True}
WINDOWS = {"long_documents": "windows", "max_source_length": 60}
STAGES = {"stages": [{"name": "a"}, {"name": "b"}]}
DISTILLING = {"script": EXAMPLES.parent / "distillation" / "run.py", **TRAINING}
OTHER_PROMPT = ["--faithfulness_prompt={passage} a {sentence}", *ASKING[1:]]

KEPT = {
    "candidates, the reward": Case(running(**BRIO), OTHER_REWARD, running(**BRIO, **AGAIN)),
    "candidates, the judge": Case(
        running(*ASKING, objective="brio", **JUDGED),
        retuning("judge"),
        running(*ASKING, objective="brio", **JUDGED, **AGAIN),
    ),
    "candidates, the window": Case(
        running(**BRIO, **WINDOWS, window_length=16), nothing, running(**BRIO, **WINDOWS, window_length=32, **AGAIN)
    ),
    "unfinished candidates, the reward": Case(stopping(**BRIO), OTHER_HELPER, running(**BRIO, **AGAIN)),
    "brio, the reward": Case(stopping(**BRIO), OTHER_REWARD, running(**BRIO), "the reward's code"),
    "grpo, the reward": Case(stopping(**GRPO), OTHER_REWARD, running(**GRPO), "the reward's code"),
    "grpo, a module of the reward": Case(stopping(**GRPO), OTHER_HELPER, running(**GRPO), "the reward's code"),
    "grpo, a comment": Case(stopping(**GRPO), editing("own_weights.py", "1", "1  # One."), running(**GRPO)),
    "grpo, the temperature": Case(stopping(**GRPO), nothing, running(**GRPO, temperature=0.5), "generation settings"),
    "grpo, the length": Case(stopping(**GRPO), nothing, running(**GRPO, max_new_tokens=9), "generation settings"),
    "grpo, text that was cut": Case(stopping(**GRPO), edit_the_end_of_a_source, running(**GRPO), "the reward reads"),
    "grpo, the judge": Case(
        stopping(*ASKING, objective="grpo", **JUDGED),
        retuning("judge"),
        running(*ASKING, objective="grpo", **JUDGED),
        "the judge",
    ),
    "grpo, the judge's prompt": Case(
        stopping(*ASKING, objective="grpo", **JUDGED),
        nothing,
        running(*OTHER_PROMPT, objective="grpo", **JUDGED),
        "the judge",
    ),
    "grpo, the judge's name": Case(
        stopping(*ASKING, objective="grpo", **JUDGED),
        lambda project: shutil.copytree("judge", "renamed"),
        running(*ASKING, objective="grpo", **JUDGED | {"faithfulness_model": "renamed"}),
    ),
    "distillation, the temperature": Case(
        stopping(**DISTILLING), nothing, running(**DISTILLING, distillation_temperature=5), "teacher's weight"
    ),
    "checkpoint, the data": Case(stopping(**TRAINING), OTHER_TRAINING, running(**TRAINING), "the training data"),
    "sweep, the training file": Case(sweep(1), OTHER_TRAINING, sweep(1, 2), "other contents of its train_file"),
    "sweep, the validation file": Case(
        sweep(1, predict_with_generate=False),
        OTHER_VALIDATION,
        sweep(1, 2, predict_with_generate=False),
        "other contents of its validation_file",
    ),
    "checkpoint, the cleaning": Case(
        stopping(**TRAINING, **CLEANED), OTHER_CLEANING, running(**TRAINING, **CLEANED), "the training data"
    ),
    "sweep, the cleaning": Case(
        sweep(1, **CLEANED), OTHER_CLEANING, sweep(1, 2, **CLEANED), "other contents of its preprocess"
    ),
    "sweep, the model": Case(sweep(1), retuning("base"), sweep(1, 2), "other contents of its model_name_or_path"),
    "sweep, the reward": Case(
        sweep(1, objective="grpo", **REWARDED), OTHER_HELPER, sweep(1, 2, objective="grpo", **REWARDED), "its reward"
    ),
    "sweep, a setting": Case(sweep(1), nothing, sweep(1, 2, max_steps=3), "another max_steps"),
    "sweep, the script": Case(
        sweep(1),
        lambda project: project.write("run.py", SCRIPT.read_text("utf-8").replace("row.text\n", "row.text[9:]\n")),
        sweep(1, 2, script="run.py"),
        "another script",
    ),
    "sweep, overwritten": Case(sweep(1), OTHER_TRAINING, sweep(1, 2, **AGAIN)),
    "sweep, the file's name": Case(
        sweep(1), lambda project: shutil.copy(TRAIN, "b.jsonl"), sweep(1, 2, train_file="b.jsonl")
    ),
    "stage, the training file": Case(
        running(recipe={"stages": STAGES["stages"][:1]}), OTHER_TRAINING, running(recipe=STAGES), "its train_file"
    ),
    "scores, the model": Case(
        running(**EVALUATING, test_file=None), retuning("base"), running(**PREDICTING), "made by another model"
    ),
    "scores, the search": Case(
        running(**EVALUATING, test_file=None), nothing, running(**PREDICTING, num_beams=3), "with other settings"
    ),
    "scores, overwritten": Case(
        running(**EVALUATING, test_file=None), retuning("base"), running(**PREDICTING, **AGAIN)
    ),
    "scores, of a training run": Case(running(), nothing, running(**PREDICTING, **AGAIN)),
    "scores, without summaries": Case(
        running(**PREDICTING), retuning("base"), running(**PREDICTING, predict_with_generate=False)
    ),
    "a run's journal, the model": Case(killed(running(**PREDICTING)), retuning("base"), running(**PREDICTING)),
    "a command's journal, the judge": Case(
        killed(lambda project: project.command(*SUMMARIZE, *ASKING, "--faithfulness_model=judge")),
        retuning("judge"),
        lambda project: project.command(*SUMMARIZE, *ASKING, "--faithfulness_model=judge"),
        "is unfinished, and was begun with other",
    ),
    "token ids, the data": Case(running(cache_dir="ids"), OTHER_TRAINING, running(cache_dir="ids", **AGAIN)),
    "held-out rows, the data": Case(
        running(**SPLIT, output_dir="tuned"),
        lambda project: project.write_rows(TRAIN, read(project.folder / TRAIN)[1:]),
        running(**SPLIT, model_name_or_path="tuned"),
        "another version of this data",
    ),
    "held-out rows, their number": Case(
        running(**SPLIT, output_dir="tuned"),
        nothing,
        running(**SPLIT | {"validation_split": 4}, model_name_or_path="tuned"),
        "trained on all but 3",
    ),
    "held-out rows, trained on since": Case(
        running(**SPLIT, output_dir="first"),
        running(**TRAINING, model_name_or_path="first", output_dir="tuned"),
        running(**SPLIT, model_name_or_path="tuned"),
        "trained on all of this data",
    ),
    **{
        f"an adapter's base, {name}": Case(
            running(adapter="lora", output_dir="tuned", **TRAINING), retuning("base"), use, "are not those that the"
        )
        for name, use in {
            "summarizing": lambda project: project.command("summarize", "tuned", TEST),
            "merging": lambda project: project.command("merge", "tuned", "out"),
            "training": running(model_name_or_path="tuned"),
        }.items()
    },
}


def results_in(folder):
    """All but what holds the time of day, and what only a resumed run has."""
    found = {name: x for name, x in files_in(folder).items() if "checkpoint-" not in name}
    exact = ("safetensors", ".jsonl", ".txt", "train_curve.json")
    scores = {name: read(folder / name).keys() for name in found if name.endswith("results.json")}
    return {name: content if name.endswith(exact) else scores.get(name) for name, content in found.items()}


@pytest.mark.parametrize("name", KEPT)
def test_what_is_kept_is_made_again_or_refused_when_its_inputs_change(project, name):
    first, change, then, refusal = KEPT[name]
    first(project)
    change(project)
    if refusal:
        with pytest.raises(RefusedError, match=refusal):
            then(project)
        return
    then(project)
    after_the_first = (project.folder / "out").rename("after the first")
    shutil.rmtree("ids", ignore_errors=True)
    then(project)
    assert results_in(after_the_first) == results_in(project.folder / "out")


def test_candidates_are_made_again_on_overwriting_though_no_change_can_be_seen(project):
    project.write("own_weights.py", "from pathlib import Path\nWEIGHT = int(Path('weight.txt').read_text())\n")
    rewards = []
    for weight in (1, -1):
        project.write("weight.txt", str(weight))
        project.run(**BRIO, **AGAIN)
        rewards.append(read(project.folder / "out/train_curve.json")["reward"][0][1])
    assert rewards[0] == -rewards[1] != 0


def test_an_export_is_known_by_its_weights_and_not_by_its_folder(project):
    def job_of_a_new_export():
        shutil.rmtree("small", ignore_errors=True)
        project.command("export", "base", "small", "--format=ctranslate2")
        return Summarizer("small").writer().digest(), SavedModel("small").digest()

    reference.with_even_heads(project.folder / "base")
    first = job_of_a_new_export()
    assert job_of_a_new_export() == first
    project.retune("base")
    assert set(job_of_a_new_export()).isdisjoint(first)


def test_a_reward_that_has_failed_may_be_mended(project):
    project.edit("own_rewards.py", "    return", "    length.calls += 1\n    assert length.calls < 2\n    return")
    project.write("own_rewards.py", (project.folder / "own_rewards.py").read_text() + "\nlength.calls = 0\n")
    with pytest.raises(RefusedError, match="Mend it, and run the same command again"):
        project.run(**GRPO, save_steps=1)
    project.edit("own_rewards.py", "    assert length.calls < 2\n", "")
    assert "at step 1 of 2" in project.run(**GRPO, save_steps=1)


def test_one_model_gathers_its_splits_in_one_folder(project):
    project.run(**EVALUATING, test_file=None)
    project.run(**PREDICTING, model_name_or_path=shutil.copytree("base", "renamed"))
    assert {"eval_rouge1", "predict_rouge1"} <= read(project.folder / "out/all_results.json").keys()


@pytest.mark.parametrize("adapter", [None, "lora"])
def test_a_model_holds_the_same_rows_out_whatever_the_seed_and_wherever_it_went(project, adapter):
    def held_out(model, **flags):
        project.run(model_name_or_path=model, **SPLIT | flags, **AGAIN)
        return [row["id"] for row in read(project.folder / flags.get("output_dir", "out") / "eval_predictions.jsonl")]

    expected = held_out("base", seed=7, adapter=adapter, output_dir="tuned")
    assert held_out("base", do_eval=True) != expected
    project.command("merge" if adapter else "export", "tuned", "gift")
    assert held_out("tuned", seed=8, output_dir="second") == expected
    for model in ("tuned", "tuned/checkpoint-2", "gift", "second"):
        assert held_out(model, do_eval=True) == expected
    assert set(held_out("tuned", do_eval=True, validation_split=2)) < set(expected)
    assert len(held_out("tuned", do_eval=True, train_file=VALIDATION, validation_split=1)) == 1


def test_unfinished_predictions_are_never_scored(project):
    project.run(**PREDICTING, output_dir="whole")
    killed(running(**PREDICTING))(project)
    killed(lambda project: project.command(*SUMMARIZE))(project)
    shutil.copytree("out", "copy")
    for words in (
        ["rouge", "out/predictions.jsonl"],
        ["rouge", "copy/generated_predictions.txt", TEST],
        ["rouge", "out/a.jsonl"],
        ["check", "out/a.jsonl"],
        ["compare", "out", "copy"],
        ["compare", "whole", "out"],
    ):
        with pytest.raises(RefusedError, match="is unfinished: it lacks"):
            project.command(*words)

    project.run(**EVALUATING, test_file=None)
    assert "Test set" not in (project.folder / "out/report.html").read_text("utf-8")
    project.run(**PREDICTING)
    project.command(*SUMMARIZE)
    for name in ("predictions.jsonl", "a.jsonl"):
        assert "Rows: 3." in project.command("rouge", f"out/{name}")


def test_a_judge_is_known_by_its_weights_and_not_by_its_name(project):
    for name in ("a/judge", "b/judge", "c/other"):
        shutil.copytree("judge", name)
        if name.startswith("b"):
            project.retune(name)
        project.run(*ASKING, **PREDICTING, faithfulness_model=name, output_dir=f"out-{name[0]}")
    judges = [
        Faithfulness(f"{name}/judge", backend="torch", answers=["is", "on"], prompt="{passage} {sentence}")
        for name in "ab"
    ]
    assert judges[0].signature() != judges[1].signature()
    shown = [project.command("compare", "out-a", other, "--html") for other in ("out-b", "out-c")]
    assert ["not judged as A was" in text for text in shown] == [True, False]


@pytest.mark.parametrize("grown", [0, 3])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_rounding_does_not_make_an_adapters_base_another(project, dtype, grown):
    model = AutoModelForCausalLM.from_pretrained(decoders.save_chat_model(project.folder / "chat"), backend="torch")
    model.resize_token_embeddings(model.config.vocab_size + grown)
    add_adapter(model).save_pretrained("tuned")
    AutoTokenizer.from_pretrained("chat").save_pretrained("tuned")
    assert Summarizer("tuned", backend="torch", dtype=dtype).model.adapters
    project.retune("chat")
    with pytest.raises(UsageError, match="are not those"):
        Summarizer("tuned", backend="torch", dtype=dtype)


def test_a_model_that_was_tuned_on_a_whole_file_has_no_rows_of_it_to_hold_out(project):
    project.run(**TRAINING)
    with pytest.raises(RefusedError, match="trained on all of this data"):
        project.run(**SPLIT, model_name_or_path="out", do_eval=True, output_dir="again")


def test_scores_beside_a_model_do_not_outlive_its_weights(project):
    project.run()
    project.retune("out")
    in_place = EVALUATING | {"model_name_or_path": "out", "validation_file": None}
    with pytest.raises(RefusedError, match=r"eval_.* was made by another model"):
        project.run(**in_place)
    project.run(**in_place, overwrite_output_dir=True)
    project.run(**in_place | {"validation_file": VALIDATION, "test_file": None})
    assert {"eval_loss", "predict_loss"} <= read(project.folder / "out/all_results.json").keys()


def test_a_sweep_whose_data_was_edited_meanwhile_ranks_nothing(project, monkeypatch):
    save = Seq2SeqTrainer.save_model
    edit = functools.cache(lambda: project.edit(VALIDATION, " the ", " a "))
    monkeypatch.setattr(Seq2SeqTrainer, "save_model", lambda trainer: [save(trainer), edit()])
    sweep = project.recipe(sweep={"seed": [1, 2]})
    with pytest.raises(RefusedError, match="--validation_file has changed"):
        project.run(sweep, test_file=None)
    assert "comparison.html" not in files_in("out")
    project.run(sweep, test_file=None, overwrite_output_dir=True)
    assert "comparison.html" in files_in("out")
