"""Uploading a run to the Hugging Face Hub."""

from pathlib import Path

from seqport.errors import explained
from seqport.runs.folder import CANDIDATES, WARNINGS

# Predictions and the report quote the user's data, and the settings and warnings name their files.
_PRIVATE = [".*", "checkpoint-*", "*predictions.*", "report.html", "run_settings.json", WARNINGS, CANDIDATES, "runs/*"]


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
