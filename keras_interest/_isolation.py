"""Calls a function in a process of its own.

Backends keep compiled programs and device memory until their process ends, and a model that is too
large can get it killed. `multiprocessing` would run the user's script again in the new process, and
loky's workers go on, holding their memory, after the caller is killed.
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

import cloudpickle

Result = TypeVar("Result")
_STDOUT, _STDERR = 1, 2


class Failed(Exception):
    """The function raised an error, or its process died. The message says which."""


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, computed in a new process.

    That process has this one's backend, precision and progress display. The function and its
    arguments may be closures, or come from a script or a notebook.

    Raises:
        Failed: If the function can't be sent, raises an error, or its process dies.
        OSError: If the function raises one, as on a full disk.
    """
    import keras

    from keras_interest.errors import on_command_line
    from keras_interest.progress import progress

    # The new process doesn't run the caller's script, so its layers must be registered again.
    objects = keras.saving.get_custom_objects().items()
    registered = {name: each for name, each in objects if each.__module__ == "__main__"}
    call = (
        keras.config.dtype_policy().name,
        progress.is_shown,
        on_command_line.get(),
        registered,
        function,
        arguments,
    )
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"KERAS_BACKEND": keras.config.backend(), "PYTHONPATH": paths}
    # The reply comes through a pipe, since it may have to say that the disk is full.
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-P", __file__], env=environment, **pipes) as child:
        assert child.stdin is not None
        assert child.stdout is not None
        with suppress(BrokenPipeError), open(child.stdin.fileno(), "wb", closefd=False) as pipe:
            try:
                cloudpickle.dump(call, pipe)
            except (pickle.PicklingError, TypeError) as cause:
                raise Failed(f"It can't be sent to a process of its own: {cause}") from cause
        with progress.terminal_in_use():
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
    """Discard standard error, where TensorFlow's C++ code logs whatever its log level."""
    kept = os.dup(_STDERR)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)


def _serve() -> None:
    """Make the call, and write its result or its error to standard output."""
    reply = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    with silence():
        from keras_interest.errors import InputError

    outcome: tuple[Any, Any]
    try:
        outcome = _make_call(), None
    except OSError as error:
        outcome = None, error
    except InputError as error:
        outcome = None, str(error)
    except Exception as error:
        outcome = None, "".join(traceback.format_exception_only(error)).strip()
    with reply:
        cloudpickle.dump(outcome, reply)


def _make_call() -> Any:
    """Set this process up like the caller's, and call the function that it sends."""
    with silence():
        import keras

        from keras_interest._environment import set_memory_options, spare_the_collector
        from keras_interest.errors import on_command_line
        from keras_interest.progress import progress

        set_memory_options()
        spare_the_collector()
        try:
            policy, shown, is_command, registered, function, arguments = pickle.load(
                sys.stdin.buffer
            )
        except (EOFError, pickle.UnpicklingError):
            sys.exit(1)  # The caller stopped while it sent them.
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    keras.config.set_dtype_policy(policy)
    on_command_line.set(is_command)
    for key, each in registered.items():
        package, _, name = key.rpartition(">")
        keras.saving.register_keras_serializable(package, name)(each)
    keras.saving.get_custom_objects().update(registered)
    with progress.shown(shown):
        return function(*arguments)


def _end_with_the_caller() -> None:
    """Exit once standard input closes, as it does when the caller is interrupted or killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle.
    _serve()
