"""File names, row ids and keys stay out of what is handed over, and what is cached is as private as its source."""

import os
import shutil

import pytest

from seqport import Summarizer, UsageError
from seqport.data import token_cache
from tests.invariants.project import FEATURES, PUSHING, TEST, TOKEN, TRAIN, RefusedError, files_in
from tests.script.places import read

HANDED_OVER = ("export", "export of an adapter", "export of a checkpoint", "merge", "extend-vocabulary")
HANDED_OVER += ("export to CTranslate2",)
SECRET = "s3cr3tT0ken"


@pytest.mark.parametrize("name", FEATURES)
def test_what_is_handed_over_names_nothing_and_what_is_cached_is_private(project, tmp_path, monkeypatch, name):
    monkeypatch.setattr(token_cache, "WORTH_KEEPING", 0)
    umask = os.umask(0o022)
    try:
        FEATURES[name][0](project, again=False)
    finally:
        os.umask(umask)
    handed_over = files_in("out") if name in HANDED_OVER else project.uploaded()
    if not handed_over:  # Then whatever model it wrote is exported.
        for number, weights in enumerate(project.folder.glob("out/**/model.safetensors")):
            project.command("export", weights.parent, f"gifts/{number}")
        handed_over = files_in("gifts")
    assert handed_over or name.startswith(("evaluation", "summarize", "cited page", "check", "compare"))

    text = read(project.folder / TRAIN)[0]["text"]
    private = ["Acme", "acme_", "patient-", tmp_path.name, TOKEN, text[:40], "out/checkpoint"]
    assert [(file, x) for file, content in handed_over.items() for x in private if x.encode() in content] == []
    assert [file for file, content in files_in("out").items() if TOKEN.encode() in content] == []
    for cache in (tmp_path / "cache").glob("*"):
        kept = [cache, *(cache.rglob("*") if cache.name == "seqport-tokens" else ())]
        assert [path for path in kept if path.stat().st_mode & 0o077] == []


def test_the_first_run_says_where_the_token_ids_are_and_closes_an_older_cache(project):
    (cache := project.folder / "ids/seqport-tokens").mkdir(0o755, parents=True)
    assert "are kept in ids/seqport-tokens/" in project.run(cache_dir="ids")
    assert cache.stat().st_mode & 0o777 == 0o700


def test_the_copy_of_a_local_data_set_is_private(project, tmp_path):
    shutil.copy(TEST, project.write("rows/test.jsonl", ""))
    project.run(dataset_name="rows", do_predict=True, train_file=None, validation_file=None, test_file=None)
    [copy] = tmp_path.rglob("*.arrow")
    assert (tmp_path / "cache/seqport-datasets") in copy.parents
    assert (tmp_path / "cache/seqport-datasets").stat().st_mode & 0o777 == 0o700


def test_the_best_checkpoints_path_is_not_pushed(project):
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1}
    project.run(output_dir=project.folder / "out", **best, **PUSHING)
    assert "Acme" in read(project.folder / "out/trainer_state.json")["best_model_checkpoint"]
    assert b"log_history" in project.uploaded()["trainer_state.json"]
    assert [name for name, content in project.uploaded().items() if b"Acme" in content] == []


def test_an_exported_adapter_finds_its_base_here_and_asks_for_it_elsewhere(project, tmp_path):
    project.run(adapter="lora")
    assert "seqport merge" in project.command("export", "out", "gift")
    texts = [row["text"] for row in read(project.folder / TEST)]
    expected = [row["prediction"] for row in read(project.folder / "out/predictions.jsonl")]
    assert Summarizer("gift", backend="torch")(texts) == expected

    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(UsageError, match="Set base_model_name_or_path"):
        Summarizer("gift", backend="torch")
    project.edit("gift/adapter_config.json", '"base_model_name_or_path": null', '"base_model_name_or_path": "base"')
    assert Summarizer("gift", backend="torch")(texts) == expected


@pytest.mark.parametrize(
    "line",
    [
        "token: {}: x",
        'token: "{}',
        "hub_token: [{}",
        "token: *{}",
        "token: !{} x",
        "token:{}: 1",
        "token {}: 1",
        "token: [x, {}]",
        "token: {}\n  seed: 1",
        "seed: 1\n\ttoken: {}",
        "hub_token:\n  - x\n  - {}",
        "seed: 1 token: {}",
        "stages:\n  - name: a\n    hub_token: {}: x",
    ],
)
def test_a_mistake_in_a_recipe_never_shows_its_token(project, request, line):
    secret = f"{SECRET}{abs(hash(request.node.name))}"  # A token that was met once stays hidden.
    with pytest.raises(RefusedError) as refusal:
        project.run(project.write("recipe.yaml", line.format(secret) + "\n"))
    assert SECRET not in str(refusal.value)


def test_a_mistake_on_the_command_line_never_shows_its_token(project):
    attempts = [
        lambda: project.command("summarize", "base", TEST, f"--token={SECRET}1"),
        lambda: project.command("rouge", TEST, "--hub_token", f"{SECRET}2"),
        lambda: project.run("--token=", f"{SECRET}3"),
        lambda: project.run(**PUSHING | {"hub_token": f"{SECRET}4\n"}),
        lambda: project.run("--seed", f"hf_{SECRET}{'x' * 20}"),
    ]
    for attempt in attempts:
        with pytest.raises(RefusedError) as refusal:
            attempt()
        assert SECRET not in str(refusal.value)
