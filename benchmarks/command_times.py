"""Times whole commands on a small log, in units of importing TensorFlow and Keras.

Usage: python benchmarks/command_times.py [--users 270] [--rounds 5]

The commands take turns, and each figure is a median over the rounds. Keep the machine quiet.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import keras_interest as ki

COMMAND = Path(sys.executable).with_name("keras-interest")
COMMANDS = {
    "train": "train events.csv --items items.csv --model din --epochs 1 --out run --overwrite",
    "export": "export run saved_models/shop",
    "recommend": "recommend run --user u0001",
}


def timed(command: list, folder: str) -> tuple[float, float]:
    """Return the command's seconds, and the longest time in which it wrote no line."""
    times, environment = [time.perf_counter()], os.environ | {"KERAS_INTEREST_CACHE": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        times += [time.perf_counter() for _ in process.stdout]
    if process.returncode:
        sys.exit(f"{command} failed.")
    times.append(time.perf_counter())
    return times[-1] - times[0], max(np.diff(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--users", type=int, default=270, help="Each has about 18 events.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    commands = {"import": [sys.executable, "-c", "import tensorflow, keras"]}
    commands |= {name: [COMMAND, *line.split()] for name, line in COMMANDS.items()}
    with tempfile.TemporaryDirectory() as folder:
        ki.data.write_shop(folder, users=options.users, items=400)
        rounds = [[timed(x, folder) for x in commands.values()] for _ in range(options.rounds)]
    seconds, silences = np.transpose(rounds)
    print("| Command | Seconds | Imports | Longest silence, s |\n|---|---|---|---|")
    for name, own, silent in zip(commands, seconds, silences, strict=True):
        ratio = statistics.median(own / seconds[0])
        print(f"| {name} | {statistics.median(own):.1f} | {ratio:.1f} | {max(silent):.1f} |")


if __name__ == "__main__":
    main()
