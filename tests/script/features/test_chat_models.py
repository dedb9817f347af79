"""A decoder-only model through the script, the command and the library."""

import json
import re
import shutil

import numpy as np
import pytest

from seqport import Faithfulness, Summarizer, pipeline
from seqport.cli import main
from seqport.data import read_examples
from seqport.inference.prompts import INSTRUCTION
from seqport.summarization import launch
from tests.models import decoders
from tests.script.places import ENGLISH

ROWS = read_examples(ENGLISH / "test.jsonl")
TEXTS = [row.text for row in ROWS[:3]]


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return decoders.save_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture
def tune(run, chat_model):
    def tuned(**changes):
        usual = {"model_name_or_path": chat_model, "max_source_length": 400, "max_predict_samples": 3}
        return run(**usual | {"score_untuned": False} | changes)

    return tuned


def predictions(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_bytes().splitlines()]


def losses(folder):
    return [
        row["loss"] for row in json.loads((folder / "trainer_state.json").read_bytes())["log_history"] if "loss" in row
    ]


def by_transformers(folder, turns, **settings):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [
        tokenizer.apply_chat_template(x, add_generation_prompt=True, return_dict=True)["input_ids"] for x in turns
    ]
    found = decoders.continuations(decoders.load(folder), prompts, **settings)
    return [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in found]


def test_a_tuned_folder_gives_the_runs_summaries_everywhere(tune, backend, capsys):
    folder = tune(backend=backend.name, system_prompt="Be brief.", num_beams=2, score_untuned=True)
    written = [row["prediction"] for row in predictions(folder)]
    turns = [
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": decoders.asked(x)}] for x in TEXTS
    ]
    assert written == by_transformers(folder, turns)
    assert Summarizer(folder, backend=backend)(TEXTS) == written
    assert [row["summary_text"].strip() for row in pipeline(model=folder, backend=backend)(TEXTS)] == written
    capsys.readouterr()
    main(["summarize", str(folder), str(ENGLISH / "test.jsonl"), "--jsonl", "--backend", backend.name])
    assert [json.loads(line)["prediction"] for line in capsys.readouterr().out.splitlines()[:3]] == written
    assert "Untuned" in (page := (folder / "report.html").read_text("utf-8"))
    assert page.count(INSTRUCTION.strip()) == 1  # among the settings, and in no document


@pytest.mark.parametrize("adapter", [None, "lora"])
def test_the_model_cards_program_runs_without_seqport(tune, adapter, monkeypatch, capsys):
    monkeypatch.chdir(folder := tune(adapter=adapter, system_prompt="Be 'brief'."))
    ours, theirs = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.DOTALL)
    capsys.readouterr()
    exec(ours.replace("Summarizer('.')", "Summarizer('.', backend='torch')"), {})
    expected = capsys.readouterr().out
    exec(theirs, {})
    assert capsys.readouterr().out == expected
    assert "seqport" not in theirs


def test_the_cards_program_closes_a_block_of_reasoning_as_the_run_did(tune, chat_model, tmp_path, monkeypatch):
    thinking = shutil.copytree(chat_model, tmp_path / "thinking")
    with (thinking / "chat_template.jinja").open("a") as template:
        template.write("{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}")
    monkeypatch.chdir(folder := tune(model_name_or_path=thinking))
    exec(re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.DOTALL)[1], names := {})
    expected = Summarizer(folder, backend="torch").tokenizer.prompt(decoders.asked(names["text"]))
    assert names["inputs"].input_ids.tolist() == [expected]
    assert names["tokenizer"].decode(expected).endswith("<think>\n\n</think>\n\n")


def test_a_template_takes_the_place_of_the_instruction(tune, capsys):
    folder = tune(source_template="{text}\n\nIn short?")
    written = [row["prediction"] for row in predictions(folder)]
    assert written == by_transformers(folder, [[{"role": "user", "content": f"{x}\n\nIn short?"}] for x in TEXTS])
    assert Summarizer(folder, backend="torch")(TEXTS) == written


