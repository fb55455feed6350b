"""Times `recommend` over a large catalogue: a ranker alone, and behind a retriever.

Usage: python benchmarks/retrieval_latency.py [--items 100000] [--models din pooling]

The models have default settings and are untrained, which doesn't change their cost. Each request
has 50 events and asks for 10 items. Times are medians, and include the client's work.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import keras_interest as ki

HISTORY = 50


def latency(version: Path, items: int, requests: int) -> float:
    random, seconds = np.random.default_rng(0), []
    with ki.serving.Client(version, timeout=600) as client:
        for _ in range(1 + requests):
            history = [str(item) for item in random.integers(items, size=HISTORY)]
            started = time.perf_counter()
            client.recommend(history)
            seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--shortlist", type=int, default=300)
    parser.add_argument("--models", nargs="+", choices=ki.models.MODELS, default=["din"])
    options = parser.parse_args()

    schema = ki.Schema(ki.Vocabulary(range(options.items)), exclude_seen=True)
    stages = {"retriever": ki.models.TwoTower(schema), "shortlist": options.shortlist}
    print("| Ranker | All items, ms | With a retriever, ms | Speed-up |\n|---|---|---|---|")
    for name in options.models:
        ranker = ki.models.MODELS[name](schema)
        with tempfile.TemporaryDirectory() as folder:
            alone = ki.serving.export(ranker, Path(folder, "alone"))
            both = ki.serving.export(ranker, Path(folder, "both"), **stages)
            slow, fast = latency(alone, options.items, 5), latency(both, options.items, 100)
        print(f"| {name} | {slow:,.0f} | {fast:,.1f} | {slow / fast:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
