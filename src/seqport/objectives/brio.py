"""BRIO (arXiv 2203.16804): rank the starting model's own summaries as a reward ranks them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from seqport import identity
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data.datasets import Dataset
from seqport.errors import UsageError
from seqport.inference import batches
from seqport.models.dropout import Dropout
from seqport.models.parameters import HostView, weight_summary
from seqport.models.protocol import Batch, as_model
from seqport.objectives.rewards import Rewarded
from seqport.objectives.whole_summaries import Reader, Rows, lengths_of, summed_log_probs, with_summaries
from seqport.runs.contents import CANDIDATES
from seqport.training.objective import Loss, Setup


@dataclass(eq=False)
class Brio(Rewarded):
    reward: str
    num_candidates: int
    candidate_diversity: float
    ranking_margin: float
    ranking_length_penalty: float
    ranking_weight: float
    likelihood_weight: float

    metrics = ("likelihood_loss", "ranking_loss", "margin", "accuracy", "reward", "length")

    def start(self, setup: Setup) -> None:
        if as_model(setup.model).library:
            raise UsageError("BRIO needs seqport's diverse beam search. Use `model_source='builtin'`.")
        super().start(setup)

    def read(self, reader: Reader, place: int) -> tuple[np.ndarray]:
        return (reader.own_summary(place),)

    def rows(self, dataset: Dataset, warn: bool = True) -> Rows:
        """Each row's value becomes its rewards, its reference, and its candidates from the best down."""
        rows = super().rows(dataset, warn)
        made = self._candidates(rows)
        rows.items = [
            dataclasses.replace(item, value=(np.array(made[n]["rewards"]), *item.value, *made[n]["candidates"]))
            for n, item in enumerate(rows.items)
        ]
        return rows

    def prepare(self, model: Any, batches: list[Batch], step: int) -> list[Batch]:
        return [with_summaries(model, batch, [item.value[1:] for item in batch["items"]]) for batch in batches]

    def loss(self, model: Any, batch: Batch, dropout: Dropout | None) -> Loss:
        backend, count = self.backend, self.num_candidates
        log_probs, lengths = summed_log_probs(model, batch, dropout), lengths_of(batch)  # [rows, 1 + candidates]
        likelihood = log_probs[:, :1] * self.floats(-1 / lengths[:, :1])
        scores = log_probs[:, 1:] * self.floats(lengths[:, 1:] ** -float(self.ranking_length_penalty))

        better, worse = np.triu_indices(count, 1)
        rewards = np.array([item.value[0] for item in batch["items"]])
        is_ranked = rewards[:, better] > rewards[:, worse]  # a tie says nothing
        gaps = backend.take(scores, better, 1) - backend.take(scores, worse, 1)  # [rows, pairs]
        shortfalls = backend.activation(self.floats((worse - better)[None] * self.ranking_margin) - gaps, "relu")
        ranking = backend.sum(shortfalls * self.floats(is_ranked), 1)

        shares = self.floats(is_ranked / np.maximum(is_ranked.sum(1, keepdims=True), 1))
        return self.summed(
            batch,
            likelihood * self.likelihood_weight + ranking * self.ranking_weight,
            likelihood_loss=likelihood,
            ranking_loss=ranking,
            margin=backend.sum(gaps * shares, 1),
            accuracy=backend.sum(self.is_positive(gaps) * shares, 1),
            reward=rewards.mean(1),
            length=lengths[:, 1:].mean(1),
        )

    def _candidates(self, rows: Rows) -> dict[int, dict[str, Any]]:
        """Made once and kept as they come, so that no run makes them twice."""
        setup, ranks = self.setup, self.backend.ranks
        search = [self.reward, self.num_candidates, self.candidate_diversity, setup.args.compute_dtype]
        job = [rows.fingerprint, self._starting_model(), search, self.made_from()]
        journal = setup.folder.journal(CANDIDATES, job, setup.args.overwrite_output_dir)
        made: dict[int, dict[str, Any]] = {}
        earlier = batches.chunks(journal.entries(), 256)
        while kept := ranks.ask_first(next, earlier, None):
            made |= {row["row"]: _compact(row) for entry in kept for row in entry}
        missing = [n for n in range(len(rows)) if n not in made]
        size = setup.args.per_device_train_batch_size
        rounds = list(batches.chunks(list(batches.chunks(missing, size)), ranks.size))
        for parts in tqdm(rounds, "Making candidates", delay=2, disable=setup.args.disable_tqdm):
            own = self._searched(rows, [n for part in ranks.own(parts) for n in part], size)
            entry = [row for found in ranks.gather(own) for row in found]
            ranks.on_first(journal.append, entry)
            made |= {row["row"]: _compact(row) for row in entry}
        return made

    def _starting_model(self) -> list[Any]:
        model = self.setup.model
        members, trained = as_model(model), model.trainable_parameters()
        if hasattr(model, "adapter_config"):  # An adapter's first values may differ in their last bit between machines.
            weights: Any = [f"{x:.4g}" for x in weight_summary(self.backend, trained)]
        else:
            weights = identity.of_weights(HostView(self.backend, trained))
        return [weights, members.fingerprint, members.window_length]

    def _searched(self, rows: Rows, chosen: Sequence[int], size: int) -> list[dict[str, Any]]:
        count, found = self.num_candidates, []
        if chosen:
            batch = DataCollatorForSeq2Seq(self.setup.tokenizer, self.setup.model)([rows[n] for n in chosen])
            search = dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), count)
            with self.backend.autocast(self.setup.args.compute_dtype):
                found = self.generated(
                    batches.filled(batch, size, self.backend),
                    **search,
                    diversity_penalty=self.candidate_diversity,
                    do_sample=False,
                )[: len(chosen) * count]
        examples = [rows.reader.example(rows.items[n].place) for n in chosen]
        rewards = self.score(found, [example for example in examples for _ in range(count)]).reshape(-1, count)
        orders = np.argsort(-rewards, kind="stable")
        return [
            {"row": n, "id": example.id, "rewards": row[order].tolist(), "candidates": [own[k] for k in order]}
            for n, example, row, order, own in zip(
                chosen, examples, rewards, orders, batches.chunks(found, count), strict=True
            )
        ]


def _compact(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"candidates": [np.array(ids, np.int32) for ids in row["candidates"]]}
