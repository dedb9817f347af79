"""DPO's and KTO's formulas against TRL's trainers, which take decoder-only models alone."""

import copy
import functools

import numpy as np
import pytest

from seqport import get_backend
from seqport.objectives.preferences import Dpo, Kto
from tests.devices import tiny

PROMPTS = ["w3 w4 ", "w5 ", "w6 w7 w8 ", "w9 w3 "]
GOOD, BAD = ["w10 w11", "w12", "w13 w14 w15", "w16"], ["w20", "w21 w22", "w23", "w24 w25"]


@pytest.fixture
def models():
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    start = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=47, initializer_range=0.5, **sizes))
    model = copy.deepcopy(start)
    with torch.no_grad():
        model.lm_head.weight.mul_(0.5)  # which makes unrelated text likelier, and so the drift positive
    return model.eval(), start.eval()


def log_probs(model, prompts, completions):
    import torch

    def one(prompt, completion):
        given, ids = (
            tiny.word_tokenizer()(x, add_special_tokens=False)["input_ids"] for x in (prompt, prompt + completion)
        )
        ids = torch.tensor([[*ids, 1]])
        return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[len(given) - 1 :].sum().item()

    return np.array([[one(*row)] for row in zip(prompts, completions, strict=True)], np.float32)


def loss_by_trl(kind, models, columns, folder, **settings):
    import datasets
    import trl

    tokenizer = tiny.word_tokenizer()
    tokenizer.backend_tokenizer.post_processor = None
    settings |= {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False}
    config = getattr(trl, f"{kind}Config")(
        folder, per_device_train_batch_size=4, per_device_eval_batch_size=4, **settings
    )
    data = datasets.Dataset.from_dict(columns)
    trainer = getattr(trl, f"{kind}Trainer")(*models, config, train_dataset=data, processing_class=tokenizer)
    rows = list(trainer.train_dataset)
    return trainer.compute_loss(models[0], trainer.data_collator(rows)).item(), rows


def test_dpo(models, tmp_path):
    objective = Dpo(beta=0.3, likelihood_weight=0, chosen_column="", rejected_column="")
    objective.backend = get_backend("torch", "cpu")
    now, start = (np.hstack([log_probs(model, PROMPTS, x) for x in (GOOD, BAD)]) for model in models)
    found = objective.of_pairs(objective.floats(now), objective.floats(start))[0].mean().item()
    columns = {"prompt": PROMPTS, "chosen": GOOD, "rejected": BAD}
    assert found == pytest.approx(loss_by_trl("DPO", models, columns, tmp_path, beta=0.3)[0], abs=1e-5)


def test_kto(models, tmp_path):
    settings = {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.7}
    objective = Kto(**settings, desirable_column=None)
    objective.backend = get_backend("torch", "cpu")
    labels = [True, False, False, True]
    columns = {"prompt": PROMPTS, "completion": GOOD, "label": labels}
    expected, rows = loss_by_trl("KTO", models, columns, tmp_path, **settings)
    text = functools.partial(tiny.word_tokenizer().decode, skip_special_tokens=True)
    mismatched = ([f"{text(row['prompt_ids'])} " for row in rows], [text(row["KL_completion_ids"]) for row in rows])
    ratios, unrelated = (log_probs(models[0], *x) - log_probs(models[1], *x) for x in ((PROMPTS, GOOD), mismatched))
    assert unrelated.mean() > 0.1
    found = objective.of_rows(objective.floats(ratios), np.array(labels)[:, None], float(unrelated.mean()))[0]
    assert found.mean().item() == pytest.approx(expected, abs=1e-5)
