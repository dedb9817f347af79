"""The public API as text. `python -m tests.surface` rewrites the files that pin and document it."""

import argparse
import dataclasses
import inspect
import pkgutil
from pathlib import Path

import seqport
from seqport.cli import COMMANDS, module_of
from seqport.summarization.parsing import MOST_NEEDED, meaning_of
from seqport.summarization.settings import FLAG_GROUPS

ROOT = Path(__file__).parents[1]
PINNED, FLAGS_PAGE = ROOT / "tests" / "public_api.txt", ROOT / "docs" / "flags.md"

MODEL = "__call__ generate loss target_logits trainable_parameters state_dict save_pretrained"
MODEL += " gradient_checkpointing_enable resize_position_embeddings resize_token_embeddings"
MODEL += " to train eval device parameters named_parameters num_parameters"
TRAINER = "train evaluate predict compute_loss get_train_dataloader save_model save_state save_metrics log log_metrics"
TRAINER += " create_model_card push_to_hub add_callback remove_callback is_world_process_zero"
TRAINER += " prediction_step get_eval_dataloader get_test_dataloader _get_train_sampler"
BACKEND = "asarray parameter to_numpy astype clone new_zeros reshape transpose concat take matmul sum mean sqrt"
BACKEND += " stop_gradient linear activation softmax log_softmax cross_entropy no_grad exp log_sigmoid"
JOB = "arguments load_model load_pretrained tokenize padding task record finish"
JOB += " training_args data_args model_args tuning_args backend tokenizer"
JOB += " script_args output_dir read_splits token_cache prediction_writer"
# Beside seqport.__all__: each module's or class's public members. docs/api.md lists the same.
MEMBERS = {
    "seqport:AutoModelForSeq2SeqLM": "from_pretrained from_config",
    "seqport:AutoTokenizer": "from_pretrained",
    "seqport:DataCollatorForSeq2Seq": "__call__",
    "seqport:Faithfulness": "compute signature",
    "seqport:GenerationConfig": "from_pretrained from_model_config save_pretrained update to_dict",
    "seqport:Rouge": "__call__ compute intervals signature",
    "seqport:Seq2SeqTrainer": TRAINER,
    "seqport:Summarizer": "__call__ summarize candidates",
    "seqport.models.encoder_decoder:EncoderDecoder": MODEL,
    "seqport.backends:Backend": BACKEND,
    "seqport.summarization": "launch",
    "seqport.summarization:Job": JOB,
    "seqport.data": "read_examples TokenizedDataset TokenCache Example inspect_data",
    "seqport.tokenization": "decode_summaries",
    "seqport.metrics": "Metric Prediction lead_sentences paired_interval EVALUATE_MODULE",
    "seqport.objectives": "Loss token_log_probs",
    "seqport:Objective": "loss start rows prepare evaluate made_from",
    "seqport.adapters": "register_adapter",
    "seqport.adapters:AdaptedModel": "merge_and_unload",
}


def public_names():
    yield from (("seqport", name) for name in seqport.__all__)
    yield from ((owner, name) for owner, names in MEMBERS.items() for name in names.split())


def member_of(owner, name):
    """None for an attribute that only an instance has."""
    return getattr(pkgutil.resolve_name(owner), name, None)


def arguments_of(member):
    if not callable(member) or member is seqport.UsageError or member is seqport.Seq2SeqTrainingArguments:
        return ""  # the arguments' fields are pinned as flags
    signature = inspect.signature(member)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def pinned_lines():
    for owner, name in public_names():
        yield f"{owner}.{name}{arguments_of(member_of(owner, name))}"
    for group in FLAG_GROUPS:
        yield from (f"run.py --{field.name} {field.default!r}" for field in dataclasses.fields(group))
    for command in COMMANDS:
        module_of(command).add_arguments(parser := argparse.ArgumentParser(add_help=False))
        yield from (f"seqport {command} {' '.join(a.option_strings) or a.dest} {a.default!r}" for a in parser._actions)


def flags_page():
    lines = [
        "# Flags",
        "",
        "The flags of `run.py`. Those under Training are also the arguments of `Seq2SeqTrainingArguments`.",
    ]
    lines += ["A boolean takes `--name` or `--name false`, and one that is true by default also `--no_name`."]
    lines += ["", f"Most runs need only these: {', '.join(f'`--{name}`' for name in MOST_NEEDED)}."]
    for group, title in FLAG_GROUPS.items():
        lines += ["", f"## {title}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        for field in dataclasses.fields(group):
            default = "" if field.default is None else f"`{str(field.default).lower()}`"
            lines.append(f"| `--{field.name}` | {default} | {meaning_of(field)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text("\n".join(pinned_lines()) + "\n", encoding="utf-8")
    FLAGS_PAGE.write_text(flags_page(), encoding="utf-8")
