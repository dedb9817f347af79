"""pytorch_model.bin and model_state.pdparams, as written by the real frameworks in other processes."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 (Importing it teaches NumPy the name "bfloat16".)
import numpy as np
import pytest

from seqport.errors import UsageError
from seqport.weights import read_weights
from seqport.weights.pickles import read_pdparams, read_torch_bin
from tests.weights.write_pickles import DTYPES, GRID, views

EXPECTED = views(GRID) | {dtype: GRID.astype(dtype) for dtype in DTYPES}
EXPECTED_FROM_TORCH = EXPECTED | {"expanded": np.tile(GRID[1], (5, 1)), "parameter": GRID}


def run_script(name, *arguments):
    command = [sys.executable, Path(__file__).with_name(name), *arguments]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=one_thread)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pickles")
    for framework in ("torch", "paddle"):
        run_script("write_pickles.py", framework, folder)
    return folder


def assert_same(found, expected):
    assert set(found) == set(expected)
    for name, array in found.items():
        np.testing.assert_array_equal(array, expected[name], strict=True, err_msg=name)
        assert array.flags.c_contiguous and array.flags.writeable


@pytest.mark.parametrize("name", ["zip", "legacy", "zip-protocol4", "legacy-protocol4"])
def test_shared_strided_and_half_precision_tensors_are_rebuilt(files, tmp_path, name):
    shutil.copy(files / f"{name}.bin", tmp_path / "pytorch_model.bin")
    assert_same(read_weights(tmp_path), EXPECTED_FROM_TORCH)


def test_torch_shards_read_as_one(files):
    assert_same(read_weights(files), EXPECTED_FROM_TORCH)


@pytest.mark.parametrize("protocol", [2, 4])
def test_paddle_arrays_are_rebuilt(files, protocol):
    assert_same(read_pdparams(files / f"protocol{protocol}.pdparams"), EXPECTED)


def test_a_paddle_layer_keeps_its_names_and_layout(files):
    assert_same(read_pdparams(files / "layer.pdparams"), {"weight": GRID, "bias": np.zeros(6, np.float32)})


@pytest.mark.parametrize("layout", ["zip", "legacy"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("module", "'torch.nn.modules.linear.Linear', which is refused"),
        ("nested", "the entry 'weights', not a tensor"),
        ("vast", "far larger than its storage"),
    ],
)
def test_anything_but_plain_tensors_is_refused_by_name(files, layout, content, message):
    with pytest.raises(UsageError, match=message):
        read_torch_bin(files / f"{layout}-{content}.bin")


@pytest.mark.parametrize("read", [read_torch_bin, read_pdparams])
def test_code_in_a_file_is_not_run(tmp_path, read):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "weights").write_bytes(pickle.dumps({"a": MakesFolder()}))
    with pytest.raises(UsageError, match=r"mkdir', which is refused"):
        read(tmp_path / "weights")
    assert not (tmp_path / "ran").exists()


def test_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "weights").write_bytes(pickle.dumps({"a": np.array([None])}, protocol=4))
    with pytest.raises(UsageError, match="the entry 'a', not an array"):
        read_pdparams(tmp_path / "weights")


def test_a_tensor_cannot_reach_beyond_its_storage(files, tmp_path):
    four_by_six, five_by_six = b"K\x04K\x06\x86", b"K\x05K\x06\x86"
    (tmp_path / "weights").write_bytes((files / "legacy.bin").read_bytes().replace(four_by_six, five_by_six))
    with pytest.raises(UsageError, match="beyond its storage"):
        read_torch_bin(tmp_path / "weights")


@pytest.mark.parametrize("name", ["zip.bin", "legacy.bin"])
def test_a_truncated_file_is_noticed_on_opening(files, tmp_path, name):
    (tmp_path / name).write_bytes((files / name).read_bytes()[:-30])
    with pytest.raises(UsageError, match=f"{name} is truncated"):
        read_torch_bin(tmp_path / name)


@pytest.mark.parametrize("name", ["zip.bin", "legacy.bin", "protocol2.pdparams", "protocol4.pdparams"])
def test_a_mutated_file_is_read_or_refused_within_memory_and_time(files, tmp_path, name):
    read, refused = map(int, run_script("mutate.py", files / name, tmp_path / name).split())
    assert read > 0 and refused > 0
