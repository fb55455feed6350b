"""Times the work on a large generated log, with peak memory. Needs Linux.

Usage: python benchmarks/input_pipeline.py [--events 20000000 200000000] [--daily]

Each log covers a year. It has a user for every 40 events, an item for every 100, skewed popularity,
and rows in no order. One process runs `train` with DIN's defaults, and is stopped after some steps.
With `--daily`, another counts the signals and writes a run of the untrained model, which is then
refreshed with one more day, and continued on that day.

Memory is a process's own: the pages of mapped files are the system's cache, which gives them up
when it must.
"""

import argparse
import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from runners.harness import in_new_process

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

STEPS, DAY, DAYS, START = 40, 86_400, 365, 1_700_000_000
SETTINGS = {"exclude_seen": True}


class Stopped(Exception):
    """Enough steps have been taken."""


def generate(path: Path, events: int, first: int, days: int) -> None:
    import duckdb

    rows = f"""SELECT 'u' || hash(n, 1) % {events // 40} AS user_id,
        'i' || floor({events // 100} * (hash(n, 2) / 2 ** 64) ** 2)::INTEGER AS item_id,
        {START + first * DAY} + hash(n, 3) % {days * DAY} AS timestamp
        FROM range({events * first // DAYS}, {events * (first + days) // DAYS}) t(n)"""
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(rows).write_csv(str(path))


@contextlib.contextmanager
def measuring(step: str) -> Iterator[None]:
    """Print a row with the seconds that this took, and the peak of anonymous memory."""
    peak, done, started = 0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, 1024 * int(status.partition("RssAnon:")[2].split()[0]))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    print(f"| {step} | {time.perf_counter() - started:,.0f} | {peak / 1e9:.1f} |", flush=True)


def prepared_in(folder: Path):
    from keras_interest.models.builders import settings_for
    from keras_interest.training.preparing import prepare

    settings = settings_for("din", SETTINGS)
    return prepare(folder / "log.csv", None, None, settings.reading, settings.splitting), settings


def start(folder: Path) -> None:
    import keras_interest as ki
    from keras_interest.training.callbacks.epochs import EpochLog

    def after_step(_, step: int, logs: object) -> None:
        if step + 1 == STEPS:
            raise Stopped

    with measuring("Preparing"):
        prepared_in(folder)
    stopping = mock.patch.object(EpochLog, "on_train_batch_end", after_step)
    with measuring("Starting to train"), stopping, contextlib.suppress(Stopped):
        ki.training.train(folder / "log.csv", "din", folder / "stopped", settings=SETTINGS)


def count(folder: Path) -> None:
    import keras_interest as ki
    from keras_interest.models.transforms.copying import with_signals
    from keras_interest.runs.run import Learned, write_run
    from keras_interest.training.building import build

    prepared, settings = prepared_in(folder)
    data, info = prepared.latest, {"model": "din", "log": prepared.summary}
    del prepared
    model = with_signals(build(data, settings), ki.training.default_signals(data))
    with measuring("Counting the signals"):
        ki.training.count_signals(model.signals, data, before=None)
    metrics = {"test": {"auc": 0.5, "samples": 0}, "catch_up": {"best_epoch": 1}}
    learned = Learned(model, data.timeline, measured=model)
    write_run(folder / "run", learned, info, settings.flat(), metrics, {})


def add_a_day(folder: Path, function: str) -> None:
    import keras_interest as ki

    with measuring(function), tempfile.TemporaryDirectory(dir=folder) as out:
        getattr(ki.training, function)(ki.training.Run(folder / "run"), folder / "day.csv", out)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--daily", action="store_true")
    options = parser.parse_args(arguments)

    for events in options.events:
        print(f"\n| {events:,} events | Seconds | GB |\n|---|---|---|", flush=True)
        with tempfile.TemporaryDirectory() as name:
            os.environ["KERAS_INTEREST_CACHE"], folder = name, Path(name)
            in_new_process(generate, folder / "log.csv", events, 0, DAYS)
            in_new_process(start, folder)
            if options.daily:
                in_new_process(generate, folder / "day.csv", events, DAYS, 1)
                in_new_process(count, folder)
                for function in ("refresh", "continue_run"):
                    in_new_process(add_a_day, folder, function)


if __name__ == "__main__":
    main()
