"""Read the weights that torch and Paddle have pickled, without either framework.

The pickle is read as data. Nothing in it is imported or called: a call becomes a record of that call. A restricted
`pickle.Unpickler` would still let a file set attributes on whatever it is handed, and ask for any amount of memory.
Here memory stays in proportion to the file's size.
"""

import math
import os
import pickletools
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from seqport.errors import UsageError
from seqport.weights.lazy import LazyArrays, check_present, damaged, numpy_dtype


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


def _load_dictionary(file: BinaryIO, allowed: Collection[str]) -> dict[Any, Any]:
    if not isinstance(found := load(file, allowed), dict):
        raise Refused("something other than a dictionary of tensors")
    return found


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


# What `torch.save` wrote (pytorch_model.bin), in the zip or the legacy format

_TORCH_DTYPES: dict[str, Any] = {
    "torch.DoubleStorage": np.float64,
    "torch.FloatStorage": np.float32,
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": "bfloat16",
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ShortStorage": np.int16,
    "torch.CharStorage": np.int8,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}
_TENSOR = "torch._utils._rebuild_tensor_v2"
_PARAMETER = "torch._utils._rebuild_parameter"
_TORCH_ALLOWED = {_TENSOR, _PARAMETER, *_TORCH_DTYPES}

_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_HEADER_SIZE = 30
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class _Tensor(NamedTuple):
    storage_key: str
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def read_torch_bin(path: str | os.PathLike[str]) -> Mapping[str, np.ndarray]:
    """A state dict's tensors, each read when it is asked for. No code from the file is run."""
    path = Path(path)
    with open_pickled(path) as file:
        is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        tensors, storages = _read_zip(file) if is_zip else _read_legacy(file)
        file_size = path.stat().st_size
        if any(place.start + place.size > file_size for place in storages.values()):
            raise ValueError("it ends inside a tensor")
        readers = {}
        for name, (key, dtype, shape, strides, offset) in tensors.items():
            if key not in storages:
                raise ValueError(f"the data of {name!r} is absent")
            readers[name] = StoredArray(path, storages[key], dtype, shape, strides, offset).read
    return LazyArrays(readers)


