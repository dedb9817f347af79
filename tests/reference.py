"""Tiny transformers models with unequal sizes, and their results: the independent reference."""

import json

import numpy as np

VOCABULARY = 47
T5_SIZES = {"d_model": 16, "d_kv": 6, "d_ff": 28, "num_heads": 3, "num_layers": 3, "num_decoder_layers": 2}
T5_SIZES |= {
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "decoder_start_token_id": 0,
}
BART_SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 3, "max_position_embeddings": 40}
BART_SIZES |= {
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 20,
    "decoder_ffn_dim": 28,
}

# name: (model type, configuration, whether the head has a table of its own)
VARIANTS = {
    "t5": ("t5", T5_SIZES, False),
    "t5-1.1": ("t5", T5_SIZES | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}, True),
    "mt5": ("mt5", T5_SIZES, True),
    "bart": ("bart", BART_SIZES, False),
    "bart-untied": ("bart", BART_SIZES | {"tie_word_embeddings": False, "scale_embedding": True}, True),
    "mbart": ("mbart", BART_SIZES | {"scale_embedding": True}, False),
    "pegasus": ("pegasus", BART_SIZES | {"scale_embedding": True, "activation_function": "relu"}, False),
    "pegasus-untied": ("pegasus", BART_SIZES | {"tie_word_embeddings": False}, True),
}
FAMILIES = ["t5", "bart", "pegasus"]
SHALLOW = {"num_layers": 1, "num_decoder_layers": 1, "dropout": 0.1}  # a T5 for tests that need no depth


def build(variant, dropout=0.0, **overrides):
    import torch
    import transformers

    model_type, sizes, untied = VARIANTS[variant]
    rates = ["dropout_rate"] if "t5" in model_type else ["dropout", "attention_dropout", "activation_dropout"]
    settings = {"vocab_size": VOCABULARY} | sizes | dict.fromkeys(rates, dropout) | overrides
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    if untied:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.3)
    with torch.no_grad():  # fresh biases are 0 and norms 1, which would hide their misuse
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.15)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_(std=0.1)
    return model.eval()


def with_even_heads(folder):
    """CTranslate2 needs as many heads in a BART's decoder as in its encoder. No weight's shape depends on that."""
    config = json.loads((folder / "config.json").read_bytes())
    config["decoder_attention_heads"] = config["encoder_attention_heads"]
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return folder


def load(folder, **overrides):
    import transformers

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, **overrides).eval()
    if model.config.model_type == "pegasus":  # built frozen, but transformers 5 thaws them on loading
        for stack in (model.model.encoder, model.model.decoder):
            stack.embed_positions.requires_grad_(False)
    return model


def tensors(batch):
    import torch

    return {name: torch.from_numpy(np.asarray(array)) for name, array in batch.items()}


def logits(model, batch):
    return model(**tensors(batch)).logits.detach().numpy()


def gradients(model, batch):
    """The mean loss, and its gradient by parameter name."""
    model.zero_grad()
    loss = model(**tensors(batch)).loss
    loss.backward()
    return loss.item(), {name: p.grad.numpy() for name, p in model.named_parameters() if p.grad is not None}


def generate(model, batch, **settings):
    inputs = tensors({name: batch[name] for name in ("input_ids", "attention_mask")})
    return up_to_end(model.generate(**inputs, **settings).numpy(), model.generation_config.eos_token_id)


def up_to_end(sequences, end):
    """Rows without their padding, which transformers' beam search fills with another token."""
    rows = [row.tolist() for row in sequences]
    return [row[: row.index(end, 1) + 1] if end in row[1:] else row for row in rows]


def relative_error(found, expected):
    """Of a set of gradients, against their global norm."""
    difference = sum(np.square(found[name] - array, dtype=np.float64).sum() for name, array in expected.items())
    return np.sqrt(difference / sum(np.square(array, dtype=np.float64).sum() for array in expected.values()))
