"""Times our models beside DeepCTR, deepctr-torch and torch-rechub, and prints Markdown tables.

Usage: python benchmarks/model_speed.py --peers PYTHON PYTHON... [--log FILE]

Each PYTHON has one or more of the peers installed; docs/performance.md says how. Each peer is
tried with each of its settings, and the fastest then take turns with ours. Keep the machine quiet.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from runners.harness import BATCH, FORMS, Job
from runners.interleaving import Runner, interleave, only_result

KINDS = ("din", "dien", "dsin", "bst")
# The peers' DIN has Dice by default, and ours has ReLU. Both sides get the same in each row.
MODELS = {"din-relu": {"model": "din", "activation": "relu"}} | {m: {"model": m} for m in KINDS}
BACKENDS = ("tensorflow", "jax", "torch")
LARGE = 2_000_000
# The module that shows a peer to be installed, its script, and its models.
PEERS = {
    "DeepCTR": ("deepctr", "run_deepctr.py", KINDS),
    "deepctr-torch": ("deepctr_torch", "run_deepctr_torch.py", ("din", "dien")),
    "torch-rechub": ("torch_rechub", "run_rechub.py", ("din", "dien", "bst")),
}
TRIAL_ROUNDS, FINALISTS = 5, 3


@dataclasses.dataclass(frozen=True)
class Timing:
    """One runner's seconds in each round, and its process's peak memory."""

    runner: Runner
    seconds: list[float]
    megabytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def cells(self) -> list[str]:
        low, _, high = statistics.quantiles(self.seconds)
        spread = (high - low) / 2 / self.median
        return [f"{1000 * self.median:.1f} ± {spread:.0%}", f"{self.megabytes:,.0f}"]

    def over(self, other: "Timing") -> str:
        """Its time over that of a runner that it took turns with: the median round's ratio."""
        return f"{np.median(np.divide(self.seconds, other.seconds)):.2f}"


class Bench:
    """Times runners. With a log, a measurement that is already there isn't repeated."""

    def __init__(self, pythons: list[str], log: Path | None, rounds: int, timeout: float) -> None:
        self.log, self.rounds, self.timeout = log, rounds, timeout
        lines = log.read_text().splitlines() if log and log.exists() else []
        self.known = dict(map(json.loads, lines))
        self.peers = [(name, p) for p in pythons for name in PEERS if _has(p, PEERS[name][0])]

    def logged(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        key = repr(arguments)
        if key not in self.known:
            self.known[key] = measure(*arguments, self.timeout)
            if self.log:
                with self.log.open("a") as log:
                    print(json.dumps([key, self.known[key]]), file=log)
        return self.known[key]

    def interleave(self, runners: list[Runner], rounds: int) -> list[Timing | None]:
        print("Timing", *(r.name for r in runners), sep=" | ", file=sys.stderr, flush=True)
        results = self.logged(interleave, runners, rounds)
        return [found and Timing(r, **found) for r, found in zip(runners, results, strict=True)]

    def finalists(self, job: Job) -> list[Runner]:
        """The peers' fastest settings, less any that is too far behind for noise to explain."""
        tried = (self.interleave([peer], TRIAL_ROUNDS)[0] for peer in self._of_peers(job))
        best = sorted(filter(None, tried), key=lambda timing: timing.median)[:FINALISTS]
        return [timing.runner for timing in best if timing.median < 1.5 * best[0].median]

    def _of_peers(self, job: Job) -> Iterator[Runner]:
        for name, python in self.peers:
            _, script, models = PEERS[name]
            for label, compiled, variables in _settings(name) if job.model in models else ():
                given = _arguments(dataclasses.replace(job, compiled=compiled))
                yield Runner(name + label, python, script, given, variables)


def ours(job: Job, backend: str = "tensorflow", script: str = "run_ours.py") -> Runner:
    return Runner(backend, sys.executable, script, _arguments(job), {"KERAS_BACKEND": backend})


def _arguments(job: Job) -> list[str]:
    return [json.dumps(dataclasses.asdict(job))]


def _settings(peer: str) -> list[tuple[str, bool, dict[str, str]]]:
    if peer != "DeepCTR":
        return [("", False, {}), (", compiled", True, {})]
    plain, onednn = ({"TF_USE_LEGACY_KERAS": "1", "TF_ENABLE_ONEDNN_OPTS": on} for on in "01")
    return [("", False, plain), (", oneDNN", False, onednn), (", XLA", True, plain)]


def _has(python: str, module: str) -> bool:
    code = f"import importlib.util as u; exit(u.find_spec({module!r}) is None)"
    return subprocess.run([python, "-c", code]).returncode == 0


def peak_flops(size: int = 2048) -> float:
    """FLOPs a second in a large float32 matrix product."""
    x = np.random.default_rng(0).random((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=10))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *headers: str) -> None:
    print(f"\n{title}\n")
    row(*headers)
    row(*["---"] * len(headers))


