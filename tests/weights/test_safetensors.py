import errno
import json
import resource
import signal

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from seqport.errors import UsageError
from seqport.weights import read_safetensors, read_weights, write_safetensors

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    "array",
    [
        GRID,
        GRID.T,
        GRID[:, ::2],
        GRID[:0],
        np.array(3),
        GRID.astype(np.float16),
        GRID.astype(ml_dtypes.bfloat16),
    ],
)
def test_arrays_come_back_as_they_were_written(tmp_path, array):
    write_safetensors(tmp_path / "model.safetensors", {"a": array, "alias": array})
    for found in read_weights(tmp_path).values():
        np.testing.assert_array_equal(found, array, strict=True)


def test_a_written_file_is_an_ordinary_one_that_transformers_accepts(tmp_path):
    write_safetensors(tmp_path / "weights", {"a": GRID})
    (tmp_path / "plain").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    with safe_open(tmp_path / "weights", "numpy") as file:
        assert file.metadata() == {"format": "pt"}


def test_a_failed_write_keeps_its_errno_and_the_old_file(tmp_path):
    """A limit on file size stands in for a full disk."""
    path = tmp_path / "weights"
    write_safetensors(path, {"a": GRID})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            write_safetensors(path, {"a": np.zeros(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert failure.value.errno == errno.EFBIG
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_array_equal(read_safetensors(path)["a"], GRID)


def test_tensors_are_read_on_demand_and_not_kept(tmp_path):
    path = tmp_path / "weights"
    save_file({"a": GRID}, path)
    weights = read_safetensors(path)
    weights["a"][:] = -1
    np.testing.assert_array_equal(weights["a"], GRID)
    path.unlink()
    assert "a" in weights
    with pytest.raises(UsageError):
        weights["a"]


@pytest.fixture
def sharded(tmp_path):
    save_file({"a": GRID}, tmp_path / "one.safetensors")
    save_file({"b": GRID + 1}, tmp_path / "two.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    return tmp_path


def test_shards_read_as_one(sharded):
    np.testing.assert_equal(dict(read_weights(sharded)), {"a": GRID, "b": GRID + 1})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is truncated or damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is truncated or damaged"),
        (lambda path: path.write_bytes(LFS_POINTER), "is a Git LFS pointer"),
        (lambda path: save_file({"c": GRID}, path), "is .* lacks b"),
    ],
)
def test_a_bad_shard_is_named_before_anything_is_read(sharded, spoil, message):
    spoil(sharded / "two.safetensors")
    with pytest.raises(UsageError, match=f"two.safetensors {message}"):
        read_weights(sharded)


@pytest.mark.parametrize("index", ["{", "[]", '{"weight_map": {"a": 1}}', '{"weight_map": {"a": "../one"}}'])
def test_a_bad_index_is_named(sharded, index):
    (sharded / "model.safetensors.index.json").write_text(index, encoding="utf-8")
    with pytest.raises(UsageError, match=r"index\.json is truncated or damaged"):
        read_weights(sharded)


def test_a_folder_without_weights_says_what_was_expected(tmp_path):
    with pytest.raises(UsageError, match=r"no weights.*model\.safetensors"):
        read_weights(tmp_path)
