"""Dataclass fields that double as command-line flags, and their values."""

import json
from dataclasses import field
from typing import Any

from seqport.errors import UsageError


def flag(default: Any, description: str, **argparse_options: Any) -> Any:
    return field(default=default, metadata={"help": description, **argparse_options})


def as_list(value: Any) -> list[Any]:
    """A setting that takes None, one value or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def first_set(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def json_object(name: str, text: str) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except ValueError:
        values = None
    if not isinstance(values, dict):
        raise UsageError(f"""`{name}` must be a JSON object, such as '{{"name": 1}}', not {text!r}.""")
    return values