def test_the_native_route_static_shapes_and_accumulation_give_the_same_run(tune, tmp_path):
    usual = tune(adapter="lora", learning_rate=0.02)
    ways = [{"model_source": "transformers"}, {"static_shapes": True}]
    ways += [{"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "gradient_checkpointing": True}]
    for number, way in enumerate(ways):
        other = tmp_path / str(number)
        tune(adapter="lora", learning_rate=0.02, output_dir=other, **way)
        np.testing.assert_allclose(losses(other), losses(usual), atol=2e-4)
        assert predictions(other) == predictions(usual)
        main(["merge", str(other), str(other / "merged"), "--backend", "torch"])
        assert Summarizer(other / "merged", backend="torch")(TEXTS) == [x["prediction"] for x in predictions(usual)]


@pytest.mark.parametrize("objective", ["dpo", "kto", "brio", "grpo"])
def test_every_objective_gives_the_same_losses_with_static_shapes(tune, table, backend, objective, tmp_path):
    cells = [(x.text, x.references[0], x.references[0], x.text[:30], n % 2) for n, x in enumerate(ROWS[:4])]
    flags = {"train_file": table("rows.csv", ("text", "summary", "chosen", "rejected", "desirable"), *cells)}
    flags |= {"objective": objective, "max_steps": 3, "per_device_train_batch_size": 4, "max_source_length": 60}
    flags |= {"validation_file": None, "test_file": None, "backend": backend.name}
    flags |= {"num_candidates": 3} if objective in ("brio", "grpo") else {}
    found = losses(tune(**flags))
    tune(**flags, static_shapes=True, output_dir=tmp_path / "static")
    np.testing.assert_allclose(losses(tmp_path / "static"), found, atol=2e-4)
    assert objective == "grpo" or found[-1] < found[0]


def test_parts_cover_a_long_document_and_each_has_the_whole_template(chat_model, monkeypatch):
    options = {"source_template": "Read: {text}\nIn short?", "max_source_length": 60, "max_length": 5}
    summarizer, seen = Summarizer(chat_model, backend="torch", long_documents="parts", **options), []
    search = summarizer.model.generate_summaries

    def watched(input_ids, attention_mask, **settings):
        seen.extend(
            summarizer.tokenizer.decode(ids[mask > 0]) for ids, mask in zip(input_ids, attention_mask, strict=True)
        )
        return search(input_ids, attention_mask, **settings)

    monkeypatch.setattr(summarizer.model, "generate_summaries", watched)
    summarizer = Summarizer(summarizer.model, tokenizer=summarizer.tokenizer, long_documents="parts", **options)
    [summary] = summarizer.summarize([document := " ".join(TEXTS)])
    assert len(summary.parts) > 3
    assert "".join(document[part.start : part.end] for part in summary.parts) == document
    assert all(
        re.fullmatch(r"<\|start\|>user\nRead: .*\nIn short\?<\|end\|>\n<\|start\|>assistant\n", x, re.DOTALL)
        for x in seen
    )


def test_with_bf16_a_frozen_base_is_held_in_bfloat16_and_its_adapter_opens_wide(flags, chat_model, tmp_path, caplog):
    held = {}

    def script(job):
        model = job.load_model()
        held[job.tuning_args.adapter] = {
            str(x.dtype) for x in (model.base if job.tuning_args.adapter else model).parameters() if x.ndim == 2
        }
        model.save_pretrained(job.output_dir)

    for adapter in ("lora", None):
        launch(
            script,
            argv=flags(model_name_or_path=chat_model, bf16=True, adapter=adapter, output_dir=tmp_path / str(adapter)),
        )
    assert held == {"lora": {"torch.bfloat16"}, None: {"torch.float32"}}
    Summarizer(tmp_path / "lora", backend="torch")
    assert "not those that the adapter was trained on" not in caplog.text


def test_training_on_a_narrow_base_stays_near_float32(tune, tmp_path):
    wide = losses(tune(adapter="dora"))
    tune(adapter="dora", bf16=True, output_dir=tmp_path / "narrow")
    np.testing.assert_allclose(losses(tmp_path / "narrow"), wide, rtol=0.01)


def test_it_can_be_the_judge(chat_model, backend):
    import torch
    from transformers import AutoTokenizer

    source, sentence = "The bridge is closed.", "It is open."
    found = Faithfulness(chat_model, backend=backend).compute(predictions=[sentence, "No."], sources=[source, TEXTS[0]])
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    question = f"Document: {source}\n\nClaim: {sentence}\n\nDoes the document support the claim? Answer Yes or No."
    turn = [{"role": "user", "content": question}]
    ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)["input_ids"]
    logits = decoders.load(chat_model)(torch.tensor([ids])).logits[
        0, -1, tokenizer.convert_tokens_to_ids(["Yes", "No"])
    ]
    assert found["rows"][0] == pytest.approx(logits.softmax(0)[0].item(), abs=1e-5)


def test_what_belongs_to_another_kind_of_model_is_refused(refusal, chat_model):
    assert "--system_prompt is for a chat model" in refusal(system_prompt="Be brief.")
    assert "with an encoder" in refusal(model_name_or_path=chat_model, long_documents="windows", max_source_length=400)
    assert "cannot see images" in refusal(model_name_or_path=chat_model, image_column="text")
