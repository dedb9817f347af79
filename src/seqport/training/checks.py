"""What is checked of the data before a run spends time on it: its labels, and that all ranks have the same."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqport import identity
from seqport.backends import IGNORED_LABEL, on_host
from seqport.data import datasets
from seqport.data.datasets import Dataset
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.models.parameters import weight_summary
from seqport.models.protocol import Seq2SeqModel, as_model
from seqport.tokenization import Tokenizer
from seqport.training.arguments import TrainingArguments

_SAMPLED_ROWS = 200


def sampled_labels(dataset: Dataset) -> Iterator[np.ndarray]:
    """The labels of rows from all over the data set. A stream gives none, since reading would use it up."""
    rows = datasets.spread_over(dataset, _SAMPLED_ROWS) if datasets.is_indexed(dataset) else ()
    labels = (on_host(row["labels"]) for row in rows if row.get("labels") is not None)
    return (ids[ids != IGNORED_LABEL] for ids in labels if ids.dtype.kind in "iu")


def labels_end_once(dataset: Dataset, config: GenerationConfig, tokenizer: Tokenizer | None) -> None:
    if tokenizer is None or not config.end_tokens or config.pad_token_id in config.end_tokens:
        return
    ends = [int(np.isin(ids, config.end_tokens).sum()) for ids in sampled_labels(dataset)]
    if ends.count(0) > len(ends) / 2:
        raise UsageError(
            f"Most labels lack the token on which generation stops ({config.eos_token_id}), so the model would never "
            "learn to stop. Tokenize the summaries with their special tokens."
        )
    if max(ends, default=0) > 1:
        raise UsageError(
            "Some summaries hold the end token before their end, so the model would learn to stop there. "
            f"Remove {getattr(tokenizer, 'eos_token', None) or 'it'} from their text."
        )


def largest_ids(*parts: Any) -> Iterator[int]:
    """The largest token id of each row. A stream cannot be read ahead, so any id may come in it."""
    for dataset in parts:
        if not datasets.is_indexed(dataset):
            yield np.iinfo(np.int32).max
            continue
        for row in (dataset[index] for index in range(len(dataset))):
            ids = [on_host(row[name]) for name in ("input_ids", "labels") if row.get(name) is not None]
            yield max((int(x.max(initial=0)) for x in ids), default=np.iinfo(np.int32).max)


_DATA = "data (the rows, the tokenizer, the prompt or the lengths)"
_OF_ONE_MACHINE = ["output_dir", "logging_dir", "run_name", "local_rank", "resume_from_checkpoint"]
_OF_ONE_MACHINE += ["log_level", "disable_tqdm", "report_to", "dataloader_num_workers"]


def ranks_agree(model: Seq2SeqModel, args: TrainingArguments, data: Sequence[Any]) -> None:
    """Ranks that were started with different data, settings or models stop before they mix their results."""
    ranks, members = model.backend.ranks, as_model(model)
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
