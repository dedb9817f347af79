"""Seq2SeqTrainingArguments: the training loop's own, and those of each add-on."""

from dataclasses import dataclass
from typing import Any

from seqport.backends import Backend
from seqport.errors import UsageError
from seqport.faithfulness import FaithfulnessArguments
from seqport.faithfulness.score import Scorer
from seqport.objectives import ObjectiveArguments
from seqport.sharding import ShardingArguments
from seqport.training.arguments import TrainingArguments


@dataclass
class Seq2SeqTrainingArguments(ShardingArguments, FaithfulnessArguments, ObjectiveArguments, TrainingArguments):
    """Each group checks its own settings. What is checked here is whether the groups go together."""

    def __post_init__(self) -> None:
        for group in (TrainingArguments, ObjectiveArguments, FaithfulnessArguments, ShardingArguments):
            group.__post_init__(self)
        if self.objective != "likelihood" and self.label_smoothing_factor:
            raise UsageError(f"`label_smoothing_factor` is for likelihood, and not for {self.objective}. Leave it out.")
        if self.faithfulness_model and not self.predict_with_generate:
            raise UsageError("`faithfulness_model` needs summaries. Leave `predict_with_generate` on.")

    def apply_to(self, backend: Backend) -> None:
        if self.fsdp and backend.shards_weights and (self.optim == "adafactor" or self.auto_find_batch_size):
            raise UsageError(
                f"On {backend.name}, `fsdp` takes neither `optim='adafactor'` nor `auto_find_batch_size`. Drop one."
            )
        super().apply_to(backend)

    def load_judge(self, backend: Backend) -> Scorer:
        """The one that is named or, if none is, the one for the language of the first texts that it gets."""
        from seqport.api.faithfulness import Faithfulness

        asking: dict[str, Any] = {"prompt": self.faithfulness_prompt, "answers": self.faithfulness_answers}
        size = self.per_device_eval_batch_size
        return Faithfulness(self.faithfulness_model, backend=backend, batch_size=size, **asking, **self.hub_options)
