"""Shows messages and progress bars.

Messages go to the standard logger `keras_interest`. A public function's `verbose=True` shows them,
and the bars, on standard error while it runs. Nothing below such a function knows of `verbose`.
Where `verbose` is None by default, they are shown in a notebook.
"""

import functools
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

import rich.progress
from rich.console import Console

from keras_interest._text import printable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS, _BAR = 60, 0.5, 30
_SILENT_SECONDS, _STDERR = 4.0, 2


def get_logger(name: str) -> logging.Logger:
    """Return a module's logger, which escapes any control characters in users' text."""
    logger = logging.getLogger(name)
    logger.addFilter(_make_printable)
    return logger


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


_logger = get_logger("keras_interest")


class Progress(logging.Handler):
    """A log handler that prints messages to standard error, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self._console = Console(stderr=True, force_jupyter=False, soft_wrap=True, **plain)
        self._viewers, self._counting = 0, threading.Lock()
        self._spoke, self._doing, self._drawing = time.monotonic(), "", False

    @property
    def is_shown(self) -> bool:
        """Whether a running function was asked to be verbose."""
        return self._viewers > 0

    @contextmanager
    def shown(self, verbose: bool | None) -> Iterator[None]:
        """Show messages and bars within the block if `verbose`, and otherwise change nothing."""
        verbose = _in_notebook() if verbose is None else verbose
        self._count(+bool(verbose))
        try:
            yield
        finally:
            self._count(-bool(verbose))

    def _count(self, viewers: int) -> None:
        with self._counting:
            was_shown, self._viewers = self.is_shown, self._viewers + viewers
            if self.is_shown and not was_shown:
                self._earlier = _logger.level, _logger.propagate
                _logger.addHandler(self)
                _logger.setLevel(logging.INFO)
                # TensorFlow gives the root logger a handler, which would print each line again.
                _logger.propagate = False
            elif was_shown and not self.is_shown:
                level, _logger.propagate = self._earlier
                _logger.setLevel(level)
                _logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._spoke = time.monotonic()
        is_warning = record.levelno >= logging.WARNING
        # A notebook shows standard error in red.
        show: Any = print if _in_notebook() and not is_warning else self._console.print
        show("Warning: " * is_warning + record.getMessage())

    @contextmanager
    def never_silent(self) -> Iterator[None]:
        """Within the block, write a line to standard error whenever a few seconds pass without."""
        started = self._spoke = time.monotonic()
        done = threading.Event()

        def speak() -> None:
            while not done.wait(_SILENT_SECONDS / 16):
                if self._drawing:
                    self._spoke = time.monotonic()
                elif (now := time.monotonic()) - self._spoke > _SILENT_SECONDS:
                    self._spoke = now
                    line = f"  {self._doing or 'Working'} ({now - started:.0f} s)\n"
                    with suppress(OSError):
                        os.write(stream, line.encode())

        # A copy, which goes on working while TensorFlow's own messages are discarded.
        stream, thread = os.dup(_STDERR), threading.Thread(target=speak, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            os.close(stream)

    @contextmanager
    def terminal_in_use(self) -> Iterator[None]:
        """Keep `never_silent` off a terminal on which a bar or another process shows progress."""
        earlier, self._drawing = self._drawing, self.is_shown and self._console.is_terminal
        try:
            yield
        finally:
            self._drawing, self._doing = earlier, ""

    @contextmanager
    def bar(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the steps done. It draws a bar, or logs a line a minute."""
        if self.is_shown and _in_notebook():
            yield from _notebook_bar(description, total)
            return
        drawn, last_line = self.is_shown and self._console.is_terminal, time.monotonic()

        def advance(done: int) -> None:
            nonlocal last_line
            bars.update(task, completed=done)
            self._doing = f"{description}: step {done:,} of {total:,}"
            if not drawn and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                _logger.info(f"  {self._doing}")

        bars = rich.progress.Progress(
            *rich.progress.Progress.get_default_columns(),
            rich.progress.MofNCompleteColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not drawn,
        )
        with self.terminal_in_use(), bars:
            task = bars.add_task(description, total=total)
            yield advance


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def _notebook_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Draw a bar as text that is updated in place, which needs no widgets."""
    from IPython.display import DisplayHandle

    handle, last, show = DisplayHandle(), time.monotonic(), None

    def advance(done: int) -> None:
        nonlocal last, show
        if time.monotonic() - last > _SECONDS_BETWEEN_BARS:
            bar = "█" * (_BAR * done // max(total, 1))
            text = f"{description} {bar:░<{_BAR}} {done:,} of {total:,}"
            (show or handle.display)({"text/plain": text}, raw=True)
            last, show = time.monotonic(), handle.update

    try:
        yield advance
    finally:
        if show:
            show({}, raw=True)


progress = Progress()


def shows_progress(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function so that its argument `verbose=True` shows messages and bars."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        given = signature.bind(*args, **kwargs).arguments
        with progress.shown(given.get("verbose", signature.parameters["verbose"].default)):
            return function(*args, **kwargs)

    return call
