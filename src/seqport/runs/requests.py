"""Asking a run to save or stop from outside: by a signal, or by a file in its output folder."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from seqport.runs.contents import REQUESTS
from seqport.runs.folder import RunFolder


class Interrupted(SystemExit):
    """Ends the process with 128 plus the signal, as a shell would report it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)


class Request(NamedTuple):
    signal: int  # 0 for none
    save_now: bool
    abort: bool


class Requests:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hold SIGTERM and SIGINT until the next `poll`. Only the main thread can."""
        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._hold) for number in numbers}
        try:
            yield
        finally:
            self.signal = 0
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def poll(self) -> Request:
        """What any rank has been asked, so that all act at the same step."""
        asked = map(self._folder.take_request, REQUESTS)
        number, save_now, abort = self._folder.ranks.largest([self.signal, *asked])
        return Request(int(number), bool(save_now), bool(abort))

    def _hold(self, number: int, frame: FrameType | None) -> None:
        # A launcher passes the terminal's Ctrl-C on to its ranks, so there a second one is no sign of impatience.
        is_alone = self._folder.ranks.size == 1
        if number == signal.SIGINT and self.signal and is_alone:
            raise Interrupted(number)
        if not self.signal:  # os.write, because the interrupted code may be holding sys.stderr
            way_out = b" Press Ctrl-C again to stop at once, without saving." if is_alone else b""
            os.write(2, b"\nStopping after this step." + way_out + b"\n")
        self.signal = self.signal or number
