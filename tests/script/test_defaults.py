"""The settings that the script chooses where the user has not."""

import json
import os
import signal

import pytest
import yaml

from seqport import Seq2SeqTrainer, Seq2SeqTrainingArguments
from seqport.inference.prompts import EARLIER_INSTRUCTION
from seqport.objectives import SETTINGS
from seqport.summarization.settings import SHARE_OF_THE_RATE, training_defaults
from tests.models import decoders
from tests.script.places import SCRIPT

TRAINING_ALONE = dict.fromkeys(("validation_file", "test_file", "learning_rate", "logging_steps"))


def logs_of(folder):
    return [row for row in json.loads((folder / "trainer_state.json").read_bytes())["log_history"] if "loss" in row]


@pytest.fixture
def stopped(run, monkeypatch):
    def run_one_step(**flags):
        log = Seq2SeqTrainer.log
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Seq2SeqTrainer, "log", lambda *given: [log(*given), os.kill(os.getpid(), signal.SIGTERM)])
            run(**flags)

    return run_one_step


@pytest.mark.parametrize(("model_type", "whole"), [("t5", 5e-4), ("mt5", 5e-4), ("bart", 5e-5), ("qwen3", 1e-4)])
def test_the_rate_suits_the_family_and_an_adapter(model_type, whole):
    rates = [training_defaults({"model_type": model_type}, x, "likelihood")["learning_rate"] for x in (False, True)]
    assert rates == [whole, 3e-3]
    assert Seq2SeqTrainingArguments().learning_rate == 5e-5


def test_a_run_takes_that_rate_unless_it_is_given_one(run, tmp_path):
    def first_rate(name, **flags):
        run(**TRAINING_ALONE | flags, output_dir=tmp_path / name, max_steps=1)
        rate = logs_of(tmp_path / name)[0]["learning_rate"]
        assert json.loads((tmp_path / name / "run_settings.json").read_bytes())["learning_rate"] == rate
        return rate

    assert first_rate("adapter", adapter="lora") == 3e-3
    assert first_rate("further", model_name_or_path=tmp_path / "adapter") == 3e-3
    assert first_rate("merged", model_name_or_path=tmp_path / "adapter", adapter="none") == 5e-5
    assert first_rate("given", adapter="lora", learning_rate=5e-5) == 5e-5


@pytest.mark.parametrize(("steps", "given", "logs"), [(3, None, 3), (24, None, 12), (24, 500, 0)])
def test_a_short_run_logs_its_losses(run, steps, given, logs):
    flags = TRAINING_ALONE | {"max_steps": steps, "logging_steps": given, "per_device_train_batch_size": 1}
    assert len(logs_of(run(**flags))) == logs


@pytest.mark.parametrize("overwrite", [None, True])
def test_an_unfinished_run_resumes_at_the_rate_that_it_began_with(run, stopped, overwrite, capsys):
    flags = TRAINING_ALONE | {"lr_scheduler_type": "constant", "overwrite_output_dir": overwrite}
    stopped(**flags | {"learning_rate": 7e-4})
    assert [row["learning_rate"] for row in logs_of(run(**flags))] == [7e-4] * 4
    assert "Resuming with" not in capsys.readouterr().err


def test_a_run_that_starts_over_takes_nothing_from_the_one_before(run, stopped):
    flags = TRAINING_ALONE | {"lr_scheduler_type": "constant"}
    stopped(**flags | {"learning_rate": 7e-4})
    folder = run(**flags, seed=1, overwrite_output_dir=True)
    assert [row["learning_rate"] for row in logs_of(folder)] == [5e-5] * 4


def test_a_second_stage_keeps_the_length_that_it_began_with(run, stopped):
    flags = TRAINING_ALONE | {"objective": "grpo", "num_candidates": 2, "max_steps": None, "max_train_samples": 8}
    stopped(**flags, num_train_epochs=3)
    assert [row["step"] for row in logs_of(run(**flags))] == [1, 2, 3]


@pytest.mark.parametrize("objective", SHARE_OF_THE_RATE)
def test_a_recipe_has_no_defaults_of_its_own(objective):
    recipe = yaml.safe_load((SCRIPT.parent / "recipes" / f"{objective}.yaml").read_bytes())
    assert not recipe.keys() & {*SETTINGS[objective], *training_defaults({}, False, objective)} - {"reward"}


@pytest.mark.parametrize("adapter", [None, "lora"])
def test_a_chat_run_that_began_with_the_earlier_instruction_resumes_with_it(run, stopped, adapter, tmp_path):
    flags = TRAINING_ALONE | {"model_name_or_path": decoders.save_chat_model(tmp_path / "chat"), "adapter": adapter}
    stopped(**flags, max_source_length=200, source_prefix=EARLIER_INSTRUCTION)
    folder = run(**flags, max_source_length=200)
    assert [row["step"] for row in logs_of(folder)] == [1, 2, 3, 4]
    assert json.loads((folder / "run_settings.json").read_bytes())["source_prefix"] == EARLIER_INSTRUCTION
