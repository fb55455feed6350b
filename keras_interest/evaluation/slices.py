"""The groups of samples whose metrics are reported apart."""

import math
from typing import NamedTuple

import numpy as np

from keras_interest.data.partitioning import TRAIN
from keras_interest.data.reading.names import plain
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.evaluation.baselines import popularity_scores
from keras_interest.schema.features import PADDING, UNKNOWN, Categorical, Numeric

_HEAD_SHARE = 0.2
_MOST_VALUES = 50


class Slice(NamedTuple):
    """A phrase that says which, and whether each sample is in it."""

    definition: str
    chosen: np.ndarray


def slices_of(data: Split, rows: np.ndarray, by: str | None = None) -> dict[str, Slice]:
    """Return the usual slices of these rows, and one for each value of the context feature `by`."""
    popularity = popularity_scores(data)
    counts = np.sort(popularity[popularity > 0])[::-1]
    least = int(counts[math.ceil(_HEAD_SHARE * len(counts)) - 1]) if len(counts) else 1
    items, users = data.timeline.items[rows], data.timeline.users_of(rows)
    head = popularity[items] >= least
    starts, ends = data.timeline.history_spans(rows)
    median = int(np.median(ends - starts)) if len(rows) else 0
    short = ends - starts <= median
    return {
        "head": Slice(f"items with {least:,} or more events in training", head),
        "tail": Slice("the other items", ~head),
        "short": Slice(f"histories of up to {median:,} events", short),
        "long": Slice("the longer histories", ~short),
        "new_users": Slice("users without events in training", ~data.trained_users[users]),
        "new_items": Slice("items without events in training", ~data.trained_items[items]),
    } | (_by_value(data, rows, sliced_feature(data, by)) if by else {})


def sliced_feature(data: Split, name: str) -> Categorical | Numeric:
    """Return the context feature that has this name, or came from a column of this name."""
    usable = [f for f in data.schema.context_features if isinstance(f, Categorical | Numeric)]
    for feature in (f for f in usable if plain(f.name) == plain(name)):
        return feature
    raise InputError(
        f"Metrics can't be sliced by {name!r}. The categorical and numeric context_features of "
        f"this run are: {', '.join(f.name for f in usable) or 'none'}."
    )


def _by_value(data: Split, rows: np.ndarray, feature: Categorical | Numeric) -> dict[str, Slice]:
    """Slice by the values of all held-out samples, so that any `rows` get the same slices."""
    every, name = data.timeline.features[feature.name], feature.name
    held_out = every[data.timeline.is_sample & (data.timeline.parts != TRAIN)]
    if isinstance(feature, Numeric):
        edges = np.unique(np.quantile(held_out, [0.25, 0.5, 0.75, 1], method="lower"))
        bins, texts = np.searchsorted(edges, every[rows]), [f"{edge:.7g}" for edge in edges]
        return {f"{name}<={t}": Slice("a quartile", bins == n) for n, t in enumerate(texts)}
    indices, counts = np.unique(held_out, return_counts=True)
    indices = np.sort(indices[np.argsort(-counts, kind="stable")[:_MOST_VALUES]])
    special = {PADDING: "(missing)", UNKNOWN: "(unknown)"}
    pairs = zip(indices, feature.vocabulary.decode(indices), strict=True)
    return {
        f"{name}={special.get(index, value)}": Slice("that value", every[rows] == index)
        for index, value in pairs
    }
