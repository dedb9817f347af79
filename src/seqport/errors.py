"""The errors that a user can cure. Anything else that escapes is a fault of ours."""


class UsageError(ValueError):
    """A mistake in flags or input. The message names the cause and the cure; scripts exit with 2."""
