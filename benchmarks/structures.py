"""Measures each model on a log that has its paper's structure, with and without its key layer.

Usage: python benchmarks/structures.py [MODEL ...] [--part validation]

It needs pandas. All models are bare rankers with the same recipe and budget. The metric
is NDCG@10 against 99 sampled negatives, and each gain is over pooling, with a paired 95% interval.
"""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import keras
import numpy as np
from keras import ops
from structured_logs import LOGS

import keras_interest as ki
from keras_interest import layers

EPOCHS, NEGATIVES, VALIDATED = 8, 4, 600


class EvenAttention(layers.ActivationUnit):
    """Gives all events the same weight, whatever the candidate."""

    def _scores(self, e: Any, q: Any, mask: Any, training: bool | None) -> Any:
        return ops.zeros_like(mask, q.dtype)


def unchanged(*_: Any) -> Callable[..., Any]:
    """Stand in for a layer, and hand its first input on."""
    return lambda events, *_, **__: events


def weighted_sum(*_: Any) -> Callable[..., Any]:
    """Stand in for an `AUGRU`, and add the events up by their attention."""
    return lambda events, weights, mask: ops.matmul(weights, events)


def latest_events(count: int, *_: Any, **__: Any) -> Callable[..., Any]:
    """Stand in for a `HardSearch`, and give every candidate the latest events."""
    latest = layers.LatestEvents(count, trim=True)
    return lambda keys, own: latest(keys > 0)[:, None] + 0 * own[:, :, None]


# The recency embedding, which the paper's DIEN lacks, would tell the order in its GRUs' place.
SETTINGS: dict[str, dict[str, Any]] = {"dien": {"position": "none"}}
# For each model: what is removed, the layers that take its place, and the settings that change.
ABLATIONS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "din": ("attention", {"ActivationUnit": EvenAttention}, {"attention_score": "dot"}),
    "dien": ("GRUs", {"InterestExtractor": unchanged, "AUGRU": weighted_sum}, {}),
    "dsin": ("sessions", {}, {"session_gap": 1e9, "max_sessions": 1, "session_length": 32}),
    "bst": ("positions", {}, {"position": "none"}),
    "dcgn": ("gate", {"GLUInterestExtractor": unchanged}, {}),
    "sim": ("search", {"HardSearch": latest_events}, {}),
}


def split_for(name: str) -> ki.data.Split:
    """Generate and split the log for this model."""
    log = LOGS[name](np.random.default_rng(0))
    features = [] if log.devices is None else ["device"]
    events = ki.data.read_events(
        **log.tables(), target_events=["purchase"], event_features=features, request_gap=1
    )
    longest = log.views.shape[1]
    return ki.data.split(events, max_history=longest, exclude_seen=False, negatives=NEGATIVES)


def measured(
    name: str,
    data: ki.data.Split,
    part: Any,
    building: AbstractContextManager[Any],
    **settings: Any,
) -> dict[str, Any]:
    """Train one model, and return each held-out event's metrics."""
    keras.utils.set_random_seed(0)
    with building:
        model = ki.models.MODELS[name](data.schema, **settings)
    ki.training.fit(model, data, epochs=EPOCHS, objective="ndcg@10", validation_samples=VALIDATED)
    return ki.training.event_results(model, data, part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(LOGS))
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    given = parser.parse_args()
    for name in given.models:
        data, (removed, stand_ins, settings) = split_for(name), ABLATIONS[name]
        replacing = mock.patch.multiple(layers, **stand_ins) if stand_ins else nullcontext()
        whole = SETTINGS.get(name, {})
        runs = {"pooling": ("pooling", nullcontext(), {}), name: (name, nullcontext(), whole)}
        runs[f"{name} without its {removed}"] = name, replacing, whole | settings
        if name == "dcgn":
            runs["dcgn without its attention"] = name, nullcontext(), {"use_attention": False}
        runs["din"] = "din", nullcontext(), {}
        print(LOGS[name].__name__)
        pooling = None
        for label, (model, building, own) in runs.items():
            results = measured(model, data, given.part, building, **own)
            ours = results["ndcg@10"]
            pooling = ours if pooling is None else pooling
            mean, low, high = ki.metrics.paired_bootstrap(ours, pooling, results["user"])
            print(
                f"  {label:28}{ours.mean():.3f}  {mean:+.3f} ({low:+.3f}, {high:+.3f})", flush=True
            )


if __name__ == "__main__":
    main()
