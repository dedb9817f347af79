"""Ranks on this machine, under a framework's own launcher."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.devices.tiny import ROOT

HOST = "127.0.0.1"


def command_for(backend, folder, count=2):
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    # Paddle's launcher writes the whole environment into its logs, so they go to the test's own folder.
    address, logs = [f"--master_addr={HOST}", f"--master_port={port}"], f"--log_dir={folder / 'logs'}"
    if backend.name == "torch":
        return ["-m", "torch.distributed.run", f"--nproc_per_node={count}", f"--local_addr={HOST}", *address]
    if backend.name == "mindspore":
        workers = [f"--worker_num={count}", f"--local_worker_num={count}", "--join=True"]
        return ["-c", "from mindspore.parallel.cluster.run import main; main()", *workers, *address, logs]
    places = [f"--nproc_per_node={count}", f"--master={HOST}:{port}", f"--host={HOST}"]
    return ["-m", "paddle.distributed.launch", *places, logs]


def launch_ranks(backend, folder, *script, count=2, patience=300):
    """The launcher's exit status and output. Running out of patience is a failure."""
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "GLOO_SOCKET_IFNAME": "lo",
        "POD_IP": HOST,
    }
    log = folder / "launcher.log"
    command = [sys.executable, *command_for(backend, folder, count), *map(str, script)]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as job,
    ):
        try:
            job.wait(patience)
        finally:
            job.send_signal(signal.SIGINT)  # if it still runs: on this one, each launcher ends its ranks
    return job.returncode, log.read_text(encoding="utf-8", errors="replace")
