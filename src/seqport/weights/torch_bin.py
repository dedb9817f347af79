"""Read what `torch.save` wrote (pytorch_model.bin) without torch, in the zip or the legacy format."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from seqport.weights import inert_pickle
from seqport.weights.inert_pickle import ByteRange, Call, Global, PersistentId, Refused, StoredArray
from seqport.weights.lazy import LazyArrays, numpy_dtype

_DTYPES: dict[str, Any] = {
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
_ALLOWED = {_TENSOR, _PARAMETER, *_DTYPES}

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
    with inert_pickle.open_pickled(path) as file:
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
    if inert_pickle.load(file, ()) != _LEGACY_MAGIC:
        raise ValueError("it does not start as torch's files do")
    for _ in ("version", "machine"):
        inert_pickle.load(file, ())
    tensors = _read_state_dict(file)
    itemsizes = {tensor.storage_key: tensor.dtype.itemsize for tensor in tensors.values()}
    storages = {}
    for key in inert_pickle.load(file, ()):
        if not isinstance(key, str) or key not in itemsizes:
            raise ValueError("it lists a storage that no tensor uses")
        size = int.from_bytes(file.read(8), "little") * itemsizes[key]
        storages[key] = ByteRange(file.tell(), size)
        file.seek(size, os.SEEK_CUR)
    return tensors, storages


def _read_state_dict(file: BinaryIO) -> dict[str, _Tensor]:
    state_dict = inert_pickle.load(file, _ALLOWED)
    if not isinstance(state_dict, dict):
        raise Refused("something other than a dictionary of tensors")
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
            return _Tensor(key, numpy_dtype(_DTYPES[kind]), tuple(shape), tuple(strides), offset)
    raise ValueError(f"the storage of {name!r} is malformed")
