"""Stopping a run in every way, and getting it back."""

import json
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from seqport import AutoModelForSeq2SeqLM, EarlyStoppingCallback, Seq2SeqTrainer, UsageError
from tests import reference
from tests.rows import random_rows
from tests.training.runs import (
    ROWS,
    Scripted,
    assert_same_bits,
    at_step,
    checkpoint_steps,
    logged,
    signal_at,
    trained,
    trainer_for,
)

FORMAT_1 = Path(__file__).parents[1] / "training" / "format_1"
EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}


def stopped(model, folder, step, rows=ROWS, number=signal.SIGTERM, callbacks=(), **settings):
    with pytest.raises(SystemExit) as stop:
        trained(model, folder, rows, callbacks=[*callbacks, signal_at(step, number)], **settings)
    assert stop.value.code == 128 + number


@pytest.mark.parametrize(
    ("step", "variant", "settings"),
    [
        (3, "t5", {"warmup_steps": 2, "logging_steps": 2}),
        (4, "t5", {"optim": "adafactor", "group_by_length": True}),
        (5, "bart", {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "save_only_model": True}),
        (8, "pegasus", {}),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(tiny_model, tmp_path, step, variant, settings):
    unbroken = trained(tiny_model(variant, dropout=0.1), tmp_path / "unbroken", **settings)
    stopped(tiny_model(variant, dropout=0.1), tmp_path / "run", step, **settings)
    assert checkpoint_steps(tmp_path / "run") == [step]
    reference.load(tmp_path / f"run/checkpoint-{step}")

    resumed = trained(tiny_model(variant, dropout=0.1), tmp_path / "run", **settings)
    assert_same_bits(resumed.model, unbroken.model)
    for name in ("loss", "learning_rate", "epoch", "train_loss"):
        assert logged(resumed, name) == logged(unbroken, name)


def test_a_stream_resumes_at_its_place(tiny_model, tmp_path):
    stream = type("Stream", (), {"__iter__": lambda self: iter(ROWS)})()
    unbroken = trained(tiny_model(), tmp_path / "unbroken", stream, max_steps=9)
    for step in (4, 6):
        stopped(tiny_model(), tmp_path / "run", step, stream, max_steps=9)
    assert_same_bits(trained(tiny_model(), tmp_path / "run", stream, max_steps=9).model, unbroken.model)


def test_ctrl_c_saves_and_a_second_one_stops_at_once(tiny_model, tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    stopped(tiny_model(), tmp_path / "once", 2, number=signal.SIGINT)
    stopped(tiny_model(), tmp_path / "twice", 2, number=signal.SIGINT, callbacks=[signal_at(2, signal.SIGINT)])
    assert (checkpoint_steps(tmp_path / "once"), checkpoint_steps(tmp_path / "twice")) == ([2], [])
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_signal_cuts_an_evaluation_short_and_resuming_repeats_it(tiny_model, tmp_path):
    settings = {"eval_dataset": ROWS, "eval_strategy": "epoch", "per_device_eval_batch_size": 2}
    batches = []
    callbacks = [signal_at(4, event="on_prediction_step"), at_step(4, lambda: batches.append(1), "on_prediction_step")]
    with pytest.raises(SystemExit):
        trained(tiny_model(), tmp_path / "run", callbacks=callbacks, **settings)
    assert len(batches) == 1
    expected = logged(trained(tiny_model(), tmp_path / "unbroken", **settings), "eval_loss")
    assert logged(trained(tiny_model(), tmp_path / "run", **settings), "eval_loss") == expected


def test_the_best_metric_and_callback_state_survive_a_move_of_the_folder(tiny_model, tmp_path):
    scores = Scripted([1, 5, 2, 2, 2, 9, 9, 9])
    settings = scores.settings() | {"load_best_model_at_end": True}
    stopped(tiny_model(), tmp_path / "run", 4, callbacks=[scores, EarlyStoppingCallback(3)], **settings)
    moved = (tmp_path / "run").rename(tmp_path / "moved")

    scores.step = 4  # the signal came before that step's evaluation
    resumed = trained(tiny_model(), moved, callbacks=[scores, EarlyStoppingCallback(3)], **settings)
    assert (resumed.state.global_step, resumed.state.best_global_step) == (5, 2)
    assert_same_bits(
        resumed.model, AutoModelForSeq2SeqLM.from_pretrained(moved / "checkpoint-2", backend=resumed.backend)
    )


def test_save_now_saves_and_abort_ends_early_with_a_mark(tiny_model, tmp_path):
    requests = [at_step(2, (tmp_path / "save_now").touch), at_step(5, (tmp_path / "abort").touch)]
    trainer = trainer_for(tiny_model(), tmp_path, callbacks=requests)
    assert trainer.train().metrics["aborted_at_step"] == 5
    trainer.create_model_card()
    assert "aborted at step 5" in (tmp_path / "README.md").read_text(encoding="utf-8")
    assert checkpoint_steps(tmp_path) == [2]
    assert not (tmp_path / "save_now").exists()
    assert not (tmp_path / "abort").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [*ROWS[:-1], *random_rows(1, seed=9)]}, "the training data"),
        ({"variant": "bart"}, "the model .the names or shapes"),
        ({"initializer_factor": 0.5}, "the model .it starts from other weights"),
        ({"gradient_accumulation_steps": 2}, "effective batch size .4 then, 8 now"),
        ({"optim": "adafactor", "seed": 1}, "optimizer .adamw then, adafactor now.; `seed` .42 then, 1 now"),
    ],
)
def test_another_run_is_refused_by_what_changed(tiny_model, tmp_path, change, message):
    stopped(tiny_model(), tmp_path, 2)
    model_options = {name: change.pop(name) for name in ("variant", "initializer_factor") if name in change}
    with pytest.raises(UsageError, match=message):
        trained(tiny_model(**model_options), tmp_path, **change)
    assert checkpoint_steps(tmp_path) == [2]
    assert logged(trained(tiny_model(**model_options), tmp_path, overwrite_output_dir=True, max_steps=1, **change))
    assert checkpoint_steps(tmp_path) == []


