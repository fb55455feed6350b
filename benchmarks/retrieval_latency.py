"""Times `recommend` over a large catalogue: exact, through the index, and with faiss beside it.

Usage: python benchmarks/retrieval_latency.py FOLDER [--items 1000000] [--models din two-tower]

The log is generated: items have a category and a brand, and each user has two categories and a
favourite brand. A model trains on it for one epoch, and its run stays in FOLDER for the next time.
A request is a user's history, and asks for 10 items. Times are medians, and include the client's
work. The faiss index, if that is installed, has the same cells and at least the same recall. Its
time is that of the search for 100 items alone.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pandas as pd

import keras_interest as ki
from keras_interest.recommending.batched import user_vectors
from keras_interest.recommending.vectors import item_vectors

HISTORY, REQUESTS, BRANDS, IN_A_CATEGORY = 20, 50, 50, 1000


def generated(items: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    random, categories, users = np.random.default_rng(0), items // IN_A_CATEGORY, items // 40
    ids, shape = np.arange(items), (users, HISTORY)
    table = {"item_id": ids, "category": ids // IN_A_CATEGORY, "brand": ids % BRANDS}
    interests = random.integers(categories, size=(users, 2))
    category = np.take_along_axis(interests, random.integers(2, size=shape), axis=1)
    favourite, other = (random.integers(BRANDS, size=size) for size in ((users, 1), shape))
    brand = np.where(random.random(shape) < 0.5, favourite, other)
    rank = (IN_A_CATEGORY // BRANDS * random.random(shape) ** 2).astype(int)
    chosen = IN_A_CATEGORY * category + BRANDS * rank + brand
    log = pd.DataFrame({"user_id": np.arange(users).repeat(HISTORY), "item_id": chosen.ravel()})
    return log.drop_duplicates(), pd.DataFrame(table).astype(str)


def medians(calls: Sequence[Callable[[int], object]]) -> list[float]:
    """Return each call's milliseconds. They take turns, so that a drift in speed meets all."""
    times: list[list[float]] = [[] for _ in calls]
    for number in range(1 + REQUESTS):
        for call, own in zip(calls, times, strict=True):
            started = time.perf_counter()
            call(number)
            own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own[1:]) for own in times]


def faiss_search(run: ki.training.Run, facts: dict) -> Callable[[int], object]:
    import faiss

    first = run.model.retriever or run.model
    items = item_vectors(first, run.latest_data.schema.listed)
    users = np.stack(list(user_vectors(run, first, np.arange(facts["requests"]))))
    _, best = faiss.knn(users, items, 100, faiss.METRIC_INNER_PRODUCT)
    index = faiss.index_factory(
        items.shape[1], f"IVF{facts['cells']},Flat", faiss.METRIC_INNER_PRODUCT
    )
    index.train(items[:: max(1, len(items) // (40 * facts["cells"]))])
    index.add(items)
    while np.mean(list(map(np.isin, best, index.search(users, 100)[1]))) < facts["recall"]:
        if index.nprobe >= index.nlist:
            break
        index.nprobe += 1 + index.nprobe // 8
    return lambda number: index.search(users[number : number + 1], 100)


def measured(run: ki.training.Run, histories: list[list[str]], format: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        versions = [
            ki.serving.export(run, Path(folder, "model"), format=format, exact=exact)
            for exact in (True, False)
        ]
        facts = ki.serving.read_card(versions[1])["index"]
        exact, indexed = (ki.serving.Client(version, timeout=600) for version in versions)
        calls = [
            lambda n: exact.recommend(histories[n]),
            lambda n: indexed.recommend(histories[n]),
            lambda n: indexed.recommend(histories[n], where="brand=7"),
        ]
        calls += [faiss_search(run, facts)] if facts and importlib.util.find_spec("faiss") else []
        cells = [f"{each:,.1f}" for each in medians(calls)]
    found = [f"{facts['scored']:,}", f"{facts['recall']:.3f}"] if facts else ["No index", ""]
    return " | ".join([*found, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument(
        "--models", nargs="+", choices=ki.models.MODELS, default=["din", "two-tower"]
    )
    parser.add_argument("--formats", nargs="*", default=["saved_model", "onnx"])
    options = parser.parse_args()

    log, table = generated(options.items)
    histories = log.astype(str).groupby("user_id").item_id.agg(list).tolist()
    settings = {"epochs": 1, "learning_rate": 0.003, "validation_samples": 200, "catch_up": False}
    print("| Model | Format | Scored | Recall | Exact | Index | With a rule | faiss |")
    print("|---" * 8 + "|")
    for name in options.models:
        if not (out := options.folder / f"{name}-{options.items}").joinpath("run.json").exists():
            ki.training.train(log, name, out, items=table, settings=settings, verbose=True)
        for format in options.formats:
            cells = measured(ki.training.Run(out), histories, format)
            print(f"| {name} | {format} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
