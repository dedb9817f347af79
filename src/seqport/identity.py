"""Telling whether something is still what it was. Content decides, and never a name, a path or a date."""

import ast
import functools
import hashlib
import importlib.util
import json
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_SLOW_TO_READ = 2**24  # bytes


def digest(value: Any) -> str:
    """The digest of anything that JSON can hold, which may have arrays inside it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_json).encode()).hexdigest()


def of_each(values: Iterable[Any]) -> str:
    """One digest of values that are too many to hold in memory at once."""
    running = hashlib.sha256()
    for value in values:
        running.update(json.dumps(value, sort_keys=True, default=_as_json).encode() + b"\n")
    return running.hexdigest()


def of_weights(arrays: Mapping[str, np.ndarray], *settings: object, rounded: bool = False) -> str:
    """If `rounded`, it is the same whether or not they are held in bfloat16.

    Adapters and checkpoints store this digest, so its arithmetic must never change.
    """
    running = hashlib.sha256(repr(settings).encode())
    for name in sorted(arrays):
        running.update(name.encode())
        running.update(np.ascontiguousarray(_in_bfloat16(arrays[name]) if rounded else arrays[name], "<f4").data)
    return running.hexdigest()


def of_file(path: Path) -> str:
    """A large file is read only once in a process, for as long as the file system shows no change to it."""
    status = path.stat()
    if status.st_size < _SLOW_TO_READ:
        return _of_content(path)
    return _of_large_file(path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def of_code(path: Path) -> str:
    """The digest of a Python file and of the user's own modules that it imports. Comments and layout do not count."""
    sources: dict[Path, str] = {}
    waiting = [path.resolve()]
    while waiting:
        if (file := waiting.pop()) in sources or not file.is_file():
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # A compiled module has no source to go by.
            sources[file] = of_file(file)
        else:
            sources[file] = ast.unparse(tree)
            waiting += _own_imports(tree, file)
    return digest(sorted(sources.values()))


def changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The names whose digests differ. One that either side lacks is not known to have changed."""
    return [name for name in now if name in before and before[name] != now[name]]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return {str(name): digest(item) for name, item in value.items()} if isinstance(value, Mapping) else str(value)


def _in_bfloat16(array: np.ndarray) -> np.ndarray:
    import ml_dtypes

    return array.astype(ml_dtypes.bfloat16)


@functools.lru_cache(maxsize=256)
def _of_large_file(path: Path, *state: int) -> str:
    return _of_content(path)


def _of_content(path: Path) -> str:
    running = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            running.update(block)
    return running.hexdigest()


def _own_imports(tree: ast.AST, file: Path) -> Iterator[Path]:
    """The files that these imports may name. Nothing is imported to find them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            level = node.level if isinstance(node, ast.ImportFrom) else 0
            for alias in node.names:
                parts = ".".join([*package, alias.name]).split(".")
                place = file.joinpath(*[".."] * level).resolve() if level else _home_of(parts[0])
                for part in parts if place else ():
                    assert place is not None
                    place /= part
                    yield from (place.with_name(f"{part}.py"), place / "__init__.py")


def _home_of(name: str) -> Path | None:
    """The folder that holds a top-level module, unless the module is seqport, Python's own or an installed one."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None or name == __package__:
        return None
    places = [*(spec.submodule_search_locations or ()), *([spec.origin] if spec.has_location else [])]
    home = Path(str(places[0])).resolve().parent if places else None
    if home is None or {"site-packages", "dist-packages"} & set(home.parts):
        return None
    return None if home.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) else home
