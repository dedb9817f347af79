"""The errors that a user can cure. Anything else that escapes is a fault of ours.

The library's messages name an argument in backticks, as `max_steps` or `optim="adafactor"`. A script or command that
has a flag for it shows the flag instead: see `summarization/console.py`.
"""


class UsageError(ValueError):
    """A mistake in settings or input. The message names the cause and the cure; scripts exit with 2."""
