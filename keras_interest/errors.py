"""The errors that the command line shows as a message, without a traceback."""


class InputError(ValueError):
    """A file, setting or request can't be used. The message gives the cause and the remedy."""


class ExportError(RuntimeError):
    """The SavedModel could not be written, or doesn't score as the model does."""


class ServingError(RuntimeError):
    """A served model failed, could not be reached, or didn't answer in time."""


class PromotionError(RuntimeError):
    """A run isn't fit to go live, and wasn't exported. The message gives the reason."""
