"""Progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from keras_interest._text import printable

_SECONDS_BETWEEN_LINES = 60

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, verbose: bool) -> None:
    """Print a line, if `verbose`."""
    if verbose:
        _console.print(printable(message))


@contextmanager
def progress_bar(description: str, total: int, verbose: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the steps done. A terminal gets a bar, and a log a few lines."""
    last_line = time.monotonic()

    def show(done: int) -> None:
        nonlocal last_line
        progress.update(task, completed=done)
        if not _console.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"  {description}: step {done:,} of {total:,}", verbose)

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not (verbose and _console.is_terminal),
    ) as progress:
        task = progress.add_task(description, total=total)
        yield show


class PredictProgress(keras.callbacks.Callback):
    """Tells a bar how many batches of `predict` are done."""

    def __init__(self, show: Callable[[int], None]) -> None:
        super().__init__()
        self.show = show

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        self.show(batch + 1)
