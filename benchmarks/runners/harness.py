"""What the benchmarks share: the models' shape, the data and the clock. Needs only NumPy."""

import dataclasses
import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NoReturn
from unittest import mock

import numpy as np

CATEGORIES, HISTORY, SESSIONS, BATCH, SLATE = 800, 50, 5, 256, 500
# The peers put an id's vector beside its category's, so each has half of `DIM`.
DIM, ATTENTION, HEAD, HEADS, FEED_FORWARD = 64, (80, 40), (200, 80), 8, 256
# Below this, ids stand for padding or the unknown item.
FIRST_ID = 2
STEPS, REQUESTS = 10, 20
# What is timed beside our default.
FORMS = {"score": ("With retriever", "XLA", "ONNX"), "train": ("With retriever", "XLA", "bfloat16")}
# Starts each line that the benchmark is to read, among whatever the libraries print.
REPORT = "Result: "


@dataclasses.dataclass(frozen=True)
class Job:
    """One measurement.

    `candidates` are those of a training row, `form` is one of `FORMS`, and `without` names a fast
    path to switch off. A history has `events`, and padding before them. `activation` is that of
    DIN's attention.
    """

    work: str
    model: str
    items: int = 60_000
    candidates: int = 1
    compiled: bool = False
    form: str | None = None
    without: str | None = None
    events: int = HISTORY
    activation: str = "dice"

    def arrays(self) -> dict[str, np.ndarray]:
        """Uniform ids: `STEPS` batches, or one user's history repeated for each candidate."""
        random, rows = np.random.default_rng(0), SLATE if self.work == "score" else BATCH * STEPS

        def ids(*shape: int) -> np.ndarray:
            return random.integers(FIRST_ID, FIRST_ID + self.items, shape, np.int32)

        history = ids(rows, HISTORY)
        history[:, : -self.events] = 0
        return {
            "history": history[[0] * rows] if self.work == "score" else history,
            "candidates": ids(rows, self.candidates),
            "negatives": ids(rows, HISTORY),
            "labels": random.integers(0, 2, (rows, self.candidates)).astype(np.float32),
        }


def category(items: np.ndarray) -> np.ndarray:
    return FIRST_ID + items % CATEGORIES


def offline() -> Any:
    """A context for importing DeepCTR, which would start a thread that asks PyPI for updates."""
    return mock.patch("threading.Thread.start")


def end_round(seconds: float) -> None:
    """Report a round, and wait for the next turn. The process ends when none is to come."""
    print(f"\n{REPORT}" + json.dumps([seconds, peak_megabytes()]), flush=True)
    if not sys.stdin.readline():
        sys.exit()


def time_calls(call: Callable[[int], Any], count: int) -> NoReturn:
    """Report the seconds a call, in rounds of `count` calls."""
    while True:
        started = time.perf_counter()
        for number in range(count):
            call(number)
        end_round((time.perf_counter() - started) / count)


def time_fit(keras: Any, model: Any, inputs: Any, labels: np.ndarray) -> NoReturn:
    """The same for the steps of a Keras model's `fit`. An epoch is a round.

    Its first step isn't timed. That one starts the input, which a real epoch does far more rarely.
    """
    ends = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            float(logs["loss"])  # Waits for the step, on a backend that runs ahead.
            ends.append(time.perf_counter())

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            end_round((ends[-1] - ends[-STEPS]) / (STEPS - 1))

    while True:
        model.fit(inputs, labels, BATCH, 1000, verbose=0, callbacks=[Clock()], shuffle=False)


def time_torch(job: Job, model: Any, loss_of: Callable[[slice], Any]) -> NoReturn:
    """The same for a bare PyTorch loop with fused Adam, or for `loss_of` alone when scoring."""
    import torch

    if job.compiled:
        torch.nn.Module.compile(model)  # deepctr-torch has a `compile` of its own.
    if job.work == "score":
        model.eval()
        with torch.inference_mode():
            time_calls(lambda _: loss_of(slice(None)), REQUESTS)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(number: int) -> None:
        optimizer.zero_grad()
        loss_of(slice(number * BATCH, (number + 1) * BATCH)).backward()
        optimizer.step()

    time_calls(step, STEPS)


def peak_megabytes() -> float:
    """The peak resident memory of this process so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a process of its own, so that peak memory is that call's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def given_job() -> Job:
    """The one that the command line holds."""
    return Job(**json.loads(sys.argv[1]))
