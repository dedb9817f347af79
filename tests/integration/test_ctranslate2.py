"""An export to CTranslate2, against transformers on the original weights."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from rouge_score.rouge_scorer import RougeScorer

from seqport import AutoModelForSeq2SeqLM, Summarizer, UsageError, cli, pipeline
from seqport.api.loading import SavedModel
from tests import reference
from tests.models import decoders
from tests.script.places import ENGLISH, ROOT, read
from tests.servers import Server

ROWS = read(ENGLISH / "test.jsonl")
TEXTS = [row["text"] for row in ROWS]
SEARCHES = [
    {},
    {"min_length": 12},
    {"max_length": 2},
    {"no_repeat_ngram_size": 2},
    {"forced_bos_token_id": 7, "forced_eos_token_id": 9},
]


def python_without_frameworks(folder):
    """One whose packages are links to all the installed ones but those."""
    folder.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("torch", "mindspore", "paddle")):
            (folder / path.name).symlink_to(path)
    program = f"import sys; sys.path += {[str(ROOT / 'src'), str(folder)]}; from seqport.cli import main; main()"
    return [sys.executable, "-S", "-c", program]


def export(source, target, *words):
    cli.main(["export", str(source), str(target), "--format=ctranslate2", *map(str, words)])
    return target


@pytest.fixture(scope="module")
def word_model(word_model, tmp_path_factory):
    return reference.with_even_heads(shutil.copytree(word_model, tmp_path_factory.mktemp("even") / "words"))


@pytest.fixture
def saved(word_model, tmp_path):
    """A tiny model of either kind beside the word model's tokenizer, which has fewer tokens than it."""

    def save(variant, **changes):
        folder = shutil.copytree(word_model, tmp_path / variant)
        changes = {"vocab_size": read(folder / "config.json")["vocab_size"] + 3, "pad_token_id": 1} | changes
        changes = {"decoder_attention_heads": 4} | changes if "bart" in variant or "pegasus" in variant else changes
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}', encoding="utf-8")
        family = decoders if variant in decoders.VARIANTS else reference
        (model := family.build(variant, eos_token_id=2, **changes)).save_pretrained(folder)
        return folder, model.eval()

    return save


@pytest.fixture
def refused(capsys, tmp_path):
    def message_of(source, *words):
        with pytest.raises(SystemExit, match="2"):
            export(source, tmp_path / "small", *words)
        assert not list(tmp_path.glob("small/[!.]*"))
        return capsys.readouterr().err.splitlines()[-1]

    return message_of


def up_to_the_end(ids):
    return ids[: ids.index(2) + 1] if 2 in ids else ids


@pytest.mark.parametrize("variant", [*reference.VARIANTS, "qwen2", "qwen3", "llama-3", "llama-biased"])
def test_in_float32_each_family_writes_the_tokens_of_transformers(saved, tmp_path, variant):
    is_chat = variant in decoders.VARIANTS
    folder, original = saved(variant, **{"head_dim": 4} if variant == "llama-3" else {})
    exported = SavedModel(str(export(folder, tmp_path / "small", "--quantization=float32"))).load_to_use("auto", "cpu")
    ids = np.random.default_rng(0).integers(5, 200, (3, 20))
    mask = np.arange(20) < np.array([[20], [7], [13]])
    first = up_to_the_end(exported.generate(ids, mask, max_length=14)[0, 1:].tolist())
    banning = [{"suppress_tokens": first[:1]}, {"bad_words_ids": [first[:2]]}, {"begin_suppress_tokens": first[:1]}]
    for search in [*SEARCHES[: 3 if is_chat else None], *banning]:
        search = {"max_length": 14} | search
        for row, own, found in zip(ids, mask, exported.generate(ids, mask, **search), strict=True):
            skipped = int(own.sum()) if is_chat else 1
            shifted = {name: x + skipped - 1 if name.endswith("_length") else x for name, x in search.items()}
            expected = original.generate(torch.tensor(row[own][None]), **shifted)[0, skipped:].tolist()
            assert up_to_the_end(found[1:].tolist()) == expected, search


def test_a_run_becomes_a_third_of_its_size_and_is_checked_on_its_own_rows(saved, run, tmp_path, capsys):
    folder, _ = saved("bart", d_model=128, encoder_ffn_dim=512, decoder_ffn_dim=512)
    tuned = run(model_name_or_path=folder, adapter="lora", source_template="the news : {text}", max_eval_samples=None)
    capsys.readouterr()
    small = export(tuned, tmp_path / "small")
    printed = capsys.readouterr().out
    assert 3 * sum(path.stat().st_size for path in small.iterdir()) < (folder / "model.safetensors").stat().st_size

    rows = read(ENGLISH / "validation.jsonl")
    before = [row["prediction"] for row in read(tuned / "eval_predictions.jsonl")]
    after = Summarizer(small)([row["text"] for row in rows])
    assert f"Equal summaries: {sum(map(str.__eq__, before, after))} of {len(rows)}" in printed
    scorer = RougeScorer(["rouge1"], use_stemmer=True)
    old, new = (
        100 * np.mean([scorer.score(row["summary"], x)["rouge1"].fmeasure for row, x in zip(rows, texts, strict=True)])
        for texts in (before, after)
    )
    assert f"ROUGE-1: original {old:.1f}, export {new:.1f}, difference {new - old:+.1f} (" in printed
    assert re.search(r"Speed: [\d.]+ times", printed)


