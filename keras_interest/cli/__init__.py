"""The `keras-interest` command. It parses arguments, calls the library, and prints."""

import sys

from keras_interest._scratch import clear_scratch
from keras_interest.cli.commands import app
from keras_interest.cli.output import note
from keras_interest.data.cache import clear_stale
from keras_interest.errors import (
    ExportError,
    InputError,
    PromotionError,
    ServingError,
    on_command_line,
)
from keras_interest.progress import progress


def main() -> None:
    """Run a command. A user's mistake ends in a message and status 1."""
    token = on_command_line.set(True)
    try:
        with progress.never_silent():
            clear_scratch()
            clear_stale()
            app()
    except (InputError, ExportError, ServingError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    except PromotionError as error:
        note(f"Not promoted: {error}")
        sys.exit(1)
    except MemoryError:
        note("Error: Memory ran out. Give a shorter log, or lower batch_size or max_history.")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or f"Reading or writing failed ({error})"
        note(f"Error: {place}{cause}. Check the path, its permissions and the disk's free space.")
        sys.exit(1)
    finally:
        on_command_line.reset(token)
