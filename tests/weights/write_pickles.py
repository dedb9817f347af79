"""Write test files with a real framework: `python write_pickles.py {torch,paddle} FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np

GRID = np.arange(24, dtype=np.float32).reshape(4, 6) - 5
DTYPES = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "bool"]


def views(grid):
    """The same expressions give torch's tensors and the NumPy arrays that they should equal."""
    return {
        "whole": grid,
        "alias": grid,
        "transposed": grid.T,
        "window": grid[1:3, 2::2],
        "permuted": grid.reshape(2, 3, 4).swapaxes(0, 1),
        "scalar": grid[2, 3, ...],
        "empty": grid[:0],
    }


def write_with_torch(folder):
    import torch

    grid = torch.tensor(GRID)
    state = torch.nn.Linear(1, 1).state_dict()  # an OrderedDict with metadata
    state.clear()
    state.update(views(grid), expanded=grid[1].expand(5, 6), parameter=torch.nn.Parameter(grid))
    state.update({dtype: grid.to(getattr(torch, dtype)) for dtype in DTYPES})
    for layout in ("zip", "legacy"):
        options = {"_use_new_zipfile_serialization": layout == "zip"}
        torch.save(state, folder / f"{layout}.bin", **options)
        torch.save(state, folder / f"{layout}-protocol4.bin", pickle_protocol=4, **options)
        torch.save(torch.nn.Linear(1, 1), folder / f"{layout}-module.bin", **options)
        torch.save({"weights": state}, folder / f"{layout}-nested.bin", **options)
        torch.save({"a": grid[0, :1].expand(1 << 40)}, folder / f"{layout}-vast.bin", **options)
    index = {"weight_map": {name: "zip.bin" if name in DTYPES else "legacy.bin" for name in state}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index), encoding="utf-8")


def write_with_paddle(folder):
    import paddle

    grid = paddle.to_tensor(GRID)
    state = {name: paddle.to_tensor(array) for name, array in views(GRID).items()}
    state |= {"transposed": grid.T} | {dtype: grid.astype(dtype) for dtype in DTYPES}
    for protocol in (2, 4):
        paddle.save(state, str(folder / f"protocol{protocol}.pdparams"), protocol=protocol)
    layer = paddle.nn.Linear(4, 6)
    layer.weight.set_value(GRID)
    paddle.save(layer.state_dict(), str(folder / "layer.pdparams"))


if __name__ == "__main__":
    {"torch": write_with_torch, "paddle": write_with_paddle}[sys.argv[1]](Path(sys.argv[2]))
