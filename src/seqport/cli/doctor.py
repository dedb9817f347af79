"""`seqport doctor`: which frameworks and devices are here, and whether each can train."""

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

import numpy as np

from seqport.api.arguments import Seq2SeqTrainingArguments
from seqport.api.loading import AutoModelForSeq2SeqLM
from seqport.backends import BACKENDS, DEVICES, Backend, get_backend
from seqport.backends.ranks import Replicas
from seqport.errors import UsageError
from seqport.training.optimizers import create_optimizer
from seqport.version import __version__

HELP = "List this machine's frameworks, devices and precisions, and try a small training step on each."

_PATIENCE = 600  # seconds; an Ascend may have operators to compile
_MARK = "seqport finding: "
_MODEL = {"model_type": "t5", "vocab_size": 32, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_heads": 2, "num_layers": 1}
_BATCH = {"input_ids": np.arange(2, 18).reshape(2, 8), "labels": np.arange(18, 26).reshape(2, 4)}


@dataclass
class Finding:
    """What one framework did in a process of its own."""

    framework: str
    version: str = ""
    device: str = ""  # none if it could not start
    hardware: str = ""
    steps: dict[str, str] = field(default_factory=dict)  # Each dtype has "ok", or what went wrong.
    notes: list[str] = field(default_factory=list)
    crashed: bool = False

    @property
    def is_healthy(self) -> bool:
        return set(self.steps.values()) == {"ok"}

    def lines(self) -> Iterator[str]:
        where = f" on {self.device} ({self.hardware})" if self.device else ""
        yield f"{self.framework} {self.version}".strip() + where
        yield from (f"  {dtype:9} {outcome}" for dtype, outcome in self.steps.items())
        yield from (f"  {note}" for note in self.notes)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=list(BACKENDS), help="Test only this framework. Default: all that are installed.")
    add("--device", default="auto", choices=list(DEVICES), help="Test only this device. Default: all that are found.")


def run(args: argparse.Namespace) -> None:
    print(describe_machine())
    findings = []
    for name in [args.backend] if args.backend else BACKENDS:
        if importlib.util.find_spec(name) is None:
            print(f"\n{name} is not installed (pip install {BACKENDS[name]})")
            continue
        for device in (args.device, "cpu"):
            findings.append(examine(name, device))
            print("", *findings[-1].lines(), sep="\n", flush=True)
            if args.device != "auto" or findings[-1].device in ("cpu", ""):
                break
    if not findings or not all(finding.is_healthy for finding in findings):
        raise SystemExit(1)


def describe_machine() -> str:
    return f"seqport {__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}"


def examine(framework: str, device: str) -> Finding:
    """In a new process: the frameworks do not all load together, and a bad driver takes its process down."""
    command = [sys.executable, "-c", f"import {__name__} as doctor; doctor._report({framework!r}, {device!r})"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        ended = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return Finding(framework, notes=[f"It gave no answer in {_PATIENCE} seconds."], crashed=True)
    if _MARK in ended.stdout:
        return Finding(**json.loads(ended.stdout.partition(_MARK)[2].splitlines()[0]))
    last_words = ended.stderr.splitlines()[-5:]
    return Finding(framework, notes=[f"It crashed with status {ended.returncode}:", *last_words], crashed=True)


def _report(framework: str, wanted: str) -> None:
    finding = Finding(framework)
    for device in ("gpu", "ascend", "cpu") if wanted == "auto" else (wanted,):
        try:
            backend = get_backend(framework, device)
        except UsageError as reason:
            finding.notes += [line for line in str(reason).splitlines() if line not in finding.notes]
            continue
        finding.device = backend.device
        finding.hardware = f"{backend.hardware.cards} x {backend.hardware.name}"
        finding.steps = {dtype: _try_step(backend, dtype) for dtype in backend.dtypes}
        break
    finding.version = str(getattr(sys.modules.get(framework), "__version__", ""))
    print(_MARK + json.dumps(asdict(finding)), flush=True)


def _try_step(backend: Backend, dtype: str) -> str:
    try:
        model = AutoModelForSeq2SeqLM.from_config(_MODEL, backend=backend)
        parameters = model.trainable_parameters()
        with backend.autocast(dtype):
            loss, gradients = backend.value_and_grad(lambda: model.loss(_BATCH)[0], list(parameters.values()))
            optimizer = create_optimizer(Replicas(backend, parameters), Seq2SeqTrainingArguments())
            optimizer.step(gradients, 1, 1e-2, 1.0)
            model.generate(_BATCH["input_ids"], max_length=4, num_beams=2)
            before, after = (float(backend.to_numpy(x)) for x in (loss, model.loss(_BATCH)[0]))
    except Exception as error:  # whatever a vendor's library raises is the diagnosis
        return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:500]}"
    return "ok" if after < before else f"failed: an update took the loss from {before} to {after}"
