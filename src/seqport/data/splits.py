"""The examples to train on, evaluate on and predict for, and the flags that name them."""

import functools
import heapq
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from seqport import files, hub, identity, seeding
from seqport.data.columns import SUMMARY_LISTS
from seqport.data.converting import RowRequest, Template
from seqport.data.examples import Example, ExampleList
from seqport.data.formats.grids import check_delimiter
from seqport.data.reading import collect_examples, read_tables, table_of
from seqport.data.sources import check_encoding, find_files
from seqport.errors import UsageError, check_counts, explained
from seqport.flags import as_list, flag
from seqport.wording import counted

logger = logging.getLogger(__name__)


@dataclass
class DataArguments:
    """For `transformers.HfArgumentParser`. A `*_file` may also be given as one plain path."""

    dataset_name: str | None = flag(
        None, "A data set on the hub or in a folder. It supplies each split for which no file is given."
    )
    dataset_config_name: str | None = flag(None, "The configuration of --dataset_name.")
    train_file: list[str] | None = flag(
        None, "The data to train on: files or globs of tables or, with --label_with, a folder of documents."
    )
    validation_file: list[str] | None = flag(None, "The data to evaluate on: files or globs of tables.")
    test_file: list[str] | None = flag(None, "The data to summarize: files, globs or folders. It needs no summaries.")
    validation_split: float | None = flag(
        None, "Evaluate on rows held out of the training data: a share such as 0.1, or a number of rows."
    )
    text_column: str | None = flag(None, "The column that holds the documents. Default: found by its name.")
    summary_column: str | None = flag(None, "The column that holds the summaries. Default: found by its name.")
    id_column: str | None = flag(None, "The column that holds each row's id. Default: found by its name.")
    encoding: str | None = flag(None, "The encoding of text files, such as gb18030. Default: detected.")
    delimiter: str | None = flag(None, "The character between a table's cells, or 'tab'. Default: detected.")
    source_prefix: str | None = flag(
        None, "Text to put before every document, such as 'summarize: '. Pass '' for none. Default: the model's own."
    )
    max_source_length: int = flag(
        1024, "Documents are cut to this many tokens. Default: 1,024, or 16,384 with --long_documents windows."
    )
    max_target_length: int = flag(128, "Training summaries are cut to this many tokens.")
    val_max_target_length: int | None = flag(
        None, "The length limit, in tokens, of summaries in evaluation and prediction. Default: --max_target_length."
    )
    pad_to_max_length: bool = flag(False, "Pad every batch to the maximum lengths, not to its longest row.")
    ignore_pad_token_for_loss: bool = flag(True, "Leave the padding of summaries out of the loss.")
    max_train_samples: int | None = flag(None, "Train on only the first so many usable rows.")
    max_eval_samples: int | None = flag(None, "Evaluate on only the first so many usable rows.")
    max_predict_samples: int | None = flag(None, "Summarize only the first so many rows.")
    source_template: str | None = flag(
        None,
        "Build each document from several columns, as in '{query} {text}'. Pass '' for none. Default: the model's own.",
    )
    summary_lists: str | None = flag(
        None,
        "Whether a list in the summary column holds several references or the sentences of one. Default: detected "
        "where that is possible.",
        choices=SUMMARY_LISTS,
    )
    lang: str | None = flag(None, "The language of the documents and summaries, such as zh_CN. Only mBART needs it.")
    forced_bos_token: str | None = flag(None, "The token that every summary begins with. Default for mBART-50: --lang.")
    image_column: str | None = flag(
        None, "The column that holds each row's images: a path or a list of paths, relative to the data file."
    )

    def __post_init__(self) -> None:
        for name in ("train_file", "validation_file", "test_file"):
            if getattr(self, name) is not None:
                setattr(self, name, _paths(name, getattr(self, name)))
        if self.val_max_target_length is None:
            self.val_max_target_length = self.max_target_length
        check_counts(**{name: value for name, value in vars(self).items() if name.startswith(("max_", "val_max_"))})
        if self.source_template:
            Template(self.source_template)
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.delimiter is not None:
            check_delimiter(self.delimiter)
        if self.dataset_config_name and not self.dataset_name:
            raise UsageError("`dataset_config_name` needs `dataset_name`. Add that, or leave this out.")
        if self.validation_split is not None:
            self._check_validation_split(self.validation_split)

    def _check_validation_split(self, size: float) -> None:
        if not (isinstance(size, int | float) and size > 0 and (size < 1 or float(size).is_integer())):
            raise UsageError(f"`validation_split` must be a share between 0 and 1 or a number of rows, not {size!r}.")
        if self.validation_file:
            raise UsageError("`validation_split` and `validation_file` both give rows to evaluate. Keep one.")


def _paths(argument: str, given: Any) -> list[str]:
    paths = as_list(given)
    if not all(isinstance(path, str | os.PathLike) and path for path in paths):
        raise UsageError(f"`{argument}` takes the paths of files, not {given!r}.")
    return [os.fspath(path) for path in paths]


