"""A user's project, and the table of every command and feature that writes files into it."""

import contextlib
import json
import os
import runpy
import shutil
import signal
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
from safetensors.numpy import load_file, save_file

from seqport import AutoModelForSeq2SeqLM, AutoTokenizer, Seq2SeqTrainer, Seq2SeqTrainingArguments, UsageError, cli
from seqport.data import TokenizedDataset, read_examples
from seqport.summarization import launch
from tests import reference
from tests.script.places import ENGLISH, EXAMPLES, SCRIPT, read
from tests.servers import served_summaries

TRAIN, VALIDATION, TEST = "acme_layoffs.jsonl", "acme_held.jsonl", "acme_new.jsonl"
TOKEN = "hf_good"
ASKING = ["--faithfulness_prompt={passage} the {sentence}", "--faithfulness_answers", "is", "on"]
EVALUATING = {"train_file": None, "max_steps": None}
PUSHING = {"push_to_hub": True, "hub_model_id": "acme/tuned", "hub_token": TOKEN}
REWARDED = {"reward": "own_rewards:length", "num_candidates": 2}
CLEANED = {"preprocess": "own_cleaning:shorter"}
CLEANING = """
from dataclasses import replace

def shorter(row):
    return replace(row, text=row.text[4:])
"""
REWARDS = """
from own_weights import WEIGHT

def length(predictions, sources, references):
    return [WEIGHT * len(text) for text in predictions]
"""


class RefusedError(Exception):
    """Exit status 2, with its message."""


