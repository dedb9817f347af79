"""How a script talks to its user: a quiet log, and an exit status with no traceback for what they can cure."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from seqport.errors import UsageError


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)


_HANDLER = _AboveProgressBars()


def set_log_level(level: str) -> None:
    logging.getLogger("seqport").setLevel("INFO" if level == "passive" else level.upper())


@contextmanager
def user_facing() -> Iterator[None]:
    """Exit with 2 on a UsageError, and with 128 plus the signal on SIGINT or SIGTERM."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as that torch is missing
    logger = logging.getLogger("seqport")
    level, propagates = logger.level, logger.propagate
    logger.addHandler(_HANDLER)
    logger.propagate = False  # the frameworks put handlers on the root logger
    set_log_level("passive")
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    except UsageError as mistake:
        print(f"error: {mistake}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        logger.removeHandler(_HANDLER)
        logger.setLevel(level)
        logger.propagate = propagates
