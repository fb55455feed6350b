"""Times `recommend` over a large catalogue: rankers with their retrievers, beside two-tower.

Usage: python benchmarks/retrieval_latency.py [--items 1000000] [--models two-tower din]

The models have default settings, and take one training step, without which a ranker wouldn't use
its shortlist. Each request has 50 events and asks for 10 items. Times are medians, and include the
client's work.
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

HISTORY, REQUESTS = 50, 30


def latency(version: Path, items: int) -> float:
    random, seconds = np.random.default_rng(0), []
    with ki.serving.Client(version, timeout=600) as client:
        for _ in range(1 + REQUESTS):
            history = [str(item) for item in random.integers(items, size=HISTORY)]
            started = time.perf_counter()
            client.recommend(history)
            seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument(
        "--models", nargs="+", choices=ki.models.MODELS, default=["two-tower", "din"]
    )
    options = parser.parse_args()

    schema = ki.Schema(ki.Vocabulary(range(options.items)), exclude_seen=True)
    print("| Model | ms |\n|---|---|")
    for name in options.models:
        model = ki.models.Recommender(ki.models.MODELS[name](schema))
        model.compile("adam", ki.losses.SampledSoftmax())
        model.train_on_batch(dict.fromkeys(model.input, np.array([[2, 3]])), np.array([[1.0, 0]]))
        with tempfile.TemporaryDirectory() as folder:
            version = ki.serving.export(model, Path(folder, "model"))
            print(f"| {name} | {latency(version, options.items):,.1f} |", flush=True)


if __name__ == "__main__":
    main()
