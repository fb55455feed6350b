"""What the benchmark's contenders share: the shape, the data and the clock. Needs only NumPy."""

import dataclasses
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

CATEGORIES, HISTORY, SESSIONS, BATCH, SLATE = 800, 50, 5, 256, 500
# The peers put an id's vector beside its category's, so each is half as wide as a behaviour.
WIDTH, ATTENTION, HEAD, HEADS, FEED_FORWARD = 64, (80, 40), (200, 80), 8, 256
# Below this, ids stand for padding or the unknown item.
FIRST_ID = 2
ROUNDS, STEPS, REQUESTS = 5, 10, 20


@dataclasses.dataclass(frozen=True)
class Job:
    """One measurement. `candidates` are those of a training row."""

    work: str
    model: str
    items: int = 60_000
    candidates: int = 1
    compiled: bool = False

    def arrays(self) -> dict[str, np.ndarray]:
        """Uniform ids: `STEPS` batches, or one user's history repeated for each candidate."""
        random, rows = np.random.default_rng(0), SLATE if self.work == "score" else BATCH * STEPS

        def ids(*shape: int) -> np.ndarray:
            return random.integers(FIRST_ID, FIRST_ID + self.items, shape, np.int32)

        history = ids(rows, HISTORY)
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


def time_calls(call: Callable[[int], Any], count: int) -> list[float]:
    """Seconds a call, in each round but the first, which warms up."""
    rounds = []
    for _ in range(1 + ROUNDS):
        started = time.perf_counter()
        for number in range(count):
            call(number)
        rounds.append((time.perf_counter() - started) / count)
    return rounds[1:]


def time_fit(keras: Any, model: Any, inputs: Any, labels: np.ndarray) -> list[float]:
    """The same for the steps of a Keras model's `fit`."""
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(inputs, labels, BATCH, 1 + ROUNDS, verbose=0, callbacks=[clock], shuffle=False)
    return list(np.diff(ends) / STEPS)


def time_torch(job: Job, model: Any, loss_of: Callable[[slice], Any]) -> list[float]:
    """The same for a bare PyTorch loop with fused Adam, or for `loss_of` alone when scoring."""
    import torch

    if job.compiled:
        torch.nn.Module.compile(model)  # deepctr-torch has a `compile` of its own.
    if job.work == "score":
        model.eval()
        with torch.inference_mode():
            return time_calls(lambda _: loss_of(slice(None)), REQUESTS)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(number: int) -> None:
        optimizer.zero_grad()
        loss_of(slice(number * BATCH, (number + 1) * BATCH)).backward()
        optimizer.step()

    return time_calls(step, STEPS)


def peak_megabytes() -> float:
    """This process's, so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def serve(measure: Callable[[Job], list[float]]) -> None:
    """Measure the job that the command line holds, and print the result as the last line."""
    seconds = measure(Job(**json.loads(sys.argv[1])))
    print("\n" + json.dumps({"seconds": seconds, "megabytes": peak_megabytes()}))
