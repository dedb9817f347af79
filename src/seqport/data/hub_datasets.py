"""`dataset_name`, through the datasets library."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqport import files, hub
from seqport.data.formats.json_rows import flatten
from seqport.data.tables import Row, Table
from seqport.errors import UsageError, explained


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


def dataset_table(rows: Any, name: str) -> Table:
    records = enumerate(rows.with_format(None), 1)
    cells = (Row(number, flatten(record, f"{name}, row {number}")) for number, record in records)
    return Table(name, "through datasets", "row", cells)
