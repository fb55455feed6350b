"""Times our models beside DeepCTR, deepctr-torch and torch-rechub, and prints Markdown tables.

Usage: python tools/benchmark.py --peers PYTHON PYTHON... [--beauty FOLDER] [--log results.jsonl]

Each PYTHON has one or more of the peers installed; docs/performance.md says how. Every measurement
has a process of its own, and each peer is tried with each of its settings. Keep the machine quiet.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from contenders.harness import BATCH, Job

CONTENDERS = Path(__file__).parent / "contenders"
MODELS = ("din", "dien", "dsin", "bst")
BACKENDS = ("tensorflow", "jax", "torch")
LARGE = 2_000_000
# The module that shows a peer to be installed, its script, and its models.
PEERS = {
    "DeepCTR": ("deepctr", "run_deepctr.py", MODELS),
    "deepctr-torch": ("deepctr_torch", "run_deepctr_torch.py", ("din", "dien")),
    "torch-rechub": ("torch_rechub", "run_rechub.py", ("din", "dien", "bst")),
}
# Every contender keeps the memory that it frees, which would otherwise cost it much of a step.
ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}


@dataclasses.dataclass(frozen=True)
class Timing:
    """One contender's seconds in each round, and its process's peak memory."""

    name: str
    seconds: list[float]
    megabytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def cells(self) -> list[str]:
        spread = (max(self.seconds) - min(self.seconds)) / 2 / self.median
        return [f"{1000 * self.median:.1f} ± {spread:.0%}", f"{self.megabytes:,.0f}"]


class Bench:
    """Runs contenders. With a log, a measurement that is already there isn't repeated."""

    def __init__(self, pythons: list[str], log: Path | None, timeout: float) -> None:
        self.log, self.timeout = log, timeout
        lines = log.read_text().splitlines() if log and log.exists() else []
        self.known = dict(map(json.loads, lines))
        self.peers = [(name, p) for p in pythons for name in PEERS if _has(p, PEERS[name][0])]

    def run(self, python: str, script: str, job: Job, **variables: str) -> dict | None:
        """What the script prints, or None if it fails."""
        command = [python, str(CONTENDERS / script), json.dumps(dataclasses.asdict(job))]
        key = " ".join([python, script, command[2], *map("=".join, variables.items())])
        if key not in self.known:
            self.known[key] = _last_line(command, ENVIRONMENT | variables, self.timeout)
            print(key, self.known[key], file=sys.stderr, flush=True)
            if self.log:
                with self.log.open("a") as log:
                    print(json.dumps([key, self.known[key]]), file=log)
        return self.known[key]

    def ours(self, job: Job, backend: str = "tensorflow") -> Timing | None:
        result = self.run(sys.executable, "run_ours.py", job, KERAS_BACKEND=backend)
        return result and Timing(backend, **result)

    def operations(self, job: Job) -> float | None:
        """Those of our matrix products, as PyTorch counts them."""
        result = self.run(sys.executable, "count_ours.py", job, KERAS_BACKEND="torch")
        return result and result["operations"]

    def of_peers(self, job: Job) -> Iterator[Timing]:
        for name, python in self.peers:
            _, script, models = PEERS[name]
            for label, compiled, variables in _settings(name) if job.model in models else ():
                tried = dataclasses.replace(job, compiled=compiled)
                if result := self.run(python, script, tried, **variables):
                    yield Timing(name + label, **result)


def _settings(peer: str) -> list[tuple[str, bool, dict[str, str]]]:
    if peer != "DeepCTR":
        return [("", False, {}), (", compiled", True, {})]
    plain, onednn = ({"TF_USE_LEGACY_KERAS": "1", "TF_ENABLE_ONEDNN_OPTS": on} for on in "01")
    return [("", False, plain), (", oneDNN", False, onednn), (", XLA", True, plain)]


def _has(python: str, module: str) -> bool:
    code = f"import importlib.util as u; exit(u.find_spec({module!r}) is None)"
    return subprocess.run([python, "-c", code]).returncode == 0


