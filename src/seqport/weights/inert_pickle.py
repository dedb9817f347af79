"""Read a pickle as data. Nothing in it is imported or called: a call becomes a record of that call.

A restricted `pickle.Unpickler` would still let a file set attributes on whatever it is handed, and ask
for any amount of memory. Here memory stays in proportion to the file's size.
"""

import math
import os
import pickletools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from seqport.errors import UsageError
from seqport.weights.lazy import check_present, damaged


@dataclass(eq=False)
class Global:
    name: str


@dataclass(eq=False)
class Call:
    name: str
    arguments: tuple[Any, ...]
    state: Any = None


@dataclass(eq=False)
class PersistentId:
    value: Any


@dataclass(frozen=True)
class ByteRange:
    """Where some bytes lie in the file. They are left there until they are needed."""

    start: int
    size: int


class Refused(Exception):
    """The file is sound, but holds something other than plain tensors. The message says what."""


@contextmanager
def open_pickled(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and report whatever is found wrong with it meanwhile as a `UsageError`."""
    check_present(path)
    try:
        with path.open("rb") as file:
            yield file
    except Refused as refusal:
        raise UsageError(
            f"{path} holds {str(refusal)[:200]}, which is refused: only plain tensors are read from a "
            "pickle. If you trust the file, load it with its own framework and save it as safetensors."
        ) from None
    except (ValueError, TypeError, LookupError, OverflowError, OSError, DeprecationWarning) as error:
        raise damaged(path, error) from None


def load(file: BinaryIO, allowed: Collection[str]) -> Any:
    """The pickle at the file's position. It may name the `allowed` globals and `OrderedDict` alone."""
    machine = _Machine(allowed)
    bounded: Any = _BoundedFile(file)
    for opcode, argument, _ in pickletools.genops(bounded):
        if isinstance(argument, bytes):
            argument = ByteRange(file.tell() - len(argument), len(argument))
        machine.run(opcode.name, argument)
    return machine.stack.pop()


class _BoundedFile:
    """`read` allocates what it is asked for, so a damaged length must not reach it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self.readline = file.readline

    def read(self, size: int) -> bytes:
        return self._file.read(min(size, self._size))


_ORDERED_DICT = "collections.OrderedDict"
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
}


class _Machine:
    """The part of pickle's stack machine that dictionaries of tensors need."""

    def __init__(self, allowed: Collection[str]) -> None:
        self.stack: list[Any] = []
        self._stacks_below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._allowed = allowed

    def run(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _LITERALS:
                self._push(argument)
            case _ if opcode in _CONSTANTS:
                self._push(_CONSTANTS[opcode])
            case "EMPTY_LIST":
                self._push([])
            case "EMPTY_DICT":
                self._push({})
            case "MARK":
                self._stacks_below_marks.append(self.stack)
                self.stack = []
            case "TUPLE":
                self._push(tuple(self._pop_to_mark()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._pop(int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                list.extend(self.stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                if not all(isinstance(key, str | int) for key in items[::2]):
                    raise Refused("a dictionary whose keys are not names")
                dict.update(self.stack[-1], zip(items[::2], items[1::2], strict=True))
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINGET" | "LONG_BINGET":
                self._push(self._memo[argument])
            case "BINPERSID":
                self._push(PersistentId(self.stack.pop()))
            case "GLOBAL":
                self._push(self._global(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                self._push(self._global(".".join(self._pop(2))))
            case "REDUCE":
                self._push(_call(*self._pop(2)))
            case "BUILD":
                state = self.stack.pop()
                # The only other state is a state dict's `_metadata`, which holds no weights.
                if isinstance(self.stack[-1], Call):
                    self.stack[-1].state = state
            case _:
                raise Refused(f"the pickle instruction {opcode}")

    def _push(self, value: Any) -> None:
        self.stack.append(value)

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items = self.stack
        self.stack = self._stacks_below_marks.pop()
        return items

    def _global(self, name: str) -> Global:
        if name != _ORDERED_DICT and name not in self._allowed:
            raise Refused(f"a reference to {name!r}")
        return Global(name)


def _call(function: Any, arguments: Any) -> Call | dict[str, Any]:
    if not (isinstance(function, Global) and isinstance(arguments, tuple)):
        raise ValueError("a malformed call")
    return {} if function.name == _ORDERED_DICT and not arguments else Call(function.name, arguments)


_MAX_DIMENSIONS = 32
# Strides of zero repeat elements, so a few bytes could describe an array of any size.
_MAX_BYTES_BY_REPETITION = 1 << 24


def check_counts(values: Sequence[int]) -> None:
    if len(values) > _MAX_DIMENSIONS or not all(type(n) is int and 0 <= n < 1 << 48 for n in values):
        raise ValueError("a tensor has an impossible shape, stride or offset")


@dataclass(frozen=True)
class StoredArray:
    """`offset` and `strides` count elements of `storage`, which several arrays may share."""

    path: Path
    storage: ByteRange
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        for counts in (self.shape, self.strides, [self.offset]):
            check_counts(counts)
        reach = self._reach
        if reach and (self.offset + reach) * self.dtype.itemsize > self.storage.size:
            raise ValueError("a tensor reaches beyond its storage")
        size = math.prod(max(n, 1) for n in self.shape) * self.dtype.itemsize
        if size > max(self.storage.size, _MAX_BYTES_BY_REPETITION):
            raise ValueError("a tensor is far larger than its storage")

    @property
    def _reach(self) -> int:
        """The number of elements from the array's first to its last, gaps included."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else last + 1

    def read(self) -> np.ndarray:
        if not self._reach:
            return np.empty(self.shape, self.dtype)
        itemsize = self.dtype.itemsize
        size = self._reach * itemsize
        data = np.fromfile(self.path, np.uint8, size, offset=self.storage.start + self.offset * itemsize)
        if len(data) < size:
            raise damaged(self.path, "it ends inside a tensor")
        view = np.ndarray(self.shape, self.dtype, data, strides=[n * itemsize for n in self.strides])
        return np.asarray(view, order="C")
