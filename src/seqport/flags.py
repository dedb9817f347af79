"""Dataclass fields that double as command-line flags."""

from dataclasses import field
from typing import Any


def flag(default: Any, description: str, **argparse_options: Any) -> Any:
    return field(default=default, metadata={"help": description, **argparse_options})
