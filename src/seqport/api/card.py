"""The model card: what the model is, how to use it, how it scored, and what its run warned of."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml

from seqport.adapters import AdaptedModel
from seqport.chat import ChatTokenizer
from seqport.inference import Task
from seqport.inference.prompts import around_a_document, asking_for
from seqport.metrics.length import Limit
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.tokenization import Tokenizer
from seqport.tokenization.marks import TEMPLATE_OPTIONS
from seqport.version import __version__
from seqport.wording import printable

_AS_THE_HUB_NAMES_THEM = {"finetuned_from": "base_model", "dataset_tags": "datasets"}  # transformers' arguments
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_EARLIER_WARNINGS = re.compile(r"^## Warnings of its run\n\n(- .*\n)+\n", re.MULTILINE)
_TUNED_FROM = re.compile(r"^A summarizer tuned from .* with seqport ", re.MULTILINE)
# The card's table of settings shows these.
_TEXTS_OF_A_TASK = ["prefix", "source_template", "system_prompt", "image_column", "image_options"]
_OTHERS_OF_A_TASK = ["max_source_length", "max_target_length", "long_documents", "window_length", "num_beams"]
_OTHERS_OF_A_TASK += ["max_length", "max_words", "sentences", "teach_length"]
_ARGUMENTS = ["optim", "learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay", "max_grad_norm"]
_ARGUMENTS += ["per_device_train_batch_size", "gradient_accumulation_steps", "label_smoothing_factor", "seed"]
_ARGUMENTS += ["compute_dtype"]


class Run(NamedTuple):
    args: Any  # the training arguments
    facts: Mapping[str, Any]
    results: Mapping[str, Any]
    warned: Mapping[str, Any]  # A script has left its warnings in the run's folder.
    saved: Mapping[str, Any]


def text(
    model: Seq2SeqModel, tokenizer: Tokenizer | None, task: Task, run: Run, address: str, metadata: Mapping[str, Any]
) -> str:
    """`address` is what the snippets open, and `metadata` goes into the header."""
    members = as_model(model)
    header: dict[str, Any] = {"pipeline_tag": "summarization", "tags": ["seqport"]}
    if _HUB_NAME.fullmatch(members.name_or_path) and not Path(members.name_or_path).exists():
        header["base_model"] = members.name_or_path
    source = header.get("base_model")
    header |= {_AS_THE_HUB_NAMES_THEM.get(key, key): x for key, x in metadata.items() if x is not None}
    warnings = run.warned.get("shareable", [])
    return _TEMPLATES.get_template("card.md").render(
        name=run.args.run_name or run.args.output_path.resolve().name,
        header=yaml.safe_dump(header, allow_unicode=True),
        source=source,
        address=address,
        task=task,
        fields=task.template.fields if task.template else [],
        library=_other_library(model, tokenizer),
        is_chat=members.is_decoder_only,
        results=run.results,
        saved=run.saved,
        scores={key: x for key, x in run.results.items() if re.search("loss|rouge|gen_len|faithfulness", key)},
        settings={name: value for name, value in _settings(model, task, run).items() if value is not None},
        warnings=warnings,
        other_warnings=len(run.warned.get("warnings", warnings)) - len(warnings),
        around=around_a_document(task.prompt),
        taught=asking_for(Limit(20), task.source_prefix, is_taught=True),
        template_options=TEMPLATE_OPTIONS,
        after_template=tokenizer.after_template if isinstance(tokenizer, ChatTokenizer) else "",
        dict=dict,
        version=__version__,
    )


def without_private_parts(text: str) -> str:
    """The cards of earlier releases list every warning, with its files and row ids, and name a base model's folder."""
    text = _EARLIER_WARNINGS.sub("", text)
    return text if "\nbase_model: " in text else _TUNED_FROM.sub("A summarizer tuned with seqport ", text)


def _settings(model: Seq2SeqModel, task: Task, run: Run) -> dict[str, Any]:
    saved, backend = task.as_saved(), model.backend
    found = {**run.facts} | {name: repr(saved[name]) for name in _TEXTS_OF_A_TASK if name in saved}
    found |= {name: saved.get(name) for name in _OTHERS_OF_A_TASK}
    found |= {"backend": backend.name, "device": backend.device, "ranks": backend.ranks.size}
    return found | {name.removeprefix("compute_"): getattr(run.args, name) for name in _ARGUMENTS}


def _other_library(model: Seq2SeqModel, tokenizer: Any) -> str | None:
    """Besides seqport, the one that opens it."""
    if isinstance(tokenizer, ChatTokenizer):  # The card shows a prompt of text in a chat template, and no other.
        tokenizer = tokenizer.plain if tokenizer.chat_template and not tokenizer.sees_images else None
    if not type(tokenizer).__module__.startswith("transformers") or as_model(model).library == "paddlenlp":
        return None
    return "peft" if isinstance(model, AdaptedModel) else "transformers"


def _as_markdown(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else printable(" ".join(str(value).split()))
    return re.sub(r"[\\`*\[\]<|&~$]|(?<!\w)_", r"\\\g<0>", text)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqport.api"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"markdown": _as_markdown, "python": repr}
