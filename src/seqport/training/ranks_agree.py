"""Ranks that were started with different data, settings or models stop before they mix their results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqport import identity
from seqport.errors import UsageError
from seqport.models.parameters import weight_summary
from seqport.models.protocol import OptionalMembers
from seqport.training import datasets
from seqport.training.arguments import Seq2SeqTrainingArguments

_DATA = "data (the rows, the tokenizer, the prompt or the lengths)"
_OF_ONE_MACHINE = ["output_dir", "logging_dir", "run_name", "local_rank", "resume_from_checkpoint"]
_OF_ONE_MACHINE += ["log_level", "disable_tqdm", "report_to", "dataloader_num_workers"]


def check(model: Any, args: Seq2SeqTrainingArguments, data: Sequence[Any]) -> None:
    ranks, members = model.backend.ranks, OptionalMembers.of(model)
    if ranks.size == 1:
        return
    parameters = model.trainable_parameters()
    facts = {
        _DATA: (rows := list(map(datasets.fingerprint, data))),
        "model": [members.fingerprint, {name: tuple(x.shape) for name, x in parameters.items()}],
        **{f"`{name}`": value for name, value in args.to_dict().items() if name not in _OF_ONE_MACHINE},
    }
    own = {name: identity.digest(repr(value))[:12] for name, value in facts.items()}
    first = ranks.ask_first(lambda: own)
    differences = [name for name in first if own.get(name) != first[name]]
    if _DATA in differences and rows != list(map(datasets.fingerprint, data)):  # it draws new rows at each reading
        differences.remove(_DATA)
    # Random weights may differ, as may a few new tensors on a pretrained model: all ranks take the first one's.
    weights = weight_summary(model.backend, parameters) if members.name_or_path else []
    expected = ranks.ask_first(lambda: weights)
    if weights and len(weights) == len(expected) and np.isclose(weights, expected, rtol=1e-4).mean() < 0.5:
        differences.append("model's weights")
    by_rank = enumerate(ranks.gather(differences))
    if odd := [f"Rank {rank} differs from rank 0 in its {', '.join(names)}." for rank, names in by_rank if names]:
        raise UsageError(f"{' '.join(odd[:4])} Start every machine with the same files and command.")
