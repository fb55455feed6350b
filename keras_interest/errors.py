"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """A file, setting or request can't be used. The message gives the cause and the remedy."""
