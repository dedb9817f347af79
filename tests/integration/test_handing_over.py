"""A tuned folder in other hands: on transformers 4 and 5, through its card, and as exported."""

import json
import re
import shutil

import pytest
import transformers
from tokenizers import ByteLevelBPETokenizer

from seqport import AutoTokenizer, Summarizer, cli
from tests import reference
from tests.integration import transformers_4
from tests.script.places import ENGLISH, ROOT, SCRIPT, read
from tests.tokenization import folders

TEXTS = [row["text"] for row in read(ENGLISH / "test.jsonl")]
# The sources are cut, and the search is not the base model's.
TUNING = {"source_prefix": "the bus: ", "max_source_length": 24, "num_beams": 2, "no_repeat_ngram_size": 2}
TUNING |= {"max_steps": 20, "learning_rate": 0.01, "validation_file": None, "score_untuned": False}
OF_THE_BASE = {"prefix": "summarize: ", "num_beams": 4, "min_length": 30, "max_length": 200, "length_penalty": 2.0}

SUMMARIZE = """
import json, sys
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
texts, found = json.loads(sys.argv[1]), {}
for folder in sys.argv[2:]:
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    if hasattr(transformers, "SummarizationPipeline"):
        summarizer = transformers.pipeline("summarization", folder, device="cpu")
        rows = summarizer(texts, truncation=True, return_tensors=True)
        ids = [row["summary_token_ids"].tolist() for row in rows]
    else:
        prefix = model.config.task_specific_params["summarization"]["prefix"]
        batches = [tokenizer(prefix + text, truncation=True, return_tensors="pt") for text in texts]
        ids = [model.generate(batch.input_ids)[0].tolist() for batch in batches]
    found[folder] = {"ids": ids, "sources": tokenizer(texts, truncation=True).input_ids}
print(json.dumps(found))
"""
TUNE = """
import json, runpy, sys
from seqport.summarization import launch
main = runpy.run_path(sys.argv[1])["main"]
for flags in json.loads(sys.argv[2]):
    launch(main, argv=flags)
print(0)
"""


@pytest.fixture
def bases(word_model, tmp_path):
    """A tiny model for each kind of tokenizer."""

    def sentencepiece(name, file="spiece.model", **options):
        folders.write_sentencepiece(tmp_path / name / file, TEXTS, vocab_size=150, **options)
        return tmp_path / name

    found = {"t5": sentencepiece("t5"), "pegasus": sentencepiece("pegasus", user_defined_symbols=["<n>"])}
    found["mbart"] = sentencepiece("mbart", "sentencepiece.bpe.model", unk_id=0, bos_id=1, eos_id=2, pad_id=-1)
    found["bart"] = tmp_path / "bart"
    found["bart"].mkdir()
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        TEXTS, 400, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], show_progress=False
    )
    pieces.save_model(str(found["bart"]))
    for name, folder in found.items():
        folders.write_json(folder / "config.json", model_type=name)
        options = {"vocab_size": len(AutoTokenizer.from_pretrained(folder))}
        options["task_specific_params"] = {"summarization": OF_THE_BASE}
        reference.build(name, **options).save_pretrained(folder)
    return found | {"bert": word_model}


def tuning_flags(flags, bases, root):
    more = {"mbart": {"lang": "en_XX"}}
    return [
        flags(model_name_or_path=x, output_dir=root / name, **TUNING, **more.get(name, {})) for name, x in bases.items()
    ]


def assert_the_runs_summaries(found):
    assert len(found) == 5
    for folder, result in found.items():
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert result["sources"] == tokenizer(TEXTS, truncation=True, max_length=24)["input_ids"], folder
        expected = [row["prediction"] for row in read(ROOT / folder / "predictions.jsonl")]
        assert any(expected)
        assert tokenizer.batch_decode(result["ids"], skip_special_tokens=True) == expected, folder


def test_what_is_saved_on_5_gives_the_runs_summaries_in_the_pipeline_of_4(run, flags, bases, tmp_path):
    for words in tuning_flags(flags, bases, tmp_path / "tuned"):
        run(**dict(word[2:].split("=", 1) for word in words), validation_file=None)
    for release in transformers_4.RELEASES:
        tuned = (tmp_path / "tuned").iterdir()
        assert_the_runs_summaries(transformers_4.run(SUMMARIZE, json.dumps(TEXTS), *tuned, release=release))


