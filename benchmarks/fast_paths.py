"""Times each fast path beside the plain form that it replaces, and prints a Markdown table.

Usage: python benchmarks/fast_paths.py [--rounds N]

Each runs on the model that it helps most, on TensorFlow. Keep the machine quiet.
"""

import argparse
import dataclasses

from model_speed import Bench, ours, row, table
from runners.harness import Job

# Each job's `without` names what `runners/run_ours.py` switches off.
CASES = {
    "Folded Dice": Job("score", "din", without="folded Dice"),
    "Stacked attention": Job("score", "din", without="stacked attention"),
    "AUGRU loop": Job("score", "dien", without="AUGRU loop"),
    "Fused Dice": Job("predict", "din", candidates=100, without="fused Dice"),
    "Few queries": Job("train", "bst", without="few queries"),
    "Filled sessions": Job("train", "dsin", events=20, without="filled sessions"),
    "Sorted ids": Job("train", "din", form="XLA", without="sorted ids"),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--paths", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=21, help="Turns that each form takes.")
    options = parser.parse_args(arguments)
    if options.rounds < 2:
        parser.error("--rounds must be 2 or more, to give a spread.")

    bench = Bench([], None, options.rounds, timeout=180)
    table("Fast paths", "Path", "Model", "With it, ms", "Without, ms", "Ratio")
    for name in options.paths:
        job = CASES[name]
        runners = [ours(dataclasses.replace(job, without=None)), ours(job)]
        fast, plain = bench.interleave(runners, options.rounds)
        if not (fast and plain):
            raise SystemExit(f"{job} failed.")
        row(name, job.model.upper(), fast.cells()[0], plain.cells()[0], plain.over(fast))


if __name__ == "__main__":
    main()
