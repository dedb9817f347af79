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
_FOLDERS = re.compile(r"(?<![\w:/])(?:~|\.\.?)?/(?:[^\s/]+/)+")


@dataclass(frozen=True)
class ModelCard:
    name: str
    base_model: str
    address: str  # what the snippets open
    library: str | None  # besides seqport, the one that opens it: "transformers", "peft" or none
    task: Mapping[str, Any]  # the prefix, the template and the source's length, as saved in config.json
    settings: Mapping[str, Any]
    results: Mapping[str, Any]
    warnings: Sequence[str]
    is_chat: bool = False

    def text(self, metadata: Mapping[str, Any]) -> str:
        header: dict[str, Any] = {"pipeline_tag": "summarization", "tags": ["seqport"]}
        if self.base_model and not Path(self.base_model).exists():
            header["base_model"] = self.base_model
        source = header.get("base_model") or Path(self.base_model).name
        header |= {_AS_THE_HUB_NAMES_THEM.get(key, key): x for key, x in metadata.items() if x is not None}
        template = self.task.get("source_template")
        return _TEMPLATES.get_template("card.md").render(
            vars(self),
            header=yaml.safe_dump(header, allow_unicode=True),
            source=source,
            fields=Template(template).fields if template else [],
            scores={key: x for key, x in self.results.items() if re.search("loss|rouge|gen_len|faithfulness", key)},
            warnings=[_FOLDERS.sub("", warning) for warning in self.warnings],  # the card is for other people
            unbroken_length=inputs.unbroken_length(self.task),
            template_options=TEMPLATE_OPTIONS,
            dict=dict,
            version=__version__,
        )


def _as_markdown(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else printable(" ".join(str(value).split()))
    return re.sub(r"[\\`*\[\]<|&~$]|(?<!\w)_", r"\\\g<0>", text)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqport.runs"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters |= {"markdown": _as_markdown, "python": repr}
