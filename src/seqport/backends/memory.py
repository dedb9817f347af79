"""Running out of memory: knowing it, saying what to lower, and going on with smaller batches."""

import ctypes
import functools
import gc
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")


@contextmanager
def advising(backend: Any, cure: str) -> Iterator[None]:
    """The framework's own error goes on, since programs catch it by its class. It takes the advice along."""
    try:
        yield
    except Exception as error:
        if backend.is_out_of_memory(error):
            advice = f"The {backend.device} has run out of memory. {cure}"
            vars(error).update(seqport_advice=advice, __notes__=[advice])
        raise


def return_freed_pages() -> None:
    """glibc keeps what was freed between blocks that live on, which after gathering layers is most of a model."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def advice_in(error: Exception) -> str | None:
    return getattr(error, "seqport_advice", None)


@dataclass
class BatchLimit:
    """The most rows that go through the model at once."""

    backend: Any
    rows: int
    may_halve: bool
    cure: str

    def attempt(self, work: Callable[[int], T]) -> T:
        """`work(rows)`, again with half as many for as long as memory runs out. It must change nothing if it fails."""
        while True:
            with advising(self.backend, self.cure):
                try:
                    return work(self.rows)
                except Exception as error:
                    if not (self.may_halve and self.rows > 1 and self.backend.is_out_of_memory(error)):
                        raise
            gc.collect()  # only now has the error let go of the tensors
            self.rows = (self.rows + 1) // 2
            logger.warning("Memory ran out. Going on with %d rows at a time.", self.rows)


def check_room(size: int) -> None:
    """For a CPU, whose system grants any request and later kills the process without a word."""
    if size > _host_memory():
        raise MemoryError(f"This needs {size / 1e9:,.1f} GB or more, and the machine has {_host_memory() / 1e9:,.1f}.")


@functools.cache
def _host_memory() -> float:
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):  # a container's
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii")))
    return min(limits)
