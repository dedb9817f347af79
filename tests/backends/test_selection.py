"""Choosing a framework and a device, and what the doctor says of them."""

import os
import re
import sys
from types import SimpleNamespace

import pytest

from seqport import UsageError, backends, get_backend
from seqport.backends.environment import thread_count
from seqport.backends.ranks import Ranks
from seqport.cli import main

LAUNCHES = {
    "torch": {"WORLD_SIZE": "4", "RANK": "1", "LOCAL_WORLD_SIZE": "2"},
    "mindspore": {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "2", "WORLD_SIZE": "2", "RANK": "0"},
    "paddle": {"PADDLE_TRAINERS_NUM": "4", "PADDLE_LOCAL_SIZE": "2"},
}


@pytest.fixture
def fake_torch(tmp_path, monkeypatch):
    """Puts a module with this text in torch's place, for new processes."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda text: (tmp_path / "torch.py").write_text(text, encoding="utf-8")


@pytest.mark.parametrize(("device", "hint"), [("gpu", "CUDA|gpu from"), ("cuda", "no gpu"), ("npu", "set_env.sh")])
def test_a_missing_device_is_an_error_with_a_hint(backend, device, hint):
    if backend.name != "mindspore" and get_backend(backend.name).device != "cpu":
        pytest.skip("this machine has an accelerator")
    with pytest.raises(UsageError, match=f"{hint}|already runs"):
        get_backend(backend.name, device)
    assert get_backend(backend.name, "auto").device == backend.device


@pytest.mark.parametrize("launched", LAUNCHES)
def test_a_launcher_refuses_another_framework_and_shares_out_the_cores(launched, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert thread_count() == 8
    for name, value in LAUNCHES[launched].items():
        monkeypatch.setenv(name, value)
    assert thread_count() == 4
    for other in LAUNCHES.keys() - {launched}:
        with pytest.raises(UsageError, match=f"`backend='{launched}'`"):
            get_backend(other)


@pytest.mark.parametrize("is_910b", [False, True])
def test_torch_takes_its_card_and_its_dtypes_from_what_an_ascend_reports(backend, is_910b, monkeypatch):
    """With a stand-in for torch_npu, so this tests our decisions and nothing of the device."""
    if backend.name != "torch":
        pytest.skip("the stand-in is for torch_npu")
    torch, module, told = sys.modules["torch"], sys.modules[f"{backends.__name__}.torch"], {}
    npu = SimpleNamespace(
        device_count=lambda: 2,
        set_device=lambda index: told.update(card=index),
        set_compile_mode=told.update,
        get_device_name=str,
        is_bf16_supported=lambda: is_910b,
        utils=SimpleNamespace(is_support_inf_nan=lambda: is_910b, npu_check_overflow=lambda _: True),
    )
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setattr(torch, "device", lambda kind, index: SimpleNamespace(type=kind, index=index))
    monkeypatch.setattr(module, "_join", Ranks)
    for name, value in (LAUNCHES["torch"] | {"LOCAL_RANK": "1"}).items():
        monkeypatch.setenv(name, value)

    ascend = module.TorchBackend("ascend", static_shapes=True)
    assert told == {"card": 1, "jit_compile": False}
    assert ("bfloat16" in ascend.dtypes, ascend.overflowed([None])) == (is_910b, not is_910b)
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UsageError, match="Lower --nproc_per_node"):
        module.TorchBackend("ascend", static_shapes=True)


@pytest.mark.parametrize(
    ("text", "diagnosis"),
    [
        ("raise OSError('libascendcl.so is missing')", "does not load: libascendcl.so"),
        ("import os; os._exit(139)", "crashed with status 139"),
    ],
)
def test_the_doctor_outlives_a_broken_framework(fake_torch, capsys, text, diagnosis):
    fake_torch(text)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--backend", "torch"])
    assert capsys.readouterr().out.count(diagnosis) == 1


@pytest.mark.slow
def test_the_doctor_trains_on_every_framework(capsys):
    main(["doctor"])
    printed = capsys.readouterr().out
    for name in backends.BACKENDS:
        assert re.search(rf"{name} \d\S+ on cpu .*\n  float32 +ok", printed)