def beside_peers(
    bench: Bench, title: str, jobs: dict[str, Job], forms: tuple[str, ...], speed: float
) -> None:
    headers = ("Ours, ms", "MB", "FLOPs utilisation", "Fastest peer", "Its ms", "MB", "Speed-up")
    table(title, "Model", *headers, *(f"{form}, ms and speed-up" for form in forms))
    for name, job in jobs.items():
        runners = [ours(dataclasses.replace(job, form=form)) for form in (None, *forms)]
        timings = bench.interleave([*runners, *bench.finalists(job)], bench.rounds)
        (own, *variants), others = timings[: len(runners)], timings[len(runners) :]
        if not all((own, *variants)):
            sys.exit(f"{job} failed.")
        peer = min(filter(None, others), key=lambda timing: timing.median, default=None)
        flops = bench.logged(only_result, ours(job, "torch", "count_flops.py"))
        utilisation = f"{flops / own.median / speed:.0%}" if flops else ""
        theirs = [peer.runner.name, *peer.cells(), peer.over(own)] if peer else [""] * 4
        beside = (
            f"{1000 * t.median:.1f}" + (f", {peer.over(t)}" if peer else "") for t in variants
        )
        row(name, *own.cells(), utilisation, *theirs, *beside)


def by_backend(bench: Bench, jobs: dict[str, Job], several: int) -> None:
    counts = (1, several)
    headers = [f"{backend}, {count} a row" for count in counts for backend in BACKENDS]
    table("Training, in pairs of a history and a candidate a second", "Model", *headers)
    for name, job in jobs.items():
        cells = []
        for count in counts:
            wide = dataclasses.replace(job, candidates=count)
            timings = bench.interleave([ours(wide, backend) for backend in BACKENDS], TRIAL_ROUNDS)
            cells += [f"{BATCH * count / t.median:,.0f}" if t else "" for t in timings]
        row(name, *cells)


def by_size(bench: Bench, small: Job, large: Job) -> None:
    headers = [cell for job in (small, large) for cell in (f"{job.items:,} items, ms", "MB")]
    table("A training step of DIN, by the size of its table", "Backend", *headers, "Ratio")
    for backend in BACKENDS:
        few, many = bench.interleave([ours(small, backend), ours(large, backend)], bench.rounds)
        if few and many:
            row(backend, *few.cells(), *many.cells(), many.over(few))


def main(arguments: list[str] | None = None) -> None:
    parts = ["scoring", "training", "tables", "backends"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peers", nargs="+", default=[], metavar="PYTHON")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--default-only", action="store_true", help="Skips our other forms.")
    parser.add_argument("--candidates", type=int, default=5, help="In a row that has several.")
    parser.add_argument("--rounds", type=int, default=15, help="Turns that each finalist takes.")
    parser.add_argument("--log", type=Path, help="Keeps every measurement, and resumes from them.")
    parser.add_argument(
        "--timeout", type=float, default=180, help="Seconds for a round, or a start."
    )
    options = parser.parse_args(arguments)
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more, to give a spread.")

    bench = Bench(options.peers, options.log, options.rounds, options.timeout)
    speed = peak_flops()
    print(f"Matrix products run at {speed / 1e9:.0f} GFLOP/s on {os.cpu_count()} cores.")
    scoring, training = (
        {m: Job(w, **MODELS[m]) for m in options.models} for w in ("score", "train")
    )
    large = {f"din, {LARGE:,} items": Job("train", "din", LARGE)} if "din" in training else {}
    forms = dict.fromkeys(FORMS, ()) if options.default_only else FORMS
    if "scoring" in options.parts:
        beside_peers(bench, "One user and 500 candidates", scoring, forms["score"], speed)
    if "training" in options.parts:
        title = f"A training step of {BATCH} rows, one candidate each"
        beside_peers(bench, title, training | large, forms["train"], speed)
    if "tables" in options.parts and large:
        by_size(bench, training["din"], *large.values())
    if "backends" in options.parts:
        by_backend(bench, training, options.candidates)


if __name__ == "__main__":
    main()
