"""Calls a function in a process of its own.

Backends keep compiled programs and device memory until their process ends, and a model that is too
large can get it killed. `multiprocessing` would run the user's script again in the new process.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")
_STDOUT, _STDERR = 1, 2


class Failed(Exception):
    """The function raised an error, or its process died. The message says which."""


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, on this process's backend, with its precision and progress.

    Raises:
        Failed: When it gives no result.
        OSError: When the function does, as on a full disk.
    """
    import keras

    from keras_interest.progress import progress

    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"KERAS_BACKEND": keras.config.backend(), "PYTHONPATH": paths}
    # The reply comes through a pipe, since it may have to say that the disk is full.
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-P", __file__], env=environment, **pipes) as child:
        assert child.stdin is not None
        assert child.stdout is not None
        with suppress(BrokenPipeError), open(child.stdin.fileno(), "wb", closefd=False) as pipe:
            state = keras.config.dtype_policy().name, progress.is_shown
            pickle.dump((*state, function, arguments), pipe)
        reply = child.stdout.read()
        status = child.wait()
    if status:
        raise Failed(f"Its process ended with status {status}, perhaps for lack of memory.")
    result, error = pickle.loads(reply)
    if error is not None:
        raise error if isinstance(error, OSError) else Failed(error)
    return result


@contextmanager
def silence() -> Iterator[None]:
    """TensorFlow's C++ code greets each process, whatever its log level."""
    kept = os.dup(_STDERR)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)


def _serve() -> None:
    reply = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    with silence():
        import keras

        from keras_interest.errors import InputError
        from keras_interest.progress import progress

        try:
            policy, shown, function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            sys.exit(1)  # The caller was killed while it sent them.
    keras.config.set_dtype_policy(policy)
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    outcome: tuple[Any, Any]
    try:
        with progress.shown(shown):
            outcome = function(*arguments), None
    except OSError as error:
        outcome = None, error
    except InputError as error:
        outcome = None, str(error)
    except Exception as error:
        outcome = None, "".join(traceback.format_exception_only(error)).strip()
    with reply:
        pickle.dump(outcome, reply)


def _end_with_the_caller() -> None:
    """The pipe closes when the caller is interrupted or killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle.
    _serve()
