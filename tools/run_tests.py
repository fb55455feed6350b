"""Runs the tests in shards, as many at once as there are cores. `tools/test.sh` calls this.

Usage: python tools/run_tests.py tensorflow|jax|torch|all|quick [pytest's arguments]

Each shard has a process of its own, which shares its fixtures. It also bounds memory, since
TensorFlow keeps some of each graph until its process ends.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The longest come first, so that no core is idle at the end. Tests that share a costly fixture,
# such as the server's loader or the process that forks commands, are in one group.
GROUPS = [
    "training",
    "serving interop schema",
    "tuning comparing cli runs",
    "live",
    "models release",
    "evaluation recommending",
    "data",
]
# Each core has a shard already.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], "1")


def folders(names: str, flag: str = "") -> list[str]:
    return [f"{flag}tests/{name}" for name in names.split()]


TENSORFLOW = [folders(" ".join(GROUPS), "--ignore="), *map(folders, GROUPS)]
QUICK = [
    folders("data/reading settings schema/test_normalisation.py test_progress.py"),
    folders("layers losses metrics optimizers data/batching models/test_architectures.py"),
]
SHARDS = {
    "tensorflow": [("tensorflow", shard) for shard in TENSORFLOW],
    "jax": [("jax", [])],
    "torch": [("torch", [])],
    "quick": [("tensorflow", shard) for shard in QUICK],
}
SHARDS["all"] = [
    *SHARDS["jax"],
    *SHARDS["tensorflow"][:4],
    *SHARDS["torch"],
    *SHARDS["tensorflow"][4:],
]


def run(backend: str, arguments: list[str]) -> int:
    command, started = [sys.executable, "-m", "pytest", "-q", *arguments], time.monotonic()
    environment = os.environ | ONE_THREAD | {"KERAS_BACKEND": backend}
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(
        f"== {backend} {' '.join(arguments)} ({time.monotonic() - started:.0f} s)\n{done.stdout}",
        flush=True,
    )
    return done.returncode


def main(which: str, *arguments: str) -> int:
    os.chdir(Path(__file__).parent.parent)
    if arguments and which in ("tensorflow", "jax", "torch"):
        os.environ["KERAS_BACKEND"] = which
        return subprocess.call([sys.executable, "-m", "pytest", *arguments])
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as cores:
        statuses = cores.map(lambda s: run(s[0], [*s[1], *arguments]), SHARDS[which])
        return int(any(list(statuses)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
