"""What a model's metrics stand beside: popularity, one rate for everything, and earlier rates."""

import math

import numpy as np

from keras_interest import metrics
from keras_interest.data.partitioning import TRAIN
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline, moment_keys
from keras_interest.schema.features import UNKNOWN

# The smoothing is that of a prior under which an item's or a user's logit has a variance of 1/3.
_PRIOR = 3.0
_EVER = np.array(-(2**34))


def popularity_scores(data: Split) -> np.ndarray:
    """Each item's positive events in training."""
    return data.item_counts(TRAIN, positives=True).astype(np.float32)


def rate_logits(data: Split, rows: np.ndarray) -> dict[str, np.ndarray]:
    """`(N, K)` for these rows: each label's rate in training, and its item's and user's so far.

    Those count every earlier sample, as live counters would, and are smoothed towards the first.
    """
    timeline, trained = data.timeline, data.rows(TRAIN)
    positives, negatives = (each.sum(axis=0) for each in _counts(timeline, trained))
    rate = (positives + 0.5) / (positives + negatives + 1)
    logits = {"chance": np.tile(np.log(rate / (1 - rate)), (len(rows), 1))}
    samples = np.flatnonzero(timeline.is_sample)
    # A request's own rows, and others of its second, are not yet known.
    now = timeline.seconds[np.minimum(timeline.cutoffs[rows], timeline.groups[rows])]
    owners = {"item_rate": timeline.items[samples], "user_rate": timeline.users_of(samples)}
    for name, owner in owners.items():
        asked = owner[np.searchsorted(samples, rows)]
        # Unknown items are many, and have no counter in common.
        counted = np.isin(owner, asked[asked != UNKNOWN] if name == "item_rate" else asked)
        earlier = samples[counted]
        keys = moment_keys(owner[counted], timeline.seconds[earlier])
        order = np.argsort(keys)
        first, last = (np.searchsorted(keys[order], moment_keys(asked, t)) for t in (_EVER, now))
        totals = (
            np.cumsum(np.pad(c, [(1, 0), (0, 0)]), 0) for c in _counts(timeline, earlier[order])
        )
        ups, downs = (total[last] - total[first] for total in totals)
        logits[name] = np.log((ups + _PRIOR / (1 - rate)) / (downs + _PRIOR / rate))
    return logits


def _counts(timeline: Timeline, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(N, K)`: each row's weight as a positive, and as a negative."""
    labels, weights = timeline.outcomes(rows), timeline.weights(rows)[:, None].astype(np.float64)
    if len(rows):  # The smoothing counts rows, whatever unit their weights have.
        weights /= weights[labels[:, 0] > 0].mean() if (labels[:, 0] > 0).any() else 1
    return weights * (labels > 0), weights * (labels == 0)


def gain_over(gauc: float, baseline: float, positives: int) -> float:
    """RelaImpr; NaN where the baseline is within noise of chance, as the ratio would be noise."""
    # A positive's share of beaten negatives has a variance of 1/12 under chance.
    noise = 3 / math.sqrt(12 * max(positives, 1))
    return metrics.rela_impr(gauc, baseline) if baseline > 0.5 + noise else math.nan
