"""What the tests of native models share, in every environment."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from seqport import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainerCallback
from tests.rows import random_rows

ROOT = Path(__file__).resolve().parents[2]
RUN = ROOT / "examples" / "summarization" / "run.py"
STEPS = 12
SEARCHES = {"greedy": {"max_length": 10}, "beams": {"max_length": 10, "num_beams": 3, "no_repeat_ngram_size": 2}}


class Crash(TrainerCallback):
    """Ends a run one step after its first checkpoint."""

    def on_step_end(self, args, state, control, **details):
        if state.global_step == args.save_steps + 1:
            raise InterruptedError


def trainer_for(model, folder, callbacks=(), collator=None, **settings):
    defaults = {"max_steps": STEPS, "per_device_train_batch_size": 4, "learning_rate": 3e-3, "weight_decay": 0.01}
    defaults |= {"logging_steps": 1, "save_strategy": "no", "report_to": "none", "use_cpu": True, "disable_tqdm": True}
    defaults["generation_max_length"] = 10
    args = Seq2SeqTrainingArguments(output_dir=str(folder), **defaults | settings)
    collator = collator or DataCollatorForSeq2Seq(model=model)
    return Seq2SeqTrainer(model, args, collator, random_rows(16), random_rows(4, seed=1), callbacks=callbacks)


def loss_curve(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def assert_resumes(new_model, folder, **options):
    """A run that crashes and is started again goes on from its checkpoint, along the curve of an unbroken one."""
    options |= {"max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    unbroken = loss_curve(trainer_for(new_model(), folder / "unbroken", **options))
    with pytest.raises(InterruptedError):
        trainer_for(new_model(), folder / "broken", [Crash], **options).train()
    steps = []
    counter = type("Counter", (), {"on_step_end": lambda self, args, state, *_, **__: steps.append(state.global_step)})
    resumed = loss_curve(trainer_for(new_model(), folder / "broken", [counter], **options))
    assert steps == [4, 5, 6]
    assert resumed == pytest.approx(unbroken, abs=1e-6)


def chinese_rows():
    with (ROOT / "src/seqport/data/samples/chinese/train.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))[:4]


def memorising_flags(model, folder, steps=60):
    """Flags that train on four Chinese rows and then summarize the same four."""
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row["text"], row["label"]) for row in chinese_rows())])
    flags = dict.fromkeys(("train_file", "validation_file", "test_file"), str(folder / "rows.csv"))
    flags |= {"model_name_or_path": str(model), "output_dir": str(folder / "out"), "device": "cpu", "max_steps": steps}
    return flags | {"learning_rate": 1e-2, "max_source_length": 24, "max_target_length": 24, "report_to": "none"}


def words(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def run_script(*arguments):
    result = subprocess.run([sys.executable, RUN, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-4000:]
    return result


def assert_memorised(output):
    summaries = (output / "generated_predictions.txt").read_text(encoding="utf-8").splitlines()
    assert summaries == [row["label"] for row in chinese_rows()]
    assert read_json(output / "eval_results.json")["eval_rougeL"] == pytest.approx(100)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))
