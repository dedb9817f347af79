"""What a trainer writes into its output folder, and uploads from it."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from seqport import upstream
from seqport.backends.ranks import Ranks
from seqport.runs import RunFolder, checkpoints, contents
from seqport.runs.handing_over import Repository
from seqport.tokenization.saving import make_portable
from seqport.training import cards
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.optimizers import Optimizer
from seqport.training.state import TrainerState


class Saving:
    """Every rank makes the same calls, and the first alone writes."""

    model: Any
    processing_class: Any
    args: Seq2SeqTrainingArguments
    state: TrainerState
    optimizer: Optimizer | None
    output_dir: Path
    _folder: RunFolder
    _ranks: Ranks
    _results: dict[str, Any]
    _notify: Callable[..., None]
    _repository: Repository | None = None

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        folder = RunFolder.at(Path(output_dir).expanduser(), self._ranks) if output_dir else self._folder
        with self._whole_model():
            (self._folder if folder.path == self.output_dir else folder).save_model(
                self._write_model, self._save_tokenizer
            )
        if self.args.push_to_hub and output_dir is None:
            self._upload("Save the model")

    def save_state(self) -> None:
        self._folder.write_json(checkpoints.STATE, dataclasses.asdict(self.state))

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        self._folder.write_json(f"{split}_results.json", metrics)
        if combined:
            earlier = self._folder.read_json(contents.ALL_RESULTS)
            others = {name: value for name, value in earlier.items() if not name.startswith(f"{split}_")}
            self._folder.write_json(contents.ALL_RESULTS, others | dict(metrics))

    def create_model_card(self, **metadata: Any) -> None:
        """Write README.md. `metadata`, such as `language` or `license`, goes into its header."""
        if self._ranks.is_first:
            address = self._repository.name if self._repository else "."
            card = cards.card_of(self, self._folder, self._results, address)
            self._folder.write(contents.CARD, card.text(metadata))

    def push_to_hub(self, commit_message: str = "End of training", **metadata: Any) -> str | None:
        """Upload the model, its results and its card. The first rank gets the commit's address."""
        upstream.TRAINER.check({name: metadata.pop(name) for name in upstream.TRAINER.names if name in metadata})
        self.save_model(self.output_dir)
        return self._upload(commit_message, **metadata)

    def _whole_model(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.optimizer is None else self.optimizer.replicas.whole()

    def _write_model(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._save_tokenizer(folder)
        make_portable(folder)

    def _save_tokenizer(self, folder: Path) -> None:
        if self.processing_class is not None:
            self.processing_class.save_pretrained(str(folder))

    def _upload(self, message: str, **metadata: Any) -> str | None:
        self.create_model_card(**metadata)
        self._notify("on_push_begin")
        return self._ranks.on_first(lambda: self._open_repository().upload(self.output_dir, message))

    def _open_repository(self) -> Repository:
        if self._repository is None:
            name = self.args.hub_model_id or self.output_dir.resolve().name
            self._repository = Repository(name, self.args.hub_token, self.args.hub_private_repo)
        return self._repository