class Project:
    def __init__(self, folder, word_model, hub, capsys, monkeypatch):
        self.folder, self.hub, self.capsys, self.monkeypatch = folder, hub, capsys, monkeypatch
        for name in ("base", "judge"):
            shutil.copytree(word_model, folder / name)
        rows = [row | {"id": f"patient-{n:04}"} for n, row in enumerate(read(ENGLISH / "train.jsonl")[:16])]
        bad_row = {"id": "patient-0042", "text": "The pool."}
        for name, some in {TRAIN: [*rows[:10], bad_row], VALIDATION: rows[10:13], TEST: rows[13:]}.items():
            self.write_rows(name, [row | {"rejected": "the", "chosen": row.get("summary")} for row in some])
        self.write("own_cleaning.py", CLEANING)
        self.write("own_rewards.py", REWARDS)
        self.write("own_weights.py", "WEIGHT = 1\n")

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def write_rows(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text("utf-8")
        assert old in text
        self.write(name, text.replace(old, new, 1))

    def retune(self, name):
        """Give the model in this folder other weights."""
        path, chance = self.folder / name / "model.safetensors", np.random.default_rng(0)
        noisy = {key: x + chance.normal(0, 0.1, x.shape).astype(x.dtype) for key, x in load_file(path).items()}
        save_file(noisy, path, {"format": "pt"})

    def sharpen(self):
        """Make the base model's summaries depend on every word that it reads. A random model hardly looks."""
        path = self.folder / "base" / "model.safetensors"
        weights = {key: x * ("bias" not in key) for key, x in load_file(path).items()}
        save_file({key: x * (5 if "encoder_attn." in key else 1) for key, x in weights.items()}, path, {"format": "pt"})

    def run(self, *words, script=SCRIPT, **changes):
        """Returns what it printed."""
        flags = {"model_name_or_path": "base", "train_file": self.folder / TRAIN, "validation_file": VALIDATION}
        flags |= {"test_file": TEST, "output_dir": "out", "backend": "torch", "device": "cpu", "max_steps": 2}
        flags |= {"learning_rate": 3e-3, "logging_steps": 1, "max_source_length": 24, "max_target_length": 5}
        given = [f"--{name}={value}" for name, value in (flags | changes).items() if value is not None]
        own = runpy.run_path(str(script))
        groups = [own["DistillationArguments"]] if "DistillationArguments" in own else []
        with self._as_a_process(), self.monkeypatch.context() as patch:
            if changes.get("push_to_hub"):
                patch.setattr(huggingface_hub.constants, "ENDPOINT", self.hub.address)
                patch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
                patch.setenv("no_proxy", "*")
            launch(own["main"], *groups, argv=[*map(str, words), *given], load_data=own.get("load_data"))
        return "".join(self.capsys.readouterr())

    def stopped(self, *words, **changes):
        """A run that gets SIGTERM after its first step."""
        log = Seq2SeqTrainer.log
        with self.monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            patch.setattr(Seq2SeqTrainer, "log", lambda *given: [log(*given), os.kill(os.getpid(), signal.SIGTERM)])
            self.run(*words, **changes)
        assert list(self.folder.rglob("checkpoint-1")) and not list(self.folder.rglob("checkpoint-2"))

    def command(self, *words, limit=5):
        backend = ["--backend=torch"] * (words[0] in ("summarize", "check", "merge"))
        with self._as_a_process():
            cli.main([*map(str, words), *backend, *[f"--max_length={limit}"] * bool(limit and words[0] == "summarize")])
        return "".join(self.capsys.readouterr())

    def served(self, *words, texts):
        with self._as_a_process():
            return served_summaries(words, texts)

    def recipe(self, **settings):
        return self.write("recipe.json", json.dumps(settings))

    def trainer(self, folder="out", **settings):
        tokenizer = AutoTokenizer.from_pretrained("base")
        rows = TokenizedDataset(read_examples(VALIDATION), tokenizer, max_source_length=16, max_target_length=5)
        args = Seq2SeqTrainingArguments(folder, max_steps=2, disable_tqdm=True, **settings)
        model = AutoModelForSeq2SeqLM.from_pretrained("base", backend="torch")
        return Seq2SeqTrainer(model, args, train_dataset=rows, processing_class=tokenizer)

    def uploaded(self):
        return {name: content for (_, name), content in self.hub.files.items()}

    @staticmethod
    def forget_modules():
        for name in ("own_rewards", "own_weights", "own_cleaning", "run"):
            sys.modules.pop(name, None)

    @contextlib.contextmanager
    def _as_a_process(self):
        self.forget_modules()
        self.capsys.readouterr()
        try:
            yield
        except SystemExit as stop:
            if stop.code != 2:
                raise
            raise RefusedError(self.capsys.readouterr().err.splitlines()[-1]) from None


def files_in(folder):
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


def _program(project, again):
    try:
        trainer = project.trainer(overwrite_output_dir=True)
        trainer.save_metrics("train", trainer.train().metrics)
        trainer.save_model()
        trainer.create_model_card()
    except UsageError as error:
        raise RefusedError(str(error)) from None


def _script(*words, recipe=None, **flags):
    def feature(project, again):
        project.run(*[project.recipe(**recipe)] if recipe else [], *words, **flags, overwrite_output_dir=again)

    return feature


def _command(*words, after=None):
    def feature(project, again):
        if after is not None and not (project.folder / "tuned").exists():
            project.run(output_dir="tuned", **after)
        if again and not any(str(word).startswith("--output=") or "--html" in str(word) for word in words):
            for path in (project.folder / "out").glob("[!.]*"):  # It takes only an empty folder.
                path.unlink()
        project.command(*words)

    return feature


def _conversion(project, again):
    reference.with_even_heads(project.folder / "base")
    _command("export", "tuned", "out", "--format=ctranslate2", after={"adapter": "lora"})(project, again)


_STAGES = [{"name": "data", "extend_vocabulary": {"min_count": 1}, "train_file": "zh.jsonl"}, {"name": "tune"}]


def _stages(project, again):
    project.write_rows("zh.jsonl", [{"text": "北京下雨", "summary": "下雨"}])
    stages = [_STAGES[0], _STAGES[1] | {"train_file": TRAIN}]
    project.run(project.recipe(stages=stages), train_file=None, overwrite_output_dir=again)


def _extension(project, again):
    project.write_rows("zh.jsonl", [{"text": "北京北京", "summary": "北京"}])
    _command("extend-vocabulary", "--model_name_or_path=base", "--train_file=zh.jsonl", "--output_dir=out")(
        project, again
    )


# Each writes into out/, and is called with whether it is repeating itself. The second item is the folders that it uses.
FEATURES = {
    "training": (_script(save_steps=1, save_total_limit=1, report_to="tensorboard"), [""]),
    "pushing": (_script(**PUSHING), [""]),
    "adapter": (_script(adapter="lora", **PUSHING), [""]),
    "cleaning": (_script(**CLEANED, **PUSHING), [""]),
    "dpo": (_script(objective="dpo", **PUSHING), [""]),
    "brio": (_script(objective="brio", **REWARDED, **PUSHING), [""]),
    "judged": (_script(*ASKING, faithfulness_model="judge", **PUSHING), [""]),
    "static shapes": (_script(static_shapes=True, capture="all", **PUSHING), [""]),
    "library model": (_script(model_source="transformers", **PUSHING), [""]),
    "evaluation": (_script(**EVALUATING), [""]),
    "stages": (_stages, ["", "data/", "tune/"]),
    "sweep": (_script(recipe={"sweep": {"seed": [1, 2]}}, test_file=None), ["", "seed-1/", "seed-2/"]),
    "distillation": (_script(script=EXAMPLES.parent / "distillation" / "run.py", **PUSHING), [""]),
    "trainer": (_program, [""]),
    "summarize": (_command("summarize", "base", TEST, "--output=out/predictions.jsonl"), [""]),
    "cited page": (_command("summarize", "base", TEST, "--combine", "--output=out/cited.html"), [""]),
    "taught lengths": (_script(teach_length=True, max_words=3, **PUSHING), [""]),
    "teacher": (_script(label_with="judge", max_words=3, **PUSHING), [""]),
    "check of a run": (_command("check", "tuned", "--faithfulness_model=none", "--output=out/a.csv", after={}), [""]),
    "check": (_command("check", TEST, "--faithfulness_model=none", "--output=out/a.csv", "--html=out/a.html"), [""]),
    "compare": (_command("compare", "tuned", "tuned", "--html=out/comparison.html", after={}), [""]),
    "compare on data": (_command("compare", "tuned", "tuned", "--data", TEST, "--html=out/a.html", after={}), [""]),
    "export": (_command("export", "tuned", "out", after={"objective": "dpo"}), [""]),
    "export of an adapter": (_command("export", "tuned", "out", after={"adapter": "lora"}), [""]),
    "export of a checkpoint": (_command("export", "tuned/checkpoint-2", "out", after={}), [""]),
    "export to CTranslate2": (_conversion, [""]),
    "merge": (_command("merge", "tuned", "out", after={"adapter": "lora"}), [""]),
    "extend-vocabulary": (_extension, [""]),
}
