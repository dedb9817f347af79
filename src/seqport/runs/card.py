"""The model card: what the model is, how to use it, how it scored, and what its run warned of."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import yaml

from seqport.data.templates import Template
from seqport.inference import inputs
from seqport.tokenization.chat import TEMPLATE_OPTIONS
from seqport.version import __version__
from seqport.wording import printable

_AS_THE_HUB_NAMES_THEM = {"finetuned_from": "base_model", "dataset_tags": "datasets"}  # transformers' arguments
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_EARLIER_WARNINGS = re.compile(r"^## Warnings of its run\n\n(- .*\n)+\n", re.MULTILINE)
_TUNED_FROM = re.compile(r"^A summarizer tuned from .* with seqport ", re.MULTILINE)


@dataclass(frozen=True)
class ModelCard:
    name: str
    base_model: str
    address: str  # what the snippets open
    library: str | None  # besides seqport, the one that opens it: "transformers", "peft" or none
    task: Mapping[str, Any]  # the prefix, the template and the source's length, as saved in config.json
    settings: Mapping[str, Any]
    results: Mapping[str, Any]
    warnings: Sequence[str]  # only those that name no file and quote no data
    other_warnings: int = 0
    is_chat: bool = False

    def text(self, metadata: Mapping[str, Any]) -> str:
        header: dict[str, Any] = {"pipeline_tag": "summarization", "tags": ["seqport"]}
        if _HUB_NAME.fullmatch(self.base_model) and not Path(self.base_model).exists():
            header["base_model"] = self.base_model
        source = header.get("base_model")
        header |= {_AS_THE_HUB_NAMES_THEM.get(key, key): x for key, x in metadata.items() if x is not None}
        template = self.task.get("source_template")
        return _TEMPLATES.get_template("card.md").render(
            vars(self),
            header=yaml.safe_dump(header, allow_unicode=True),
            source=source,
            fields=Template(template).fields if template else [],
            scores={key: x for key, x in self.results.items() if re.search("loss|rouge|gen_len|faithfulness", key)},
            unbroken_length=inputs.unbroken_length(self.task),
            template_options=TEMPLATE_OPTIONS,
            dict=dict,
            version=__version__,
        )


def without_private_parts(text: str) -> str:
    """The cards of earlier releases list every warning, with its files and row ids, and name a base model's folder."""
    text = _EARLIER_WARNINGS.sub("", text)
    return text if "\nbase_model: " in text else _TUNED_FROM.sub("A summarizer tuned with seqport ", text)


def _as_markdown(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else printable(" ".join(str(value).split()))
    return re.sub(r"[\\`*\[\]<|&~$]|(?<!\w)_", r"\\\g<0>", text)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqport.runs"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"markdown": _as_markdown, "python": repr}
