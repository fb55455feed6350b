"""Starts each runner in a process of its own, and has them take turns.

A shared machine's speed drifts by more than the gaps that are measured. Short turns give all the
same share of its slow spells.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from runners.harness import REPORT

# Every runner keeps the memory that it frees, which would otherwise cost it much of a step.
ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}


@dataclasses.dataclass(frozen=True)
class Runner:
    """A script of this folder, and how to start it."""

    name: str
    python: str
    script: str
    arguments: Sequence[str]
    variables: dict[str, str]


class Process:
    """A runner that is running."""

    def __init__(self, runner: Runner, timeout: float) -> None:
        self.runner, self.timeout = runner, timeout

    def __enter__(self) -> Self:
        given, self._errors = self.runner, tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            [given.python, Path(__file__).parent / given.script, *given.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | ENVIRONMENT | given.variables,
            text=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._errors.close()

    def result(self) -> Any:
        """The next that it reports. If it fails or takes too long, raises `RuntimeError`."""
        limit = threading.Timer(self.timeout, self._process.kill)
        limit.start()
        line = next((line for line in self._process.stdout if line.startswith(REPORT)), None)
        limit.cancel()
        if line is not None:
            return json.loads(line.removeprefix(REPORT))
        self._errors.seek(0)
        cause = "Killed" if self._process.wait() < 0 else self._errors.read().strip()
        raise RuntimeError(f"{self.runner.name}: {cause.rpartition(os.linesep)[2]}")

    def next_round(self) -> list[float]:
        """Its seconds a call, and its peak memory so far in megabytes."""
        time.sleep(0.2)  # The previous one's threads spin for a while before they sleep.
        print(file=self._process.stdin, flush=True)
        return self.result()


def only_result(runner: Runner, timeout: float) -> Any:
    """What a script that has no rounds reports, or None if it fails."""
    try:
        with Process(runner, timeout) as process:
            return process.result()
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return None


def interleave(runners: Sequence[Runner], rounds: int, timeout: float) -> list[dict | None]:
    """Each one's `seconds` in every round, and its `megabytes`; None for one that can't start."""
    results: list[dict | None] = [None] * len(runners)
    with ExitStack() as stack:
        running = {}
        for number, runner in enumerate(runners):
            process = stack.enter_context(Process(runner, timeout))
            try:
                process.result()  # The first round warms up.
                running[number], results[number] = process, {"seconds": []}
            except RuntimeError as error:
                print(error, file=sys.stderr)
        for _ in range(rounds):
            for number, process in running.items():
                seconds, results[number]["megabytes"] = process.next_round()
                results[number]["seconds"].append(seconds)
    return results
