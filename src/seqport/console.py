"""How a script talks to its user: a quiet log, and an exit status with no traceback for what they can cure."""

import errno
import logging
import os
import re
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from seqport import hub, redaction
from seqport.backends import memory
from seqport.errors import UsageError
from seqport.wording import printable

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")
# Where a flag is not called what the library's argument is.
_FLAG_FOR = {"revision": "model_revision", "max_length": "generation_max_length"}
# What the system reports of the machine and of paths, as against a mistake in a program.
_CURABLE = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space, or send the output elsewhere.")
_CURABLE |= dict.fromkeys((errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR), "Choose another path.")
_CURABLE |= dict.fromkeys((errno.EACCES, errno.EROFS), "Check its permissions, or choose another path.")


def say(*lines: str) -> None:
    """Print for a person. A path or a text in these lines cannot steer the terminal."""
    print(*map(printable, lines), sep="\n")


def as_message(text: str, flags: Collection[str] = ()) -> str:
    """A warning or an error, as it is shown."""
    return printable(redaction.hidden(with_flags(text, flags)))


def with_flags(message: str, flags: Collection[str]) -> str:
    """A message of the library's, with each argument that is one of these flags spelt as that flag."""

    def spell(argument: re.Match[str]) -> str:
        name = argument[1] if argument[1] in flags else _FLAG_FOR.get(argument[1])
        if name not in flags:
            return argument[0]
        value = (argument[2] or "True").strip("\"'") or "''"
        value = f"'{value}'" if " " in value else value
        return f"--{name}" if value == "True" else f"--{name} {'false' if value == 'False' else value}"

    return _ARGUMENT.sub(spell, message)


class _AboveProgressBars(logging.Handler):
    def __init__(self, flags: Collection[str]) -> None:
        super().__init__()
        self._flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(label + as_message(record.getMessage(), self._flags), file=sys.stderr)


def set_log_level(level: str) -> None:
    """Warnings are always made, since the report carries them. The level decides which are shown."""
    number = logging.INFO if level == "passive" else getattr(logging, level.upper())
    logger = logging.getLogger("seqport")
    logger.setLevel(min(number, logging.WARNING))
    for handler in logger.handlers:
        if isinstance(handler, _AboveProgressBars):
            handler.setLevel(number)


@contextmanager
def user_facing(flags: Collection[str]) -> Iterator[None]:
    """Exit with 2 on a UsageError, and with 128 plus the signal on SIGINT or SIGTERM."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as that torch is missing
    logger = logging.getLogger("seqport")
    level, propagates = logger.level, logger.propagate
    handler = _AboveProgressBars(flags)
    logger.addHandler(handler)
    logger.propagate = False  # the frameworks put handlers on the root logger
    set_log_level("passive")
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with hub.asking_once(), _flushing():
            yield
    except Exception as error:
        if not (message := _explanation(error)):
            raise
        print(f"error: {as_message(message, flags)}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


@contextmanager
def _flushing() -> Iterator[None]:
    """Python would find out only as it exits that standard output takes no more, and print a traceback."""
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError as error:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):  # The reader has had enough, as `head` does.
                raise SystemExit(128 + signal.SIGPIPE) from None
            raise


def _explanation(error: Exception) -> str | None:
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError) and error.errno in _CURABLE:
        failure = f"Cannot use {str(error.filename)[:200]}" if error.filename else "Cannot write the output"
        return f"{failure} ({error.strerror}). {_CURABLE[error.errno]}"
    if advice := memory.advice_in(error):
        return advice
    return "Memory has run out. Lower the batch size or the lengths." if isinstance(error, MemoryError) else None
