"""Answers that cost time or money, kept in the user's cache so that none is paid for twice."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqport import files
from seqport.errors import UsageError

# Why an answer is of no use.
REFUSED, EMPTY, CUT, TOO_LONG, FAILED = "refused", "empty", "cut off", "too long for the model", "failed"
REJECTED = "refused by the server"
MAY_PASS = (FAILED, REJECTED, TOO_LONG)  # These depend on the server and the account, so the next run asks again.


class Answer(NamedTuple):
    text: str
    problem: str = ""
    seconds: float = 0.0  # how long the answer took


class KeptAnswers:
    """Answers are found by a digest of the question, so no question is stored. Threads and processes may share it."""

    def __init__(self, cache_dir: str | Path | None = None) -> None:
        self.path = files.private_cache("seqport-answers", cache_dir) / "answers.sqlite"
        self._turn = threading.Lock()
        with self._database() as database:
            database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, text, problem, seconds)")

    def get(self, key: str) -> Answer | None:
        with self._database() as database:
            found = database.execute("SELECT text, problem, seconds FROM answers WHERE key = ?", [key]).fetchone()
        return found and Answer(*found)

    def keep(self, key: str, answer: Answer) -> None:
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", [key, *answer])

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._turn, contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                yield database
        except sqlite3.Error as error:
            cure = "Free some space, move the file away if it is damaged, or choose another `cache_dir`."
            raise UsageError(f"Cannot use the answers that are kept in {self.path} ({error}). {cure}") from None
