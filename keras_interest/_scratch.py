"""Makes private temporary folders. If a command is killed, the next one deletes those it left.

Such a folder holds two hidden files: a lock, which ends with its process, and a claim, which tells
it from anyone else's folder of a similar name.
"""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

_PREFIX = "keras-interest-"
_LOCK, _CLAIM = ".keras-interest-lock", ".keras-interest-claim"
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# Each folder in use, with its process. A forked child must leave its parent's alone.
_in_use: dict[Path, int] = {}


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new folder in the system's temporary one, and remove it afterwards."""
    clear_scratch()
    with claimed_folder(Path(tempfile.gettempdir()), _PREFIX) as folder:
        yield folder


def clear_scratch() -> None:
    """Delete the scratch folders of killed commands."""
    with suppress(FileNotFoundError):  # There is no temporary folder that can be written.
        clear_abandoned(Path(tempfile.gettempdir()), _PREFIX)


@contextmanager
def claimed_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new folder in `parent`, and remove it afterwards or on SIGTERM."""
    with _removed_when_terminated():
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        _in_use[folder], lock = os.getpid(), filelock.FileLock(folder / _LOCK)
        try:
            lock.acquire()
            (folder / _CLAIM).write_bytes(os.fsencode(folder.name))
            yield folder
        finally:
            _remove(folder, lock)
            del _in_use[folder]


def clear_abandoned(parent: Path, prefix: str) -> None:
    """Delete this account's claimed folders in `parent` whose process has ended."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # A lock that is held raises one too.
            if folder not in _in_use and is_claimed(folder):
                lock = filelock.FileLock(folder / _LOCK)
                lock.acquire(blocking=False)
                _remove(folder, lock)


def is_claimed(folder: Path) -> bool:
    """Return whether `claimed_folder` made this folder, for the current account."""
    with suppress(OSError):
        mine = not hasattr(os, "geteuid") or folder.lstat().st_uid == os.geteuid()
        if mine and not folder.is_symlink():
            return (folder / _CLAIM).read_bytes() == os.fsencode(folder.name)
    return False


def is_litter(folder: Path) -> bool:
    """Return whether this is a claimed folder, or one that is just being claimed or removed."""
    return is_claimed(folder) or {entry.name for entry in folder.glob("*")} <= {_LOCK, _CLAIM}


def _remove(folder: Path, lock: filelock.BaseFileLock | None = None) -> None:
    """Delete a claimed folder. The claim goes last, so that the next command can finish the job."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name not in (_LOCK, _CLAIM):
                entry.unlink()
    if lock:
        lock.release()
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _removed_when_terminated() -> Iterator[None]:
    """Remove the folders in use on SIGTERM or SIGHUP, unless the program has its own handler."""
    main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING if main and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _terminate(number: int, _: Any) -> None:
    for folder, process in list(_in_use.items()):
        if process == os.getpid():
            _remove(folder)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process survives that.
