"""Times the way from a log's file to every user's top ten, beside RecTools, and plots the quality.

Usage: python benchmarks/time_to_quality.py LOG.csv --peer PYTHON [--minutes 20] [--plot FILE.png]

The log has `user_id`, `item_id` and perhaps `timestamp`. Each user's last event is held out, and
both libraries get the rest, without an item table. NDCG@10 is that of the held-out events. We run
`train` and `recommend --all-users` for each number of `--epochs`. RecTools trains each of its
`--losses` until `--minutes` have passed, and is measured after every epoch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

COMMAND = Path(sys.executable).with_name("keras-interest")
Point = tuple[str, float]  # A file of lists, and the seconds that it took.


def ours(log: Path, epochs: list[int]) -> Iterator[Point]:
    for most in epochs:
        run, lists = log.with_name(f"run-{most}"), log.with_name(f"ours-{most}.csv")
        started = time.perf_counter()
        for arguments in (
            ["train", log, "--model=din", f"--epochs={most}", f"--out={run}"],
            ["recommend", run, "--all-users", f"--out={lists}"],
        ):
            subprocess.run([COMMAND, *arguments], check=True, capture_output=True)
        yield str(lists), time.perf_counter() - started


def theirs(log: Path, python: str, seconds: float, loss: str) -> Iterator[Point]:
    script = Path(__file__).parent / "runners" / "run_rectools.py"
    command = [python, script, log, log.parent, str(seconds), loss]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for line in (line for line in lines.splitlines() if line.startswith("Result:")):
        yield json.loads(line.removeprefix("Result:"))


def ndcg(file: str, held_out: pd.DataFrame) -> float:
    lists = pd.read_csv(file, dtype=str).rename(columns={"user": "user_id", "item": "item_id"})
    ranks = lists.merge(held_out, on=["user_id", "item_id"])["rank"].astype(int)
    return float(np.sum(1 / np.log2(ranks + 1)) / len(held_out))


def plot(curves: dict[str, list[tuple[float, float]]], file: Path) -> None:
    axes = Figure((6, 3)).subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker=".", label=name)
    axes.set(xlabel="Seconds", ylabel="NDCG@10", xlim=(0, None), ylim=(0, None))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    axes.figure.savefig(file, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--peer", help="The Python of an environment that has rectools[torch].")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--losses", nargs="+", default=["sampled_softmax", "softmax"])
    parser.add_argument("--epochs", type=int, nargs="*", default=[1, 20])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    events = pd.read_csv(options.log, dtype={"user_id": str, "item_id": str})
    if "timestamp" in events:
        events = events.sort_values("timestamp", kind="stable")
    is_last, curves = ~events.duplicated("user_id", keep="last"), {}
    print("| Library | Seconds | NDCG@10 |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        events[~is_last].to_csv(log := Path(folder, "log.csv"), index=False)
        runs = {"keras_interest, DIN": ours(log, options.epochs)}
        for loss in options.losses if options.peer else ():
            name = f"RecTools, SASRec with {loss}"
            runs[name] = theirs(log, options.peer, 60 * options.minutes, loss)
        for name, points in runs.items():
            curves[name] = [(seconds, ndcg(file, events[is_last])) for file, seconds in points]
            for seconds, quality in curves[name]:
                print(f"| {name} | {seconds:,.0f} | {quality:.4f} |", flush=True)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
