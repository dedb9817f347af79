"""Tiny decoder-only models that transformers makes, and its results for one row at a time."""

import json
import shutil

import numpy as np

from seqport import hub
from seqport.data import read_examples
from seqport.inference.prompts import INSTRUCTION
from tests.reference import VOCABULARY
from tests.script.places import ENGLISH

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
# With heads of 12, these leave a wave on each side of the fade and one within it.
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"original_max_position_embeddings": 32, "rope_theta": 500.0}
VARIANTS = {
    "llama-3": ("llama", {"head_dim": 12, "rope_scaling": LLAMA_3, "rope_theta": 500.0}),
    "llama-biased": ("llama", {"num_key_value_heads": 6, "attention_bias": True, "mlp_bias": True, "pad_token_id": 0}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "pad_token_id": 2}),
    "qwen3": ("qwen3", {"head_dim": 8, "num_key_value_heads": 3}),
}


def build(variant, **overrides):
    import torch
    import transformers

    model_type, settings = VARIANTS[variant]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings | overrides)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():  # fresh biases are 0 and norms 1, which would hide their misuse
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.25)
    return model.eval()


def load(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder).float().eval()


def summed_loss(model, row):
    import torch

    ids = torch.tensor([[*row["input_ids"], *row["labels"]]])
    labels = torch.tensor([[*[-100] * len(row["input_ids"]), *row["labels"]]])
    return model(input_ids=ids, labels=labels).loss * len(row["labels"])


def gradients(model, rows):
    """The mean loss over the summaries' tokens, and its gradient by parameter name."""
    model.zero_grad()
    loss = sum(summed_loss(model, row) for row in rows) / sum(len(row["labels"]) for row in rows)
    loss.backward()
    return loss.item(), {name: p.grad.numpy() for name, p in model.named_parameters() if p.grad is not None}


def continuations(model, prompts, **settings):
    import torch

    found = []
    for prompt in prompts:
        ids = torch.tensor([list(prompt)])
        found += model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[:, len(prompt) :].tolist()
    return up_to_ends(found, settings.get("eos_token_id", model.generation_config.eos_token_id))


def up_to_ends(rows, ends):
    places = (np.flatnonzero(np.isin(row, ends)) for row in rows)
    return [list(row[: end[0] + 1] if len(end) else row) for row, end in zip(rows, places, strict=True)]


CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def asked(text):
    """The user's turn, with the default instruction."""
    return f"{text}\n\n{INSTRUCTION.strip()}"


def chat_tokenizer(texts, template=CHAT_TEMPLATE, specials=(), size=400):
    """Byte pairs, learnt from these texts. It has no pad token, as Llama 3's has none."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": ["<|none|>", "<|start|>", "<|end|>", *specials], "show_progress": False}
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, **options))
    names = {"bos_token": "<|start|>", "eos_token": "<|end|>", "model_input_names": ["input_ids", "attention_mask"]}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **names)


def save_chat_model(folder):
    texts = [f"{row.text} {row.references[0]}" for row in read_examples(ENGLISH / "train.jsonl")]
    tokenizer = chat_tokenizer([*texts, *[INSTRUCTION, "Yes", "No"] * 50], size=700)
    tokenizer.save_pretrained(folder)
    build("llama-3", vocab_size=len(tokenizer)).save_pretrained(folder)
    return folder


def save_seeing_model(folder):
    """With SmolVLM's tokenizer and processor."""
    import torch
    import transformers

    source = hub.model_folder(SMOLVLM, weights=False)
    config = json.loads((source / "config.json").read_bytes())
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    config["text_config"] |= sizes | {"num_key_value_heads": 1, "head_dim": 8, "initializer_range": 0.3}
    config["vision_config"] |= sizes | {"image_size": 32, "patch_size": 4}
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(transformers.Idefics3Config.from_dict(config)).float()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    model.save_pretrained(folder)
    shutil.copy(source / "generation_config.json", folder)
    processor = transformers.AutoProcessor.from_pretrained(source, image_seq_len=4)
    processor.image_processor.size, processor.image_processor.max_image_size = (
        {"longest_edge": 64},
        {"longest_edge": 32},
    )
    processor.save_pretrained(folder)
    return folder
