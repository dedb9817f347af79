"""Group relative policy optimization (arXiv 2402.03300): favour the better of a source's own samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport import seeding
from seqport.backends import IGNORED_LABEL
from seqport.data.datasets import Dataset
from seqport.errors import UsageError
from seqport.generation.config import SAMPLING, GenerationConfig
from seqport.inference.batches import chunks
from seqport.models.dropout import Dropout
from seqport.models.protocol import Batch
from seqport.objectives.rewards import Rewarded
from seqport.objectives.whole_summaries import (
    Reader,
    Rows,
    StartingWeights,
    UnusableRowError,
    lengths_of,
    token_log_probs,
    with_summaries,
)
from seqport.training.objective import Loss, Setup

_SMALLEST_SPREAD = 1e-4  # of a group's rewards
Rollout = dict[str, Any]  # a source's "samples", their "rewards" and, to be used again, their "log_probs" when drawn


@dataclass(eq=False)
class Grpo(Rewarded):
    reward: str
    num_candidates: int
    beta: float
    epsilon: float
    num_iterations: int

    metrics = ("reward", "kl", "length", "clipped")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.repeats = self.num_iterations
        self._search = _sampling(setup.args.generation_settings())
        self._start = StartingWeights(setup.model) if self.beta else None
        self._rollouts: dict[str, Rollout] = {}  # The key is the row's place.
        self._are_spent = False

    def read(self, reader: Reader, place: int) -> tuple[str, ...]:
        references = reader.example(place).references
        if self.score.needs_references and not references:
            raise UnusableRowError("no reference for ROUGE")
        return references

    def rows(self, dataset: Dataset, warn: bool = True) -> Rows:
        self._rollouts = {}
        return super().rows(dataset, warn)

    def prepare(self, model: Any, batches: list[Batch], step: int) -> list[Batch]:
        kept = self._rollouts if step % self.repeats else {}
        is_new = any(str(item.place) not in kept for batch in batches for item in batch["items"])
        rollouts = self._sampled(model, batches, step) if self.backend.ranks.total([is_new])[0] or not kept else kept
        self._rollouts, self._are_spent = rollouts, (step + 1) % self.repeats == 0
        prepared = [self._with_rollouts(model, batch, rollouts) for batch in batches]
        if self._start is None:
            return list(prepared)
        with self._start.restored():
            return [batch | {"at_start": token_log_probs(model, batch)} for batch in prepared]

    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> Loss:
        backend, rewards = self.backend, batch["rewards"]  # [rows, samples]
        spread = rewards.std(1, ddof=1, keepdims=True) + _SMALLEST_SPREAD
        advantages = ((rewards - rewards.mean(1, keepdims=True)) / spread).reshape(-1, 1)
        log_probs = token_log_probs(model, batch)  # [rows * samples, length]
        when_drawn = self.floats(batch["when_drawn"]) if "when_drawn" in batch else backend.stop_gradient(log_probs)
        change = backend.exp(log_probs - when_drawn) - 1.0
        # The lesser of the ratio's gain and the clipped ratio's is the first, less whatever passes the bound.
        excess = backend.activation(change * self.floats(np.sign(advantages)) - self.epsilon, "relu")
        losses = excess * self.floats(np.abs(advantages)) - (change + 1.0) * self.floats(advantages)

        shares = self.floats(self._shares(batch["labels"]))

        def mean(by_token: Any) -> Any:
            return backend.sum(backend.reshape(by_token * shares, (len(rewards), -1)), 1)

        figures = {"reward": rewards.mean(1), "length": lengths_of(batch).mean(1), "kl": np.zeros(len(rewards))}
        losses = mean(losses)
        if self.beta:
            gap = batch["at_start"] - log_probs
            figures["kl"] = mean(backend.exp(gap) - gap - 1.0)
            losses = losses + figures["kl"] * self.beta
        return self.summed(batch, losses, **figures, clipped=mean(self.is_positive(excess)))

    def state_dict(self) -> dict[str, Any]:
        return {} if self._are_spent else self._rollouts

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollouts = state

    def _shares(self, labels: np.ndarray) -> np.ndarray:
        """Each token's weight in its row's loss. One that the settings forced was not the model's choice."""
        config, counted = self.setup.generation_config, labels != IGNORED_LABEL
        if config.forced_eos_token_id is not None:
            counted[:, config.longest - 2 :] = False
        counted[:, 0] &= config.forced_bos_token_id is None
        return counted / np.maximum(counted.sum(1, keepdims=True), 1) / self.num_candidates

    def _sampled(self, model: Any, batches: list[Batch], step: int) -> dict[str, Rollout]:
        count, seed = self.num_candidates, seeding.derive_seed(self.setup.args.seed, step, "samples")
        rollouts: dict[str, Rollout] = {}
        for batch in batches:
            samples = list(chunks(self.generated(batch, seed, **self._search, num_return_sequences=count), count))
            drawn: list[Rollout] = [{"samples": each} for each in samples]
            if self.repeats > 1:
                with self.backend.no_grad():
                    table = self.backend.to_numpy(token_log_probs(model, with_summaries(model, batch, samples)))
                for rollout, rows in zip(drawn, table.reshape(len(samples), count, -1), strict=True):
                    rollout["log_probs"] = [
                        x[: len(ids) - 1].tolist() for x, ids in zip(rows, rollout["samples"], strict=True)
                    ]
            rollouts |= {str(item.place): rollout for item, rollout in zip(batch["items"], drawn, strict=True)}

        examples = [self._rows.reader.example(int(place)) for place in rollouts for _ in range(count)]
        rewards = self.score([ids for rollout in rollouts.values() for ids in rollout["samples"]], examples)
        for rollout, own in zip(rollouts.values(), rewards.reshape(-1, count), strict=True):
            rollout["rewards"] = own.tolist()
        # Any rank may have to go on with them, after a checkpoint.
        everyones = self.backend.ranks.gather(rollouts) if self.repeats > 1 else [rollouts]
        return {place: rollout for each in everyones for place, rollout in each.items()}

    def _with_rollouts(self, model: Any, batch: Batch, rollouts: dict[str, Rollout]) -> dict[str, Any]:
        own = [rollouts[str(item.place)] for item in batch["items"]]
        found = with_summaries(model, batch, [rollout["samples"] for rollout in own])
        found["rewards"] = np.array([rollout["rewards"] for rollout in own])
        if self.repeats > 1:
            found["when_drawn"] = np.zeros(found["labels"].shape)
            found["when_drawn"][found["labels"] != IGNORED_LABEL] = [
                p for x in own for row in x["log_probs"] for p in row
            ]
        return found


def _sampling(asked: Mapping[str, Any]) -> dict[str, Any]:
    """A model's own settings are for its one best summary, and often so narrow that all samples would be alike."""
    settings = {name: asked.get(name, getattr(GenerationConfig, name, None)) for name in SAMPLING}
    if settings["top_k"] == 1 or settings["top_p"] == 0:
        raise UsageError("GRPO learns from samples that differ, and these would not. Raise `top_k` and `top_p`.")
    return settings | {"do_sample": True, "num_beams": 1, "num_beam_groups": 1, "diversity_penalty": 0.0}
