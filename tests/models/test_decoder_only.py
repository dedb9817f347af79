"""Llama, Qwen2 and Qwen3 against transformers."""

import functools
import json
import re

import numpy as np
import pytest

from seqport import AutoModelForCausalLM, AutoModelForSeq2SeqLM, UsageError, add_adapter, get_backend
from seqport.collators.seq2seq import padded
from seqport.models.dropout import Dropout
from seqport.objectives import token_log_probs
from tests import reference
from tests.models import decoders
from tests.rows import loss_and_gradients, random_rows

ROWS = [*random_rows(3, source=(4, 30)), {"input_ids": [9], "labels": [5]}]
PROMPTS = [row["input_ids"] for row in ROWS]
SEARCHES = {
    "greedy": {},
    "beams": {"num_beams": 3, "length_penalty": 2.0, "num_return_sequences": 2},
    "rules": {"repetition_penalty": 1.4, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
    "beams with rules": {"num_beams": 2, "repetition_penalty": 1.3, "encoder_no_repeat_ngram_size": 2},
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def folder(variant, **overrides):
        decoders.build(variant, **overrides).save_pretrained(path := tmp_path_factory.mktemp(variant))
        return path

    return folder


@pytest.fixture(params=["as it is", "static"])
def either(request, backend):
    """The second runs an accelerator's operators and its search."""
    return backend if request.param == "as it is" else get_backend(backend.name, backend.device, static_shapes=True)


def batch_of(rows):
    width, length = (max(len(row[name]) for row in rows) for name in ("input_ids", "labels"))
    return {
        "input_ids": padded([row["input_ids"] for row in rows], width, 0),
        "attention_mask": padded([np.ones(len(row["input_ids"])) for row in rows], width, 0),
        "labels": padded([row["labels"] for row in rows], length, -100),
    }


def on_the_left(rows, fill):
    return padded([row[::-1] for row in rows], max(map(len, rows)), fill)[:, ::-1].copy()


@pytest.mark.parametrize("variant", decoders.VARIANTS)
def test_the_loss_and_its_gradients_are_those_of_transformers(either, folder_of, variant):
    model = AutoModelForCausalLM.from_pretrained(folder_of(variant), backend=either)
    expected, expected_gradients = decoders.gradients(decoders.load(folder_of(variant)), ROWS)
    loss, gradients = loss_and_gradients(model, batch_of(ROWS))
    assert loss == pytest.approx(expected, abs=1e-5)
    assert gradients.keys() == expected_gradients.keys()
    assert reference.relative_error(gradients, expected_gradients) < 1e-5


@pytest.mark.parametrize(
    ("variant", "search"),
    [*zip(decoders.VARIANTS, SEARCHES, strict=True), ("llama-3", "beams"), ("qwen2", "beams"), ("qwen3", "greedy")],
)
def test_the_tokens_are_those_of_transformers_for_each_row_alone(either, folder_of, variant, search):
    settings = SEARCHES[search] | {"max_new_tokens": 9, "eos_token_id": [2, 20, 30]}
    model = AutoModelForCausalLM.from_pretrained(folder_of(variant), backend=either)
    found = model.generate_summaries(PROMPTS, **settings)[:, 1:].tolist()
    expected = decoders.continuations(decoders.load(folder_of(variant)), PROMPTS, **settings)
    assert decoders.up_to_ends(found, settings["eos_token_id"]) == expected


@pytest.mark.parametrize("limit", [{"max_new_tokens": 7}, {"max_length": 36, "min_length": 33}])
def test_generate_and_a_call_return_what_transformers_does(backend, folder_of, limit):
    model, theirs = (
        AutoModelForCausalLM.from_pretrained(folder := folder_of("qwen2"), backend=backend),
        decoders.load(folder),
    )
    batch = {"input_ids": on_the_left(PROMPTS, 2), "attention_mask": on_the_left([[1] * len(x) for x in PROMPTS], 0)}
    settings = limit | {"eos_token_id": [2, 20, 30]}
    expected = theirs.generate(**reference.tensors(batch), **settings).numpy()
    np.testing.assert_array_equal(model.generate(**batch, **settings), expected)

    batch = batch_of(ROWS[:3])
    batch["labels"] = np.where(batch["attention_mask"], batch["input_ids"], -100)
    found, expected, real = model(**batch), theirs(**reference.tensors(batch)), batch["attention_mask"] == 1
    assert float(backend.to_numpy(found.loss)) == pytest.approx(expected.loss.item(), abs=1e-5)
    np.testing.assert_allclose(backend.to_numpy(found.logits)[real], expected.logits.detach().numpy()[real], atol=1e-4)
    with pytest.raises(UsageError, match="Give the prompt alone"):
        model.loss(batch)
    with pytest.raises(UsageError, match="Set `max_new_tokens`"):
        model.generate(PROMPTS, max_length=5)


def test_summaries_that_share_a_prompt_do_not_see_each_other(either, folder_of):
    model = AutoModelForCausalLM.from_pretrained(folder_of("llama-3"), backend=either)
    rows = [
        {"input_ids": PROMPTS[n // 3], "labels": row["labels"]}
        for n, row in enumerate(random_rows(6, 1, target=(1, 9)))
    ]
    shared = batch_of(rows) | {name: batch_of(rows)[name][::3] for name in ("input_ids", "attention_mask")}
    theirs = decoders.load(folder_of("llama-3"))
    expected = [-decoders.summed_loss(theirs, row).item() for row in rows]
    np.testing.assert_allclose(either.to_numpy(token_log_probs(model, shared)).sum(1), expected, rtol=1e-5)


def test_dropout_follows_the_row_and_recomputation_changes_nothing(backend, folder_of):
    model = AutoModelForCausalLM.from_pretrained(folder_of("qwen3"), backend=backend, attention_dropout=0.3)
    loss, gradients = loss_and_gradients(model, batch_of(ROWS), dropout=Dropout(1, 0))
    alone = [model.loss(batch_of([row]), dropout=Dropout(1, 0, n))[0] for n, row in enumerate(ROWS)]
    tokens = sum(len(row["labels"]) for row in ROWS)
    assert sum(map(backend.to_numpy, alone)) / tokens == pytest.approx(loss, abs=1e-5)
    assert abs(loss - loss_and_gradients(model, batch_of(ROWS))[0]) > 1e-3
    model.gradient_checkpointing_enable()
    again = loss_and_gradients(model, batch_of(ROWS), dropout=Dropout(1, 0))[1]
    assert reference.relative_error(again, gradients) < 1e-6


@pytest.mark.parametrize("variant", ["llama-3", "qwen2"])
def test_a_saved_model_opens_in_transformers_with_its_limit_on_new_tokens(backend, folder_of, variant, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder_of(variant), backend=backend)
    model.resize_token_embeddings(50)
    model.generation_config.update(max_length=6, min_length=6)
    model.save_pretrained(tmp_path)
    expected = model.generate_summaries(PROMPTS)[:, 1:].tolist()
    assert decoders.continuations(decoders.load(tmp_path), PROMPTS) == expected
    again = AutoModelForCausalLM.from_pretrained(tmp_path, backend=backend)
    assert again.generate_summaries(PROMPTS)[:, 1:].tolist() == expected


@pytest.mark.parametrize(("kind", "targets"), [("lora", None), ("dora", "all-linear")])
def test_an_adapter_opens_in_peft(backend, folder_of, kind, targets, tmp_path):
    import peft

    model = add_adapter(
        AutoModelForCausalLM.from_pretrained(folder_of("qwen2"), backend=backend), kind, targets=targets
    )
    random = np.random.default_rng(0)
    for tensor in model.trainable_parameters().values():
        backend.assign(tensor, backend.asarray(random.normal(0, 0.3, tuple(tensor.shape)).astype(np.float32)))
    model.save_pretrained(tmp_path)
    theirs = peft.PeftModelForCausalLM.from_pretrained(decoders.load(folder_of("qwen2")), tmp_path).eval()
    assert theirs.active_peft_config.task_type == "CAUSAL_LM"
    expected = sum(decoders.summed_loss(theirs, row).item() for row in ROWS)
    for ours in (model, AutoModelForCausalLM.from_pretrained(tmp_path, backend=backend)):
        assert float(backend.to_numpy(ours.loss(batch_of(ROWS))[0])) == pytest.approx(expected, rel=1e-5)
    found = decoders.up_to_ends(model.generate_summaries(PROMPTS, max_new_tokens=6)[:, 1:].tolist(), 2)
    assert found == decoders.continuations(theirs.base_model, PROMPTS, max_new_tokens=6)


def test_a_config_in_the_form_of_transformers_4_gives_the_same(backend, folder_of):
    config = json.loads((folder_of("llama-3") / "config.json").read_bytes())
    rotary = config.pop("rope_parameters", None) or config["rope_scaling"]
    config |= {"rope_theta": rotary.pop("rope_theta"), "rope_scaling": rotary}
    saved = AutoModelForCausalLM.from_pretrained(folder_of("llama-3"), backend=backend)
    older = AutoModelForCausalLM.from_config(config, backend=backend, state_dict=saved.state_dict())
    assert loss_and_gradients(older, batch_of(ROWS))[0] == loss_and_gradients(saved, batch_of(ROWS))[0]


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "the rope type 'yarn'"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "the rope type 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "relu2"}, "'relu2'"),
        ({"model_type": "qwen3_moe"}, "'qwen3_moe'"),
        ({"model_type": "t5"}, "Use AutoModelForSeq2SeqLM"),
    ],
)
def test_a_config_that_asks_for_something_else_is_refused_by_name(setting, name):
    with pytest.raises(UsageError, match=re.escape(name)):
        AutoModelForCausalLM.from_config(decoders.SIZES | {"model_type": "qwen2"} | setting, backend="torch")


def test_the_other_auto_class_names_this_one(folder_of):
    with pytest.raises(UsageError, match="Use AutoModelForCausalLM"):
        AutoModelForSeq2SeqLM.from_pretrained(folder_of("qwen2"))