def test_in_int8_a_summary_does_not_depend_on_its_neighbours(saved, tmp_path):
    folder, _ = saved("t5-1.1", d_model=64, d_ff=128)
    summarizer = Summarizer(export(folder, tmp_path / "small"), max_length=60, no_repeat_ngram_size=1)
    texts = [text * times for text in TEXTS for times in (1, 2, 3)]
    assert summarizer(texts, batch_size=24) == summarizer(texts, batch_size=1)


def test_the_check_says_what_it_could_not_tell(word_model, tmp_path, capsys):
    export(word_model, tmp_path / "first")
    assert "The export is unchecked" in capsys.readouterr().out
    (texts := tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    flags = ["--quantization=float32", "--max_check_samples=3", '--generation_config={"max_length": 6}']
    export(word_model, tmp_path / "second", *flags, "--check_file", texts)
    printed = capsys.readouterr().out
    assert "Equal summaries: 3 of 3" in printed and "no reference summaries" in printed


def test_an_export_opens_everywhere_with_no_framework_and_keeps_a_length(run, tmp_path):
    tuned = run(source_prefix="the pool ", max_source_length=20)
    small = export(tuned, tmp_path / "small", "--quantization=float32")
    expected = [row["prediction"] for row in read(tuned / "predictions.jsonl")]
    python = python_without_frameworks(tmp_path / "packages")
    printed = subprocess.run([*python, "summarize", small, ENGLISH / "test.jsonl"], capture_output=True, text=True)
    assert printed.stdout.splitlines() == expected, printed.stderr
    assert [row["summary_text"] for row in pipeline("summarization", small)(TEXTS)] == expected
    with Server(tmp_path / "log", small, python=python) as server:
        assert [row["prediction"] for row in server("/summarize", TEXTS)[1]] == expected
        assert all(
            1 <= len(x["prediction"].split()) <= 3 for x in server("/summarize", {"text": TEXTS, "max_words": 3})[1]
        )
        status, answer = server("/summarize", {"text": TEXTS[0], "do_sample": True})
        assert (status, "cannot generate with do_sample" in answer["error"]["message"]) == (422, True)


def test_an_export_can_be_a_teacher(word_model, refusal, tmp_path):
    """A random model never ends a summary, so its labels are written and then found wanting."""
    (texts := tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": x}) + "\n" for x in TEXTS), "utf-8")
    labels = []
    for teacher in (word_model, export(word_model, tmp_path / "small", "--quantization=float32")):
        folder = tmp_path / f"by-{teacher.name}"
        assert "Too few labels" in refusal(
            train_file=texts, validation_file=None, label_with=teacher, output_dir=folder
        )
        labels.append([row["summary"] for row in read(folder / "labels.jsonl")])
    assert labels[0] == labels[1] and all(labels[1])


def test_a_chat_model_keeps_its_prompt(tmp_path):
    folder = decoders.save_chat_model(tmp_path / "chat")
    decoders.build("qwen3", vocab_size=read(folder / "config.json")["vocab_size"]).save_pretrained(folder)
    small = export(folder, tmp_path / "small", "--quantization=float32")
    settings = {"max_new_tokens": 8, "system_prompt": "Be brief."}
    assert Summarizer(small, **settings)(TEXTS) == Summarizer(folder, backend="torch", **settings)(TEXTS)


def test_what_ctranslate2_cannot_run_is_refused_by_name(saved, run, refused, tmp_path):
    assert "in windows" in refused(run(long_documents="windows", window_length=12))
    sampling = run(do_sample=True, overwrite_output_dir=True)
    assert "cannot generate with do_sample. Set it to false in --generation_config" in refused(sampling)
    assert "no effect without --check_file" in refused(sampling, "--text_column=body")
    assert "missing.csv" in refused(sampling, "--check_file=missing.csv")
    assert not Summarizer(
        export(sampling, tmp_path / "greedy", '--generation_config={"do_sample": false}')
    ).generation_config.do_sample

    assert "decoder_attention_heads differ" in refused(saved("bart", decoder_attention_heads=2)[0])
    folder, _ = saved("llama-3")
    assert "head_dim is not 4" in refused(folder)
    transformers.LEDConfig().save_pretrained(folder)
    assert "A led model cannot be exported" in refused(folder)


def test_a_conversion_that_computes_something_else_is_caught(saved, refused, monkeypatch):
    monkeypatch.setattr("seqport.ctranslate.converting._lacking", lambda config: "")
    assert "log-probabilities are off by" in refused(saved("bart", decoder_attention_heads=2)[0])


def test_an_export_is_refused_where_it_cannot_serve(word_model, refusal, tmp_path):
    small = export(word_model, tmp_path / "small")
    assert "can only summarize" in refusal(model_name_or_path=small)
    with pytest.raises(UsageError, match="can only summarize"):
        AutoModelForSeq2SeqLM.from_pretrained(small)
    for name, value in {"backend": "torch", "dtype": "bfloat16"}.items():
        with pytest.raises(UsageError, match=f"Leave `{name}` out"):
            Summarizer(small, **{name: value})
    with pytest.raises(UsageError, match="not on ascend"):
        Summarizer(small, device="ascend")

    (small / "model.bin").write_bytes((small / "model.bin").read_bytes()[:1000])
    with pytest.raises(UsageError, match="CTranslate2 cannot open"):
        Summarizer(small)
    newer = read(small / "config.json") | {"seqport_ctranslate2": {"format_version": 2}}
    (small / "config.json").write_text(json.dumps(newer), encoding="utf-8")
    with pytest.raises(UsageError, match="has format 2"):
        Summarizer(small)