def test_what_is_saved_on_4_gives_them_on_5(flags, bases, tmp_path, monkeypatch, capsys):
    transformers_4.run(TUNE, SCRIPT, json.dumps(tuning_flags(flags, bases, tmp_path / "tuned")), release="4.55.0")
    monkeypatch.setattr("sys.argv", ["", json.dumps(TEXTS), *map(str, (tmp_path / "tuned").iterdir())])
    exec(SUMMARIZE, {"transformers": transformers})
    assert_the_runs_summaries(json.loads(capsys.readouterr().out.splitlines()[-1]))


@pytest.mark.parametrize("more", [{}, {"adapter": "lora"}, {"source_template": "the {text} bus"}])
def test_both_snippets_of_the_card_give_the_runs_summaries(run, bases, monkeypatch, capsys, more):
    folder = run(model_name_or_path=bases["t5"], **TUNING, **more)
    card = (folder / "README.md").read_text("utf-8")
    for fact in ("prefix | 'the bus: '", "max_source_length | 24", "max_target_length | 8", "training rows | 64"):
        assert f"| {fact} |" in card
    monkeypatch.chdir(folder)
    with_seqport, without = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    assert "seqport" not in without
    for text, row in zip(TEXTS[:3], read(folder / "predictions.jsonl"), strict=False):
        for snippet in (with_seqport, without):
            capsys.readouterr()
            exec(snippet.replace("The document to summarize.", text).replace("{text}", text), {})
            assert capsys.readouterr().out == row["prediction"] + "\n"


@pytest.mark.parametrize("more", [{}, {"adapter": "lora"}])
def test_an_export_summarizes_as_the_run_did_and_holds_none_of_its_data(run, table, tmp_path, more):
    rows = [[f"secret-id-{n}", f"{text} secret", "the bus"] for n, text in enumerate(TEXTS)]
    path = table("secret.csv", ["id", "text", "summary"], *rows)
    folder = run(**TUNING | {"train_file": path, "validation_file": path, "test_file": path}, save_steps=10, **more)
    (folder / "notes.txt").write_text("secret", "utf-8")
    cli.main(["export", str(folder), str(tmp_path / "gift")])
    expected = [row["prediction"] for row in read(folder / "predictions.jsonl")]
    shutil.rmtree(folder)

    exported = list((tmp_path / "gift").iterdir())
    assert [path.name for path in exported if path.is_dir() or b"secret" in path.read_bytes()] == []
    assert [path.name for path in exported if path.suffix == ".safetensors"] == [
        f"{'adapter_' * len(more)}model.safetensors"
    ]
    assert Summarizer(tmp_path / "gift", backend="torch")([row[1] for row in rows]) == expected


def test_an_export_mends_a_folder_of_the_first_release(run, bases, tmp_path):
    folder = run(model_name_or_path=bases["t5"], **TUNING)
    config, tokenizer = read(folder / "config.json"), read(folder / "tokenizer_config.json")
    config["task_specific_params"]["summarization"] = OF_THE_BASE | {"prefix": "the bus: "}
    tokenizer |= {"extra_special_tokens": tokenizer.pop("additional_special_tokens"), "model_max_length": 512}
    folders.write_json(folder / "config.json", **config)
    folders.write_json(folder / "tokenizer_config.json", **tokenizer)
    cli.main(["export", str(folder), str(tmp_path / "gift")])
    [found] = transformers_4.run(SUMMARIZE, json.dumps(TEXTS), tmp_path / "gift").values()
    summaries = AutoTokenizer.from_pretrained(folder).batch_decode(found["ids"], skip_special_tokens=True)
    assert summaries == [row["prediction"] for row in read(folder / "predictions.jsonl")]


def test_an_export_overwrites_nothing_and_needs_a_model(run, tmp_path, capsys):
    folder = run(validation_file=None, test_file=None)
    for source, target, message in [(folder, folder, "is already"), (tmp_path, tmp_path / "gift", "holds no model")]:
        with pytest.raises(SystemExit, match="2"):
            cli.main(["export", str(source), str(target)])
        assert message in capsys.readouterr().err
