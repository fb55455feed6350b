"""Compares the ways to describe cold-start items, with a tenth of the items kept out of training.

Usage: python benchmarks/cold_start.py EVENTS ITEMS [--vectors FILE] [--features NAME ...]

DIN is trained once for each kind of item feature, and measured bare and then with its signals, as
`train` adds them. The baseline ranks by TF-IDF cosines to the history, with the decay that does
best on validation. `examples/language_model_vectors.py` writes a file of vectors.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from scipy import sparse

import keras_interest as ki
from keras_interest.data.partitioning import TEST, VALIDATION
from keras_interest.evaluation.catalogue import against_all_items
from keras_interest.evaluation.catalogue_chunks import cold_start_events
from keras_interest.evaluation.cold_start import new_items_report
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.signals.similar_items import tf_idf
from keras_interest.training.mixing import with_fitted_signals

DECAYS, VALIDATED = (0.4, 0.6, 0.8, 1.0), 2500


def by_tf_idf(data: ki.data.Split, part: int, decay: float, all_items: bool) -> np.ndarray:
    """Return the rank, from 0, of each cold-start event by its text's cosines to the history."""
    timeline, rows = data.timeline, cold_start_events(data, part)
    texts = tf_idf(["", "", *(timeline.texts.get(id_, "") for id_ in data.schema.items.values)])
    pool = data.schema.listed if all_items else np.unique(timeline.items[rows])
    ranks = []
    for some in np.array_split(rows, len(rows) // 1000 + 1):
        history = timeline.inputs(data.schema, some, data.schema.max_history)["history"]
        users, places = np.nonzero(history)
        weights = decay ** (np.count_nonzero(history, axis=1)[users] - 1.0 - places)
        shape = len(some), texts.shape[0]
        scores = sparse.csr_array((weights, (users, history[users, places])), shape) @ texts
        scores = (scores @ texts.T).toarray() + 1e-9 * np.random.default_rng(0).random(shape)
        own = scores[np.arange(len(some)), timeline.items[some]]
        if data.schema.exclude_seen:
            scores[timeline.seen_items(some)] = -np.inf
        ranks.append(np.sum(scores[:, pool] > own[:, None], axis=1))
    return np.concatenate(ranks)


def ndcg(ranks: np.ndarray) -> float:
    return float(np.mean((ranks < 10) / np.log2(ranks + 2)))


def show(name: str, *figures: float) -> None:
    print(f"{name:34}" + "".join(f"{figure:12.4f}" for figure in figures), flush=True)


def measure(name: str, model: keras.Model, data: ki.data.Split) -> None:
    model = with_cached_items(model)
    chosen_on = new_items_report(model, data, VALIDATION, VALIDATED, all_items=False)["ndcg@10"]
    test = new_items_report(model, data, TEST, None, all_items=True)
    others = against_all_items(model, data, TEST, None).ours.means(["ndcg@10"])["ndcg@10"]
    show(name, chosen_on, test["ndcg@10"], test["all_items"]["hr@10"], others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=Path)
    parser.add_argument("items", type=Path)
    parser.add_argument("--vectors", type=Path)
    parser.add_argument("--features", nargs="+", default=["attributes", "text", "vectors"])
    given = parser.parse_args()
    readings = {
        "attributes": {},
        "text": {"text": True},
        "vectors": {"item_vectors": given.vectors},
    }
    print(f"{'':34}{'Validation':>12}{'NDCG@10':>12}{'HR@10, all':>12}{'Others':>12}")
    for name in (name for name in given.features if name != "vectors" or given.vectors):
        log = ki.data.read_events(given.events, given.items, **readings[name])
        data = ki.data.split(log, new_items=0.1)
        if name == "attributes":
            best, decay = max((ndcg(by_tf_idf(data, VALIDATION, d, False)), d) for d in DECAYS)
            among_new, among_all = (by_tf_idf(data, TEST, decay, every) for every in (False, True))
            show(f"TF-IDF, decay {decay}", best, ndcg(among_new), np.mean(among_all < 10))
        keras.utils.set_random_seed(0)
        model = ki.models.Recommender(ki.models.DIN(data.schema))
        ki.training.fit(model, data)
        measure(name, model, data)
        measure(f"{name}, with signals", with_fitted_signals(model, data, VALIDATION), data)


if __name__ == "__main__":
    main()
