"""A function that the user names as module:function. A flag or an argument may name one, but no model's file."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqport import identity
from seqport.errors import UsageError, explained


def function_named(name: str, role: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    if not (module and function):
        raise UsageError(f"The {role} must be named as module:function, such as my_code:clean. It is {name!r}.")
    if str(Path.cwd()) not in sys.path:  # A script's own folder is there, but not the one that it is run from.
        sys.path.append(str(Path.cwd()))
    # It comes first for this import alone. A user's run.py must win over ours, but their `metrics` over no library's.
    sys.path.insert(0, str(Path.cwd()))
    try:
        with explained(f"The {role} {name} cannot be loaded", "Put its file in the working folder, or on PYTHONPATH."):
            found = getattr(importlib.import_module(module), function)
    finally:
        sys.path.remove(str(Path.cwd()))
    if not callable(found):
        raise UsageError(f"The {role} {name} is not a function.")
    return found


def digests(name: str, role: str) -> list[str]:
    """The digests of the named module and of the one that defines the function, which may be an installed one."""
    modules = [inspect.getmodule(function_named(name, role)), sys.modules[name.partition(":")[0]]]
    paths = (getattr(module, "__file__", None) for module in dict.fromkeys(modules))
    return [identity.of_code(Path(path)) for path in paths if path]
