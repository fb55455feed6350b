"""Locks a folder, so that only one command at a time writes to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from keras_interest._staging import removed_on_failure, tidy
from keras_interest.errors import InputError
from keras_interest.runs.ownership import LOCK


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, or raise if another command does. A killed process releases it."""
    with removed_on_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"{folder}: Another command is at work here. Wait for it.") from None
        try:
            tidy(folder)
            yield
        finally:
            if list(folder.glob("*")) == [folder / LOCK]:
                with suppress(OSError):
                    (folder / LOCK).unlink()
            lock.release()


def is_held(folder: Path) -> bool:
    """Return whether a command holds the folder's lock."""
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            return False
    except filelock.Timeout:
        return True
