"""The flags that say which data to read and how long its rows may be."""

import os
from dataclasses import dataclass
from typing import Any

from seqport.data.columns import SUMMARY_LISTS
from seqport.data.encodings import check_encoding
from seqport.data.formats.delimited import check_delimiter
from seqport.data.templates import Template
from seqport.errors import UsageError, check_counts
from seqport.flags import as_list, flag


@dataclass
class DataArguments:
    """For `transformers.HfArgumentParser`. A `*_file` may also be given as one plain path."""

    dataset_name: str | None = flag(None, "A data set on the Hub or in a folder, for the splits that have no file.")
    dataset_config_name: str | None = flag(None, "The configuration of --dataset_name.")
    train_file: list[str] | None = flag(None, "Files or globs: CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    validation_file: list[str] | None = flag(None, "Files or globs to evaluate on.")
    test_file: list[str] | None = flag(None, "Files or globs to summarize. They need no summaries; text will do.")
    validation_split: float | None = flag(None, "Hold training rows out to evaluate on: a share below 1, or a count.")
    text_column: str | None = flag(None, "The column of documents. Default: found by its name.")
    summary_column: str | None = flag(None, "The column of summaries. Default: found by its name.")
    id_column: str | None = flag(None, "The column of ids. Default: found by its name, else the row's place.")
    encoding: str | None = flag(None, "The encoding of text files, such as gb18030. Default: detected.")
    delimiter: str | None = flag(None, "The character between cells, or 'tab'. Default: detected.")
    source_prefix: str | None = flag(None, "Put before every document. Default: the model's own; '' means none.")
    max_source_length: int = flag(1024, "Documents are cut to this many tokens. With windows, 16,384 by default.")
    max_target_length: int = flag(128, "Training summaries are cut to this many tokens.")
    val_max_target_length: int | None = flag(
        None, "The same for evaluation and prediction, and their length limit. Default: --max_target_length."
    )
    pad_to_max_length: bool = flag(False, "Pad every batch to the maximum lengths, not to its longest row.")
    ignore_pad_token_for_loss: bool = flag(True, "Leave the padding of summaries out of the loss.")
    max_train_samples: int | None = flag(None, "Train on only the first so many usable rows.")
    max_eval_samples: int | None = flag(None, "Evaluate on only the first so many usable rows.")
    max_predict_samples: int | None = flag(None, "Summarize only the first so many rows.")
    source_template: str | None = flag(
        None, "Makes each document from columns, as in '{query} {text}'. Default: the model's own; '' means none."
    )
    summary_lists: str | None = flag(
        None, "What a list in the summary column holds. Default: references, with a warning.", choices=SUMMARY_LISTS
    )
    lang: str | None = flag(None, "For mBART: the language of the documents and the summaries, such as zh_CN.")
    forced_bos_token: str | None = flag(None, "The token that every summary begins with. mBART-50's default: --lang.")
    image_column: str | None = flag(None, "The column of each row's images: a path or a list, from the file's folder.")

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
