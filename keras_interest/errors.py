"""The errors that the command line shows as a message, without a traceback."""

from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


def argument(flag: str, keyword: str | None = None) -> str:
    """Name an argument in a message as its reader writes it: as the `flag`, or as in Python.

    Examples:
        >>> argument("--item-vectors"), argument("--overwrite", "overwrite=True")
        ('`item_vectors=`', '`overwrite=True`')
    """
    keyword = keyword or flag.removeprefix("--").replace("-", "_") + "="
    return flag if on_command_line.get() else f"`{keyword}`"


def overwrite_argument() -> str:
    """Name the argument that lets a command replace earlier results."""
    return argument("--overwrite", "overwrite=True")


class InputError(ValueError):
    """A file, setting or request can't be used. The message gives the cause and the remedy."""


class ExportError(RuntimeError):
    """The SavedModel could not be written, or doesn't score as the model does."""


class ServingError(RuntimeError):
    """A served model failed, could not be reached, or didn't answer in time."""


class PromotionError(RuntimeError):
    """A run isn't fit to go live, and wasn't exported. The message gives the reason."""
