"""The errors that a user can cure. Anything else that escapes is a fault of ours.

The library's messages name an argument in backticks, as `max_steps` or `optim="adafactor"`. A script or command that
has a flag for it shows the flag instead: see `console.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from seqport import redaction

MOST_ROWS = 1_000_000  # in a batch


class UsageError(ValueError):
    """A mistake in settings or input. The message names the cause and the cure; scripts exit with 2."""


class NotFiniteError(UsageError):
    @classmethod
    def of(cls, what: str, dtype: str) -> "NotFiniteError":
        overflow = "float16 is overflowing: use `bf16`, or neither."
        damage = "Check the weights, and lower `learning_rate` if training made them so."
        cure = overflow if dtype == "float16" else damage
        return cls(f"{what} is not finite, so the results would mean nothing. {cure}")


def check_counts(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and (type(value) is not int or value < 1):
            raise UsageError(f"`{name}` must be a whole number of at least 1, not {value!r}.")
        if name.endswith("batch_size") and isinstance(value, int) and value > MOST_ROWS:
            raise UsageError(f"`{name}` must be {MOST_ROWS:,} at most, not {value:,}.")


@contextmanager
def explained(failure: str, cure: str) -> Iterator[None]:
    """Turn any error in the block into a UsageError. It is for libraries whose errors have no common base."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        cause = redaction.hidden(" ".join(str(error.__cause__ or error).split()))[:300]
        raise UsageError(f"{failure} ({type(error).__name__}: {cause}). {cure}") from error
