"""Makes Ctrl-C wait until the model is safe. In the midst of a step, JAX has taken its weights."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_interest.progress import progress
from keras_interest.training.devices import is_only_process

_pressed = threading.Event()


def interrupted() -> bool:
    """Return whether a Ctrl-C is waiting to be raised."""
    return _pressed.is_set()


@contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Hold the first Ctrl-C back until the outermost such context ends. A second one is raised."""

    def defer(*_: Any) -> None:
        if interrupted():
            raise KeyboardInterrupt
        _pressed.set()
        if progress.is_shown:
            os.write(
                2, b"\nStopping, and keeping the best model. To quit now, press Ctrl-C again.\n"
            )

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    # A process that stopped on its own would leave the others waiting for it.
    if not (usual and threading.current_thread() is threading.main_thread() and is_only_process()):
        yield
        return
    signal.signal(signal.SIGINT, defer)
    try:
        yield
        if interrupted():
            raise KeyboardInterrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _pressed.clear()


class StopOnCtrlC(keras.callbacks.Callback):
    """Ends the epoch, which is then validated as any other, and training with it.

    Attributes:
        cut_short: Whether the latest epoch lacks some of its steps.
    """

    cut_short = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if interrupted():
            self.model.stop_training, self.cut_short = True, batch + 1 < self.params["steps"]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training |= interrupted()
