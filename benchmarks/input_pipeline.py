"""Times how a generated log is prepared and starts to train, with peak memory. Needs Linux.

Usage: python benchmarks/input_pipeline.py [--events 2000000 20000000 200000000]

Each log has a user for every 40 events, an item for every 100, skewed popularity, and rows in no
order. One process runs `train` with DIN's defaults, and is stopped after some steps. Its memory is
its own: the pages of mapped files are the system's cache, which gives them up when it must.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from runners.harness import in_new_process

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

STEPS = 40


class Stopped(Exception):
    """Enough steps have been taken."""


def generate(path: str, events: int) -> None:
    import duckdb

    rows = f"""SELECT 'u' || hash(n, 1) % {events // 40} AS user_id,
        'i' || floor({events // 100} * (hash(n, 2) / 2 ** 64) ** 2)::INTEGER AS item_id,
        1700000000 + hash(n, 3) % 31536000 AS timestamp FROM range({events}) t(n)"""
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(rows).write_csv(path)


def watch_memory(gigabytes: list[float], done: threading.Event) -> None:
    """Keep the last entry at the peak of the process's anonymous memory."""
    while not done.wait(0.01):
        kilobytes = Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]
        gigabytes[-1] = max(gigabytes[-1], int(kilobytes) * 1024 / 1e9)


def started(path: str, out: str) -> list[str]:
    """Seconds and GB to prepare the log, and then to start training; and the pace."""
    import keras_interest as ki
    from keras_interest.training import pipeline
    from keras_interest.training.callbacks.epochs import EpochLog

    gigabytes, times, train_into = [0.0], [time.perf_counter()], pipeline.train_into
    done = threading.Event()
    threading.Thread(target=watch_memory, args=[gigabytes, done], daemon=True).start()

    def once_prepared(*arguments):
        times.append(time.perf_counter())
        gigabytes.append(0.0)
        return train_into(*arguments)

    def after_step(_, step: int, logs: object) -> None:
        times.append(time.perf_counter())
        if step + 1 == STEPS:
            raise Stopped

    with (
        mock.patch.object(pipeline, "train_into", once_prepared),
        mock.patch.object(EpochLog, "on_train_batch_end", after_step),
        contextlib.suppress(Stopped),
    ):
        ki.training.train(path, "din", out, settings={"exclude_seen": True})
    done.set()
    pace = 256 / statistics.median(b - a for a, b in itertools.pairwise(times[2:]))
    phases = zip(itertools.pairwise(times), gigabytes, strict=False)
    return [*(f"{end - start:,.0f} | {peak:.1f}" for (start, end), peak in phases), f"{pace:,.0f}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    options = parser.parse_args(arguments)

    print("| Events | Preparing, s | GB | Starting to train, s | GB | Samples a second |")
    print("|---" * 6 + "|")
    for events in options.events:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["KERAS_INTEREST_CACHE"], path = folder, f"{folder}/log.csv"
            in_new_process(generate, path, events)
            cells = in_new_process(started, path, f"{folder}/run")
            print("|", " | ".join([f"{events:,}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
