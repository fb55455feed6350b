"""Measures `similar` on later orders, beside the vectors alone and the counts alone.

Usage: python benchmarks/similar_items.py RUN LATER_EVENTS --order-column NAME

It needs pandas. Two items of each later order are asked about, and the order's other items are the
right answers. The metric is NDCG@10, and each gain has a paired 95% interval over orders.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from keras import ops

import keras_interest as ki
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.similarity import most_similar, together_in

GAINS = 1 / np.log2(np.arange(2, 12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("later", type=Path, help="A Parquet file.")
    parser.add_argument("--order-column", default="order_id")
    given = parser.parse_args()
    run, later = ki.training.Run(given.run), pd.read_parquet(given.later)
    schema, column = run.latest_data.schema, run.column_roles["log"].column_of["item"]
    later["index"], random = schema.items.encode(later[column]), np.random.default_rng(0)
    orders = later[later["index"] > 1].groupby(given.order_column)["index"].unique()
    questions = [
        (number, item, set(order) - {item})
        for number, order in enumerate(orders)
        if len(order) > 1
        for item in random.choice(order, 2, replace=False)
    ]
    every = np.arange(schema.items.size, dtype=np.int32)

    def lists_of(model: object) -> list[np.ndarray]:
        return [items for items, _ in most_similar(model, schema, every, 10, Filters(schema))]

    rankings = {"both": lists_of(run.model), "vectors": lists_of(run.model.ranker)}
    rankings["counts"] = list(ops.convert_to_numpy(together_in(run.model).items)[:, :10])
    print(f"{len(questions):,} questions")
    both = None
    for name, lists in rankings.items():
        found = [
            GAINS @ np.isin(lists[item], list(right)) / GAINS[: len(right)].sum()
            for _, item, right in questions
        ]
        both = both or found
        mean, low, high = ki.metrics.paired_bootstrap(both, found, [n for n, *_ in questions])
        print(f"{name:8}{np.mean(found):.4f}  both gain {mean:+.4f} ({low:+.4f}, {high:+.4f})")


if __name__ == "__main__":
    main()