def test_a_finished_run_is_kept_unless_told_otherwise(tiny_model, tmp_path, caplog):
    first = trained(tiny_model(), tmp_path, max_steps=3, **EVERY_STEP)
    with pytest.raises(UsageError, match=r"finished run.*`overwrite_output_dir=True`"):
        trained(tiny_model(), tmp_path)

    longer = trained(tiny_model(), tmp_path, max_steps=5, resume_from_checkpoint="True", **EVERY_STEP)
    assert (logged(longer)[:3], checkpoint_steps(tmp_path)) == (logged(first), [1, 2, 3, 4, 5])
    assert "`max_steps=5`; the checkpoint had 3" in caplog.text
    trained(tiny_model(), tmp_path, max_steps=1, overwrite_output_dir=True, **EVERY_STEP)
    assert checkpoint_steps(tmp_path) == [1]


def test_overwrite_output_dir_does_not_throw_an_unfinished_run_away(tiny_model, tmp_path):
    stopped(tiny_model(), tmp_path, 3, overwrite_output_dir=True)
    never = at_step(1, pytest.fail)
    assert len(logged(trained(tiny_model(), tmp_path, overwrite_output_dir=True, callbacks=[never]))) == 8


def test_a_named_checkpoint_resumes_elsewhere_and_may_be_the_model_too(tiny_model, backend, tmp_path):
    unbroken = trained(tiny_model(), tmp_path / "first", **EVERY_STEP)
    checkpoint = tmp_path / "first/checkpoint-3"
    trainer = trainer_for(AutoModelForSeq2SeqLM.from_pretrained(checkpoint, backend=backend), tmp_path / "second")
    with pytest.raises(UsageError, match="no checkpoint at"):
        trainer.train(tmp_path / "first/checkpoint-99")
    trainer.train(resume_from_checkpoint=checkpoint)
    assert_same_bits(trainer.model, unbroken.model)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip_a_bit(folder / "optimizer.safetensors"),
        lambda folder: (folder / "model.safetensors").unlink(),
        lambda folder: (folder / "checkpoint.json").write_bytes(b'{"format_'),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tiny_model, tmp_path, caplog, damage):
    settings = EVERY_STEP | {"max_steps": 4, "save_total_limit": 2}
    stopped(tiny_model(), tmp_path / "run", 3, **settings)
    damage(tmp_path / "run/checkpoint-3")
    spare = shutil.copytree(tmp_path / "run", tmp_path / "spare")

    resumed = trained(tiny_model(), tmp_path / "run", **settings)
    assert "checkpoint-3 is damaged" in caplog.text
    assert_same_bits(resumed.model, trained(tiny_model(), tmp_path / "unbroken", max_steps=4).model)
    damage(spare / "checkpoint-2")
    with pytest.raises(UsageError, match=r"No checkpoint in .* can resume"):
        trained(tiny_model(), spare, **settings)


