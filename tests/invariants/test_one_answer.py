"""A saved model writes the summaries of its run, whatever it was tuned with and however it is opened."""

import json

import pytest

from seqport import AutoTokenizer, Summarizer, pipeline
from seqport.api.loading import AutoModel
from seqport.data import read_examples
from seqport.inference.prompts import INSTRUCTION
from tests import reference
from tests.invariants.project import EVALUATING, PUSHING, TEST
from tests.models import decoders
from tests.script.places import read

UNSET = dict.fromkeys(("max_source_length", "max_target_length", "validation_file", "learning_rate", "logging_steps"))
CHAT = {"model_name_or_path": "chat", "max_source_length": 90}
FEATURES = {
    "prefix and lengths": {"source_prefix": "the pool ", "max_source_length": 9, "max_target_length": 7},
    "template": {"source_template": "the bus {text} is late"},
    "limit": {"generation_max_length": 12, "min_length": 11},
    "new tokens": {"max_new_tokens": 11, "min_new_tokens": 9},
    "beams": {"num_beams": 3, "no_repeat_ngram_size": 1, "length_penalty": 2},
    "a card's path": {"capture": "all", "static_shapes": True, "num_beams": 2},
    "samples": {"do_sample": True, "seed": 7},
    "whole sentences": {"whole_sentences": True, "do_sample": True, "max_target_length": 30},
    "a length": {"max_words": 4, "sentences": 1, "do_sample": True, "teach_length": True},
    "windows": {"long_documents": "windows", "window_length": 12, "max_source_length": 60},
    "parts": {"long_documents": "parts", "max_source_length": 20},
    "cleaning": {"preprocess": "own_cleaning:backwards"},
    "adapter": {"adapter": "lora", "max_source_length": 9, "do_sample": True, "seed": 7},
    "adapter and another config": {"adapter": "lora", "config_name": "other.json"},
    "objective": {"objective": "dpo", "max_source_length": 9},
    "library model": {"model_source": "transformers", "max_source_length": 9, "num_beams": 2},
    "chat": CHAT | {"system_prompt": "Be brief.", "adapter": "lora"},
    "chat with a template": CHAT | {"source_template": "Read: {text}", "source_prefix": INSTRUCTION},
}
# It refuses these settings, or this chat model's head_dim, and its beams stop by a rule of their own.
BEYOND_CTRANSLATE2 = [
    name
    for name, flags in FEATURES.items()
    if flags.keys() & {"do_sample", "window_length", "num_beams"} or flags.get("model_name_or_path") == "chat"
]
CLEANING = """
from dataclasses import replace

def backwards(row):
    return replace(row, text=" ".join(reversed(row.text.split())))
"""


def by_the_script(project, folder, cleaning):
    project.run(**EVALUATING | UNSET | cleaning, model_name_or_path=folder, output_dir="again", overwrite_output_dir=1)
    return [row["prediction"] for row in read(project.folder / "again/predictions.jsonl")]


def by_the_command(project, folder, cleaning):
    project.command(
        "summarize", folder, TEST, "--output=a.jsonl", *(f"--{x}={y}" for x, y in cleaning.items()), limit=None
    )
    return [row["prediction"] for row in read(project.folder / "a.jsonl")]


def by_a_summarizer(project, folder, cleaning):
    return Summarizer(folder, backend="torch", **cleaning)(texts())


def by_a_summarizer_of_the_loaded_model(project, folder, cleaning):
    model = AutoModel.from_pretrained(folder, backend="torch")
    return Summarizer(model, tokenizer=AutoTokenizer.from_pretrained(folder), batch_size=1, **cleaning)(texts())


def by_the_pipeline(project, folder, cleaning):
    return [row["summary_text"] for row in pipeline("summarization", folder, backend="torch", **cleaning)(texts())]


WAYS = [by_the_script, by_the_command, by_a_summarizer, by_a_summarizer_of_the_loaded_model, by_the_pipeline]


def texts():
    return [row.text for row in read_examples(TEST)]


def copies_of_the_run(project, flags):
    yield from ("out", "out/checkpoint-2")
    for name, content in project.uploaded().items():
        project.write(f"uploaded/{name}", "").write_bytes(content)
    project.command("export", "out", "exported")
    project.command("export", "out/checkpoint-2", "exported checkpoint")
    yield from ("uploaded", "exported", "exported checkpoint")
    if "adapter" in flags:
        project.command("merge", "out", "merged")
        yield "merged"


@pytest.mark.parametrize("feature", FEATURES)
def test_every_way_of_opening_every_copy_gives_the_runs_summaries(project, feature):
    flags = FEATURES[feature]
    project.sharpen()
    reference.with_even_heads(project.folder / "base")
    project.write("own_cleaning.py", CLEANING)
    project.write("other.json", json.dumps(read(project.folder / "base/config.json") | {"activation_function": "relu"}))
    if "chat" in feature:
        decoders.save_chat_model(project.folder / "chat")
    project.run(**PUSHING | flags, validation_file=None, score_untuned=False)
    expected = [row["prediction"] for row in read(project.folder / "out/predictions.jsonl")]
    assert len(set(expected)) > 1  # The summaries depend on what was read.

    cleaning = {name: flags[name] for name in flags.keys() & {"preprocess"}}
    found = {
        (folder, way.__name__): way(project, folder, cleaning)
        for folder in copies_of_the_run(project, flags)
        for way in WAYS
    }
    words = ["--backend=torch", *(f"--{name}={value}" for name, value in cleaning.items())]
    found["out", "by_the_server"] = project.served("out", *words, texts=texts())
    if feature not in BEYOND_CTRANSLATE2:
        project.command("export", "out", "small", "--format=ctranslate2", "--quantization=float32")
        found["small", "by_a_summarizer"] = Summarizer("small", **cleaning)(texts())
    assert {place: summaries for place, summaries in found.items() if summaries != expected} == {}
