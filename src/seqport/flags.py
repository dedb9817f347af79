"""Dataclass fields that double as command-line flags, and their values."""

from dataclasses import field
from typing import Any


def flag(default: Any, description: str, **argparse_options: Any) -> Any:
    return field(default=default, metadata={"help": description, **argparse_options})


def as_list(value: Any) -> list[Any]:
    """A setting that takes None, one value or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def first_set(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
