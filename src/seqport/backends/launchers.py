"""Which launcher started this process, if any, as its environment variables tell."""

import os
from dataclasses import dataclass

COMMANDS = {"torch": "torchrun", "mindspore": "msrun", "paddle": "python -m paddle.distributed.launch"}
PATIENCE = 1800  # seconds that a rank waits for another, which may be saving, uploading or still generating


@dataclass(frozen=True)
class Launch:
    framework: str
    local_size: int  # the ranks that share this machine


def current_launch() -> Launch | None:
    """None for a process that works alone. torchrun comes last: job schedulers set its variables for any job."""
    if os.environ.get("MS_ROLE") in ("MS_WORKER", "MS_SCHED"):
        # Even one worker has to report to the scheduler. msrun does not say how many are local.
        return Launch("mindspore", _count("MS_WORKER_NUM"))
    if _count("PADDLE_TRAINERS_NUM") > 1:
        return Launch("paddle", _count("PADDLE_LOCAL_SIZE"))
    if _count("WORLD_SIZE") > 1 and "RANK" in os.environ:
        return Launch("torch", _count("LOCAL_WORLD_SIZE"))
    return None


def _count(name: str) -> int:
    value = os.environ.get(name, "")
    return max(1, int(value)) if value.isdigit() else 1
