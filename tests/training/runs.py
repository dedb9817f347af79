"""Small training runs, and ways to disturb them."""

import signal
from types import SimpleNamespace

import numpy as np

from seqport import Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainerCallback
from tests.rows import random_rows

ROWS = random_rows(14)  # four updates an epoch at a batch of four, the last of them short
DEFAULTS = {"per_device_train_batch_size": 4, "learning_rate": 3e-3, "logging_steps": 1, "num_train_epochs": 2}
DEFAULTS |= {"save_strategy": "no", "predict_with_generate": False, "log_level": "error"}
TRAINER_OPTIONS = (
    "eval_dataset",
    "callbacks",
    "compute_metrics",
    "processing_class",
    "data_collator",
    "compute_loss_func",
)


def trainer_for(model, folder, rows=ROWS, kind=Seq2SeqTrainer, **settings):
    options = {name: settings.pop(name) for name in TRAINER_OPTIONS if name in settings}
    return kind(model, Seq2SeqTrainingArguments(folder, **DEFAULTS | settings), train_dataset=rows, **options)


def trained(model, folder, rows=ROWS, **settings):
    trainer = trainer_for(model, folder, rows, **settings)
    trainer.train()
    return trainer


def logged(trainer, name="loss"):
    return [row[name] for row in trainer.state.log_history if name in row]


def checkpoint_steps(folder):
    return sorted(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*[0-9]"))


def assert_same_bits(first, second):
    expected = second.state_dict()
    for name, array in first.state_dict().items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name)


def at_step(step, action, event="on_step_end"):
    def handler(args, state, control, **kwargs):
        if state.global_step == step:
            action()

    return SimpleNamespace(**{event: handler})


def signal_at(step, number=signal.SIGTERM, event="on_step_end"):
    return at_step(step, lambda: signal.raise_signal(number), event)


class Scripted(TrainerCallback):
    """As `compute_metrics`, gives each step the score that the test wrote down for it."""

    def __init__(self, scores):
        self.scores = scores

    def on_step_end(self, args, state, control, **kwargs):
        self.step = state.global_step

    def __call__(self, prediction):
        return {"score": self.scores[self.step - 1]}

    def settings(self):
        evaluation = {"eval_dataset": ROWS[:1], "eval_strategy": "steps", "eval_steps": 1, "generation_max_length": 2}
        return evaluation | {"predict_with_generate": True, "compute_metrics": self, "metric_for_best_model": "score"}