def open_dataset(
    name: str, config_name: str | None, cache_dir: str | Path | None, token: str | bool | None
) -> Mapping[str, Any]:
    """The splits of a data set on the Hub, in a folder of files, or in one that `save_to_disk` wrote."""
    try:
        import datasets
    except ImportError:
        raise UsageError('`dataset_name` needs datasets. Install it with: pip install ".[datasets]"') from None

    path = Path(name)
    if path.is_file():
        raise UsageError(f"`dataset_name` {name} is a file. Pass it as `train_file` or `test_file`.")
    cure = "Check the name and `dataset_config_name`, or pass its files with `train_file` and the like."
    with explained(f"Cannot load `dataset_name` {name}", cure):
        if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            loaded = datasets.load_from_disk(name)
            return loaded if isinstance(loaded, Mapping) else {"train": loaded}
        if path.is_dir():  # The library keeps a copy of the rows, which must be no less private than they are.
            cache_dir = files.private_cache("seqport-datasets", cache_dir)
        where = {"cache_dir": cache_dir and str(cache_dir), "token": hub.checked_token(token)}
        return datasets.load_dataset(name, config_name, **where)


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
    """Check that each of these splits has its files, before any long read or download."""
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
    held_out: "HeldOut | None" = None,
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
            records = dataset()[hub_name].with_format(None)
            table = table_of(records, f"{arguments.dataset_name} ({hub_name})", "through datasets")
            return collect_examples([table], request, most)
    raise UsageError(
        f"{arguments.dataset_name} has no {split.hub_names[0]} split to {split.purpose}, "
        f"only {', '.join(dataset())}. Pass {split.cure}."
    )


# The rows that `validation_split` holds out. A model remembers them, so it is never scored on rows that it learned.

HELD_OUT = "held_out"  # in a model's task_specific_params, which every checkpoint, adapter and export carries
_SAMPLED = 32


class _Remembered(TypedDict):
    seed: int
    count: int  # The model has never been trained on the first so many rows, in the order that the seed gives.
    sample: str  # The smallest of the documents' digests, by which an edited copy of the data is recognised.


class HeldOut:
    def __init__(
        self, splits: Mapping[str, _Remembered] | None = None, earlier: tuple[int, float] | None = None
    ) -> None:
        """`splits` are the model's, by the digest of their documents.

        `earlier` is the seed and the size with which the model's run split the same files. It serves where the model
        has no splits, because that run held nothing out or was of an earlier release.
        """
        self.splits: dict[str, Any] = {name: dict(split) for name, split in (splits or {}).items()}
        self._earlier = earlier

    def split(self, examples: ExampleList, size: float, seed: int) -> dict[str, ExampleList]:
        count = _count(size, len(examples))
        if count >= len(examples):
            raise UsageError(
                f"`validation_split={size:g}` leaves none of the {len(examples):,} rows to train on. Lower it."
            )
        digests = _digests(examples)
        name = identity.of_each(digests)
        if name in self.splits:
            seed, unseen = self.splits[name]["seed"], self.splits[name]["count"]
        elif self._sharing_rows_with(digests):
            raise UsageError(
                "The model was trained on another version of this data, so `validation_split` would hold out rows "
                "that it has learned. Restore that data, or give rows that it has not seen as `validation_file`."
            )
        elif self._earlier and not self.splits:
            seed, unseen = self._earlier[0], _count(self._earlier[1], len(examples))
        else:
            unseen = count
        if count > unseen:
            raise UsageError(
                f"`validation_split={size:g}` holds out {counted(count, 'row')}, but the model was trained on all "
                + (f"but {unseen:,} of this data. Lower it, or give" if unseen else "of this data. Give")
                + " rows that it has not seen as `validation_file`."
            )
        self.splits[name] = _Remembered(
            seed=seed, count=count, sample=" ".join(heapq.nsmallest(_SAMPLED, set(digests)))
        )
        order = seeding.permutation(len(examples), "validation split", seed).tolist()
        logger.info("Holding out %d of %d training rows for evaluation.", count, len(examples))
        return {"train": examples.select(sorted(order[count:])), "eval": examples.select(sorted(order[:count]))}

    def note_training_on(self, examples: Sequence[Example]) -> None:
        """Training without `validation_split` leaves none of these rows unseen."""
        for split in self._sharing_rows_with(_digests(examples)) if self.splits else ():
            split["count"] = 0

    def _sharing_rows_with(self, digests: Iterable[str]) -> list[_Remembered]:
        present = set(digests)
        return [split for split in self.splits.values() if not present.isdisjoint(split["sample"].split())]


def _count(size: float, rows: int) -> int:
    return max(1, round(size * rows)) if 0 < size < 1 else int(size)


def _digests(examples: Iterable[Example]) -> list[str]:
    """Rows with images may all have one text, such as a caption, so their summaries tell them apart."""
    return [identity.digest([row.text, row.references if row.images else ()])[:12] for row in examples]