def test_the_limit_never_removes_the_only_checkpoint_that_can_resume(tiny_model, tmp_path):
    settings = EVERY_STEP | {"save_total_limit": 1, "save_only_model": True}
    trained(tiny_model(), tmp_path, callbacks=[at_step(2, (tmp_path / "save_now").touch)], **settings)
    assert checkpoint_steps(tmp_path) == [2, 8]


def test_a_checkpoint_of_a_later_format_asks_for_an_upgrade(tiny_model, tmp_path):
    stopped(tiny_model(), tmp_path, 1)
    manifest = tmp_path / "checkpoint-1/checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format_version": 99}), encoding="utf-8")
    with pytest.raises(UsageError, match=r"format 99.*Upgrade"):
        trained(tiny_model(), tmp_path, overwrite_output_dir=True)


def test_a_disk_that_takes_no_more_damages_nothing(tiny_model, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill_up = at_step(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    settings = EVERY_STEP | {"save_total_limit": 1}
    try:
        with pytest.raises(UsageError, match=r"Could not write checkpoint-3.*saved before is intact"):
            trained(tiny_model(), tmp_path / "run", callbacks=[fill_up], **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    left = sorted(path.name for path in (tmp_path / "run").iterdir())
    assert left == [".seqport-run.json", ".unfinished", "checkpoint-2"]
    resumed = trained(tiny_model(), tmp_path / "run", **settings)
    assert_same_bits(resumed.model, trained(tiny_model(), tmp_path / "unbroken").model)


def test_a_second_run_in_the_folder_is_refused(tiny_model, tmp_path):
    stopped(tiny_model(), tmp_path, 2)
    with FileLock(tmp_path / ".lock"), pytest.raises(UsageError, match="Another run is using"):
        trained(tiny_model(), tmp_path, overwrite_output_dir=True, seed=1)
    assert checkpoint_steps(tmp_path) == [2]


def poisoned_in(steps):
    class Poisoned(Seq2SeqTrainer):
        def compute_loss(self, model, inputs, return_outputs=False):
            return super().compute_loss(model, inputs) * (float("nan") if self.state.global_step + 1 in steps else 1.0)

    return Poisoned


def test_one_bad_step_is_skipped(tiny_model, tmp_path, caplog):
    trainer = trainer_for(tiny_model(), tmp_path, kind=poisoned_in([2]))
    assert np.isfinite(trainer.train().training_loss)
    assert "Step 2 was skipped" in caplog.text
    assert all(np.isfinite(array).all() for array in trainer.model.state_dict().values())


def test_a_loss_that_stays_non_finite_stops_the_run_and_is_never_saved(tiny_model, tmp_path):
    with pytest.raises(UsageError, match=r"not finite for 5 steps.*`learning_rate`"):
        trained(tiny_model(), tmp_path / "loss", kind=poisoned_in(range(3, 99)), **EVERY_STEP)
    assert checkpoint_steps(tmp_path / "loss") == [1, 2]
    with pytest.raises(UsageError, match="weights are no longer finite"):
        trained(tiny_model(), tmp_path / "weights", learning_rate=1e38, **EVERY_STEP)
    assert checkpoint_steps(tmp_path / "weights") == []


def test_the_committed_checkpoint_of_format_1_resumes(backend, tmp_path):
    """Never regenerate these files: they stand for what users have stored."""
    run = json.loads((FORMAT_1 / "run.json").read_bytes())
    shutil.copytree(FORMAT_1 / "checkpoint-3", tmp_path / "checkpoint-3")
    model = AutoModelForSeq2SeqLM.from_pretrained(FORMAT_1 / "checkpoint-3", backend=backend)
    trainer = trained(model, tmp_path, run["rows"], callbacks=[at_step(3, pytest.fail)], **run["settings"])
    np.testing.assert_allclose(logged(trainer), run["unbroken_losses"], atol=1e-4)


def test_starting_over_never_removes_the_checkpoint_that_is_the_model(tiny_model, backend, tmp_path):
    trained(tiny_model(), tmp_path, max_steps=2, **EVERY_STEP)
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "checkpoint-1", backend=backend)
    with pytest.raises(UsageError, match="the model itself"):
        trained(model, tmp_path, overwrite_output_dir=True)
    assert checkpoint_steps(tmp_path) == [1, 2]


def test_a_finished_run_with_no_checkpoint_is_not_restarted_by_asking_to_resume(tiny_model, tmp_path):
    trained(tiny_model(), tmp_path, max_steps=1)
    with pytest.raises(UsageError, match="finished run but no checkpoint"):
        trained(tiny_model(), tmp_path, resume_from_checkpoint="true")


def test_going_back_sets_later_checkpoints_aside_and_the_same_command_then_goes_on(tiny_model, tmp_path):
    trained(tiny_model(), tmp_path, max_steps=6, save_strategy="steps", save_steps=2)
    again = {"max_steps": 6, "learning_rate": 1e-4, "resume_from_checkpoint": str(tmp_path / "checkpoint-2")}
    stopped(tiny_model(), tmp_path, 3, **again)
    assert checkpoint_steps(tmp_path) == [2, 3]
    reference.load(tmp_path / "checkpoint-6-abandoned")
    assert trained(tiny_model(), tmp_path, callbacks=[at_step(3, pytest.fail)], **again).state.global_step == 6


def test_the_best_of_another_metric_is_forgotten(tiny_model, tmp_path):
    scores = Scripted([-9] * 8)
    settings = scores.settings() | {"load_best_model_at_end": True}
    stopped(tiny_model(), tmp_path, 3, callbacks=[scores], **settings)
    scores.step = 3
    resumed = trained(tiny_model(), tmp_path, callbacks=[scores], **settings | {"metric_for_best_model": "loss"})
    assert resumed.state.best_metric == min(logged(resumed, "eval_loss")[2:])


def test_a_signal_during_the_last_save_still_stops_the_run_and_the_trainer_stays_usable(tiny_model, tmp_path):
    trainer = trainer_for(tiny_model(), tmp_path, callbacks=[signal_at(8, event="on_save")], save_strategy="steps")
    with pytest.raises(SystemExit, match="143"):
        trainer.train()
    assert np.isfinite(trainer.evaluate(ROWS)["eval_loss"])


def test_model_init_gives_each_run_a_new_model(tiny_model, tmp_path):
    args = trainer_for(tiny_model(), tmp_path, max_steps=2, overwrite_output_dir=True).args
    trainer = Seq2SeqTrainer(args=args, model_init=tiny_model, train_dataset=ROWS)
    assert trainer.train().training_loss == trainer.train().training_loss
