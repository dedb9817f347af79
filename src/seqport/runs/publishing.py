"""The model card, and uploading a run to the Hugging Face Hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from seqport.errors import explained
from seqport.version import __version__

# Predictions and the report quote the user's data, and the settings name their files.
_PRIVATE = [".*", "checkpoint-*", "*predictions.*", "report.html", "run_settings.json", "runs/*"]
_AS_THE_HUB_NAMES_THEM = {"finetuned_from": "base_model", "dataset_tags": "datasets"}  # transformers' arguments


def model_card(
    name: str, base_model: str, settings: Mapping[str, Any], results: Mapping[str, Any], metadata: Mapping[str, Any]
) -> str:
    header: dict[str, Any] = {"pipeline_tag": "summarization", "tags": ["seqport"]}
    if base_model and not Path(base_model).exists():
        header["base_model"] = base_model
    source = header.get("base_model") or Path(base_model).name
    lines = [f"# {name}", "", f"A summarizer tuned{f' from {source}' if source else ''} with seqport {__version__}."]
    if "aborted_at_step" in results:
        lines += ["", f"**Training was aborted at step {results['aborted_at_step']}, before its planned end.**"]
    if scores := {key: x for key, x in results.items() if any(word in key for word in ("loss", "rouge", "gen_len"))}:
        lines += _table("Scores", scores)
    lines += _table("Settings", settings)
    given = {_AS_THE_HUB_NAMES_THEM.get(key, key): value for key, value in metadata.items() if value is not None}
    return f"---\n{yaml.safe_dump(header | given, allow_unicode=True)}---\n\n" + "\n".join(lines) + "\n"


def _table(title: str, values: Mapping[str, Any]) -> list[str]:
    cells = {key: f"{x:.6g}" if isinstance(x, float) else str(x).replace("|", r"\|") for key, x in values.items()}
    return ["", f"## {title}", "", "| Name | Value |", "|---|---|", *(f"| {k} | {x} |" for k, x in cells.items())]


class Repository:
    """A repository on the hub, created if it is not there."""

    def __init__(self, name: str, token: str | None, private: bool | None) -> None:
        from huggingface_hub import HfApi

        self._hub = HfApi(token=token)
        with explained(f"Could not create {name} on the hub", "Check `hub_model_id`, `hub_token` and the network."):
            self.name = self._hub.create_repo(name, private=private, exist_ok=True).repo_id

    def upload(self, folder: Path, message: str) -> str:
        with explained(f"Could not upload to {self.name}", f"Nothing is lost: the model is in {folder}."):
            commit = self._hub.upload_folder(
                repo_id=self.name, folder_path=folder, commit_message=message, ignore_patterns=_PRIVATE
            )
        return str(commit.commit_url)