def _read_zip(file: BinaryIO) -> tuple[dict[str, _Tensor], dict[str, ByteRange]]:
    """An uncompressed archive of `<root>/data.pkl` and a `<root>/data/<key>` for each storage."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise ValueError(error) from None
    contents = {member.filename.partition("/")[2]: _locate(file, member) for member in members}
    if "data.pkl" not in contents:
        raise ValueError("the archive has no data.pkl")
    if "byteorder" in contents:
        file.seek(contents["byteorder"].start)
        if file.read(3) == b"big":
            raise Refused("big-endian data")
    file.seek(contents["data.pkl"].start)
    storages = {name.removeprefix("data/"): place for name, place in contents.items() if name.startswith("data/")}
    return _read_state_dict(file), storages


def _locate(file: BinaryIO, member: zipfile.ZipInfo) -> ByteRange:
    if member.compress_type != zipfile.ZIP_STORED:
        raise Refused(f"the compressed member {member.filename!r}")
    file.seek(member.header_offset)
    header = file.read(_ZIP_HEADER_SIZE)
    if not header.startswith(_ZIP_MAGIC):
        raise ValueError("the archive's directory does not match its contents")
    name_size, extra_size = (int.from_bytes(field, "little") for field in (header[26:28], header[28:30]))
    return ByteRange(file.tell() + name_size + extra_size, member.file_size)


def _read_legacy(file: BinaryIO) -> tuple[dict[str, _Tensor], dict[str, ByteRange]]:
    """Five pickles (magic number, version, machine, state dict, storage keys), then the storages."""
    if load(file, ()) != _LEGACY_MAGIC:
        raise ValueError("it does not start as torch's files do")
    for _ in ("version", "machine"):
        load(file, ())
    tensors = _read_state_dict(file)
    itemsizes = {tensor.storage_key: tensor.dtype.itemsize for tensor in tensors.values()}
    storages = {}
    for key in load(file, ()):
        if not isinstance(key, str) or key not in itemsizes:
            raise ValueError("it lists a storage that no tensor uses")
        size = int.from_bytes(file.read(8), "little") * itemsizes[key]
        storages[key] = ByteRange(file.tell(), size)
        file.seek(size, os.SEEK_CUR)
    return tensors, storages


def _read_state_dict(file: BinaryIO) -> dict[str, _Tensor]:
    state_dict = _load_dictionary(file, _TORCH_ALLOWED)
    for key in ("state_dict", "model_state_dict", "model"):  # a training loop's checkpoint, with the weights inside
        if isinstance(state_dict.get(key), dict):
            return {str(name): _tensor(name, value) for name, value in state_dict[key].items()}
    return {str(name): _tensor(name, value) for name, value in state_dict.items()}


def _tensor(name: str, value: Any) -> _Tensor:
    if isinstance(value, Call) and value.name == _PARAMETER:
        value = value.arguments[0]
    if not (isinstance(value, Call) and value.name == _TENSOR):
        raise Refused(f"the entry {name!r}, not a tensor")
    storage, offset, shape, strides, _requires_grad, _hooks, *flags = value.arguments
    if any(flags):
        raise Refused(f"the lazily negated tensor {name!r}")
    match storage:
        # The legacy format ends with a view of another storage, None since torch 0.4.
        case PersistentId(("storage", Global(kind), str(key), _device, _size, *view)) if not any(view):
            return _Tensor(key, numpy_dtype(_TORCH_DTYPES[kind]), tuple(shape), tuple(strides), offset)
    raise ValueError(f"the storage of {name!r} is malformed")


# What `paddle.save` wrote (model_state.pdparams): a pickle of NumPy arrays

_ARRAY = {"numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct"}
_PADDLE_ALLOWED = {*_ARRAY, "numpy.ndarray", "numpy.dtype", "_codecs.encode", "__builtin__.bytes"}
_PADDLE_DTYPES: dict[str, Any] = {
    **{code: code for code in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "b1")},
    # Paddle has no uint16 of its own: that is how it hands bfloat16 to NumPy.
    "u2": "bfloat16",
}
_INTERNAL_NAMES = "StructuredToParameterName@@"


def read_pdparams(path: str | os.PathLike[str]) -> Mapping[str, np.ndarray]:
    """A state dict's arrays, named and laid out as in the file. No code from the file is run."""
    path = Path(path)
    with open_pickled(path) as file:
        state_dict = _load_dictionary(file, _PADDLE_ALLOWED)
        state_dict.pop(_INTERNAL_NAMES, None)
        return LazyArrays({str(name): _reader(path, name, value) for name, value in state_dict.items()})


def _reader(path: Path, name: str, value: Any) -> Callable[[], np.ndarray]:
    if not (isinstance(value, Call) and value.name in _ARRAY):
        raise Refused(f"the entry {name!r}, not a tensor")
    _version, shape, pickled_dtype, is_column_major, data = value.state
    check_counts(shape)
    dtype = _dtype(name, pickled_dtype)
    size = math.prod(shape) * dtype.itemsize
    match data:
        case ByteRange() if data.size == size:
            axes = range(len(shape))
            strides = [math.prod(shape[:i] if is_column_major else shape[i + 1 :]) for i in axes]
            return StoredArray(path, data, dtype, tuple(shape), tuple(strides)).read
        # Protocol 2, the default of older Paddle, writes bytes as text. That has to stay in memory.
        case Call("_codecs.encode", (str(text), "latin1")) if len(text) == size:
            flat = np.frombuffer(text.encode("latin1"), dtype)
            return partial(np.array, flat.reshape(shape, order="F" if is_column_major else "C"), order="C")
        case Call("__builtin__.bytes", ()) if size == 0:
            return np.empty(shape, dtype).copy
    raise ValueError(f"the data of {name!r} does not fit its shape")


def _dtype(name: str, pickled: Any) -> np.dtype:
    match pickled:
        case Call("numpy.dtype", (str(code), *_), (_, "<" | "|", *_)) if code in _PADDLE_DTYPES:
            return numpy_dtype(_PADDLE_DTYPES[code])
    raise Refused(f"the entry {name!r}, not an array of little-endian real numbers")