def _last_line(command: list[str], variables: dict[str, str], timeout: float) -> dict | None:
    try:
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        print(f"No result in {timeout:.0f} s", file=sys.stderr)
        return None
    if done.returncode:
        print(*done.stderr.strip().splitlines()[-1:], file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def multiply_speed(size: int = 2048) -> float:
    """Operations a second in a large float32 matrix product."""
    x = np.random.default_rng(0).random((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=10))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *headers: str) -> None:
    print(f"\n{title}\n")
    row(*headers)
    row(*["---"] * len(headers))


def beside_peers(bench: Bench, title: str, jobs: dict[str, Job], speed: float) -> None:
    headers = ("Ours, ms", "MB", "Share of multiply speed", "Fastest peer", "Its ms", "MB", "Times")
    table(title, "Model", *headers)
    for name, job in jobs.items():
        peer = min(bench.of_peers(job), key=lambda timing: timing.median, default=None)
        ours, operations = bench.ours(job) or sys.exit(f"{job} failed."), bench.operations(job)
        share = f"{operations / ours.median / speed:.0%}" if operations else ""
        theirs = (
            [peer.name, *peer.cells(), f"{peer.median / ours.median:.1f}"] if peer else [""] * 4
        )
        row(name, *ours.cells(), share, *theirs)


def by_backend(bench: Bench, jobs: dict[str, Job]) -> None:
    table("Training, in pairs a second", "Model", *BACKENDS)
    for name, job in jobs.items():
        timings = (bench.ours(job, backend) for backend in BACKENDS)
        row(name, *(f"{BATCH * job.candidates / t.median:,.0f}" if t else "" for t in timings))


def to_quality(folder: Path, models: list[str], ndcg: float) -> None:
    table(f"Training on Beauty, until validation NDCG@10 is {ndcg}", "Model", "Epochs", "Seconds")
    for model in (model for model in models if model != "dsin"):  # Beauty has no times.
        command = [sys.executable, str(CONTENDERS / "reach_ours.py"), str(folder), model, str(ndcg)]
        result = _last_line(command, ENVIRONMENT, 3600)
        cells = [result["epochs"], f"{result['seconds']:.0f}"] if result else ["Not reached", ""]
        row(model.upper(), *cells)


def main(arguments: list[str] | None = None) -> None:
    parts = ["scoring", "training", "backends"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peers", nargs="+", default=[], metavar="PYTHON")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--candidates", type=int, default=5, help="In a row that has several.")
    parser.add_argument("--beauty", type=Path, help="A folder with events.csv and items.csv.")
    parser.add_argument("--ndcg", type=float, default=0.35, help="What to reach on Beauty.")
    parser.add_argument("--log", type=Path, help="Keeps every measurement, and resumes from them.")
    parser.add_argument("--timeout", type=float, default=180, help="Seconds for a measurement.")
    options = parser.parse_args(arguments)

    bench, speed = Bench(options.peers, options.log, options.timeout), multiply_speed()
    print(f"Matrix products run at {speed / 1e9:.0f} GFLOP/s on {os.cpu_count()} cores.")
    scoring, training = ({m.upper(): Job(w, m) for m in options.models} for w in ("score", "train"))
    several = {
        f"{name}, {options.candidates} candidates": dataclasses.replace(
            job, candidates=options.candidates
        )
        for name, job in training.items()
    }
    if "din" in options.models:
        training[f"DIN, {LARGE:,} items"] = Job("train", "din", LARGE)
    if "scoring" in options.parts:
        beside_peers(bench, "One user and 500 candidates", scoring, speed)
    if "training" in options.parts:
        beside_peers(bench, f"A training step of {BATCH} rows, one candidate each", training, speed)
    if "backends" in options.parts:
        by_backend(bench, training | several)
    if options.beauty:
        to_quality(options.beauty, options.models, options.ndcg)


if __name__ == "__main__":
    main()
