"""The examples to train on, evaluate on and predict for, as `DataArguments` describes them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqport.data.arguments import DataArguments
from seqport.data.converting import RowRequest
from seqport.data.examples import Example, ExampleList
from seqport.data.held_out import HeldOut
from seqport.data.hub_datasets import dataset_table, open_dataset
from seqport.data.reading import collect_examples, read_tables
from seqport.data.sources import find_files
from seqport.errors import UsageError

Adapt = Callable[[str, RowRequest], RowRequest]  # changes how a split's columns are found


class _Split(NamedTuple):
    purpose: str
    argument: str
    hub_names: tuple[str, ...]

    @property
    def cure(self) -> str:
        return f"`{self.argument}`" + " or `validation_split`" * (self.argument == "validation_file")


_SPLITS = {
    "train": _Split("train on", "train_file", ("train",)),
    "eval": _Split("evaluate on", "validation_file", ("validation", "valid", "val", "dev")),
    "predict": _Split("predict for", "test_file", ("test",)),
}


def check_splits(arguments: DataArguments, splits: Collection[str]) -> None:
    """That each has its files, before any long read or download."""
    if unknown := set(splits) - set(_SPLITS):
        raise ValueError(f"Unknown splits {sorted(unknown)}: choose from {list(_SPLITS)}.")
    for name in splits:
        split = _SPLITS["train" if name == "eval" and arguments.validation_split is not None else name]
        if paths := getattr(arguments, split.argument):
            find_files(paths)
        elif not arguments.dataset_name:
            raise UsageError(f"There is nothing to {_SPLITS[name].purpose}. Pass {split.cure}, or `dataset_name`.")


def load_splits(
    arguments: DataArguments,
    splits: Collection[str],
    *,
    seed: int,
    cache_dir: str | Path | None = None,
    token: str | bool | None = None,
    adapt: Adapt = lambda split, request: request,
    held_out: HeldOut | None = None,
) -> dict[str, Sequence[Example]]:
    """The wanted ones of "train", "eval" and "predict", each cut to its `max_*_samples`.

    `held_out` is what the model remembers of earlier splits. It learns of this one.
    """
    held_out = held_out or HeldOut()
    check_splits(arguments, splits)
    wanted = [name for name in _SPLITS if name in splits]

    @functools.cache
    def dataset() -> Mapping[str, Any]:
        return open_dataset(str(arguments.dataset_name), arguments.dataset_config_name, cache_dir, token)

    parts = {}
    if arguments.validation_split is not None and {"train", "eval"} & set(wanted):
        # Also when only one part is wanted: a later evaluation must not meet rows that were trained on.
        parts = held_out.split(_load(arguments, "train", dataset, None, adapt), arguments.validation_split, seed)
    loaded: dict[str, Sequence[Example]] = {}
    for name in wanted:
        most = getattr(arguments, f"max_{name}_samples")
        loaded[name] = parts[name][:most] if name in parts else _load(arguments, name, dataset, most, adapt)
    if "train" in loaded and not parts:
        held_out.note_training_on(loaded["train"])
    return loaded


def _load(
    arguments: DataArguments, name: str, dataset: Callable[[], Mapping[str, Any]], most: int | None, adapt: Adapt
) -> ExampleList:
    split = _SPLITS[name]
    # Training shows no ids, so its files need not have the column.
    id_column = None if name == "train" and arguments.validation_split is None else arguments.id_column
    columns = (arguments.text_column, arguments.summary_column, id_column)
    request = RowRequest(
        *columns, name != "predict", arguments.summary_lists, arguments.source_template, arguments.image_column
    )
    request = adapt(name, request)
    if paths := getattr(arguments, split.argument):
        tables = read_tables(paths, request, arguments.encoding, arguments.delimiter)
        return collect_examples(tables, request, most)
    for hub_name in split.hub_names:
        if hub_name in dataset():
            table = dataset_table(dataset()[hub_name], f"{arguments.dataset_name} ({hub_name})")
            return collect_examples([table], request, most)
    raise UsageError(
        f"{arguments.dataset_name} has no {split.hub_names[0]} split to {split.purpose}, "
        f"only {', '.join(dataset())}. Pass {split.cure}."
    )
