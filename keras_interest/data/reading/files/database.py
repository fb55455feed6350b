"""Opens the database in which tables are read."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from keras_interest._scratch import scratch_folder
from keras_interest.data.blocks import WORKED_ON_HERE

# Beyond this it spills to disk. Each thread needs some for its buffers.
_MEGABYTES, _MEGABYTES_A_THREAD = 1000, 150
_FULL = f"No space is left. {WORKED_ON_HERE}"


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database that spills to a temporary folder, and never downloads an extension."""
    with scratch_folder() as spill:
        config: dict[str, Any] = {"temp_directory": str(spill)}
        config["autoinstall_known_extensions"] = False
        with duckdb.connect(config=config) as database, _heeding_ctrl_c(database):
            # DuckDB starts with a limit that follows the machine, its container or its Slurm job.
            ((threads, available),) = database.execute(
                "SELECT current_setting('threads'), "
                "parse_formatted_bytes(current_setting('memory_limit'))"
            ).fetchall()
            limit = min(available, 10**6 * (_MEGABYTES + threads * _MEGABYTES_A_THREAD))
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            database.execute(f"SET memory_limit = '{limit}B'")
            try:
                yield database
            except duckdb.OutOfMemoryException as error:
                cause = str(error).splitlines()[0]
                if "temp_directory" in str(error):
                    raise OSError(None, _FULL, str(spill.parent)) from error
                raise MemoryError(cause) from error
            except duckdb.IOException as error:
                raise OSError(str(error).splitlines()[0]) from error
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # So DuckDB reports Ctrl-C.
                    raise KeyboardInterrupt from None
                raise


@contextmanager
def _heeding_ctrl_c(database: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Interrupt the database on Ctrl-C, which DuckDB misses while its own threads run a query."""
    main = threading.current_thread() is threading.main_thread()
    if not (main and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    heard, told = socket.socketpair()

    def listen() -> None:
        with heard:
            while numbers := heard.recv(64):
                if signal.SIGINT in numbers:
                    database.interrupt()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    told.setblocking(False)
    earlier = signal.set_wakeup_fd(told.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        told.close()
        listener.join()
