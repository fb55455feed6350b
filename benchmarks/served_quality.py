"""Measures HR@10 and NDCG@10 through an export's `recommend`, as a server would answer.

Usage: python benchmarks/served_quality.py RUN [RUN ...]

Each test event's request has its user's whole history, as raw ids. The runs must be of next-item
models that take nothing else, and must not have caught up on their test events.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import keras_interest as ki
from keras_interest.data.partitioning import TEST

K, ROWS = 10, 64


def hits(run: ki.training.Run, client: ki.serving.Client) -> np.ndarray:
    """`(N, K)`: whether each test event's item is at each rank."""
    timeline, items, rows = run.data.timeline, run.data.schema.items, run.data.rows(TEST)
    starts, ends = timeline.history_spans(rows)
    found = []
    for some in np.array_split(np.argsort(ends - starts), -(-len(rows) // ROWS)):
        histories = (timeline.history_rows[starts[row] : ends[row]] for row in some)
        requests = [{"history": items.decode(timeline.items[h]), "k": K} for h in histories]
        targets = items.decode(timeline.items[rows[some]])
        for reply, target in zip(client.call(requests, "recommend"), targets, strict=True):
            found.append(np.pad(reply["items"] == target, (0, K - len(reply["items"]))))
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="+", type=Path)
    print("| Run | HR@10 | NDCG@10 |\n|---|---|---|")
    for folder in parser.parse_args().runs:
        run = ki.training.Run(folder)
        if run.caught_up:
            parser.error(f"{folder} has learned its test events. Train with catch_up=false.")
        with tempfile.TemporaryDirectory() as exports:
            version = ki.serving.export(run, Path(exports, "model"))
            with ki.serving.Client(version, timeout=600) as client:
                found = hits(run, client)
        ndcg = found @ (1 / np.log2(2 + np.arange(K)))
        print(f"| {folder.name} | {found.any(axis=1).mean():.4f} | {ndcg.mean():.4f} |", flush=True)


if __name__ == "__main__":
    main()
