"""What a model's metrics stand beside: popularity, one rate for everything, and earlier rates."""

import functools
import math

import numpy as np

from keras_interest import metrics
from keras_interest.data import blocks
from keras_interest.data.partitioning import TRAIN
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline, moment_keys
from keras_interest.schema.features import UNKNOWN

# The smoothing is that of a prior under which an item's or a user's logit has a variance of 1/3.
_PRIOR = 3.0
_RESAMPLES = 400
_EVER = np.array(-(2**34))


def popularity_scores(data: Split) -> np.ndarray:
    """Count each item's positive events in training."""
    return data.item_counts(TRAIN, positives=True).astype(np.float32)


def rate_logits(data: Split, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return logits `(N, K)` of each label's rate: in training, for the item, and for the user.

    The last two count every earlier sample, as live counters would. They are smoothed towards the
    first.
    """
    timeline, trained = data.timeline, blocks.thinned(data.rows(TRAIN))
    positives, negatives = (each.sum(axis=0) for each in _counts(timeline, trained))
    rate = (positives + 0.5) / (positives + negatives + 1)
    logits = {"chance": np.tile(np.log(rate / (1 - rate)), (len(rows), 1))}
    samples = blocks.where(np.asarray, timeline.is_sample)
    for name in ("item_rate", "user_rate"):
        counted = functools.partial(_earlier_counts, timeline, rows, name == "item_rate")
        ups, downs = np.asarray(sum(blocks.each(counted, samples)))
        logits[name] = np.log((ups + _PRIOR / (1 - rate)) / (downs + _PRIOR / rate))
    return logits


def _earlier_counts(
    timeline: Timeline, rows: np.ndarray, by_item: bool, samples: np.ndarray
) -> np.ndarray:
    """Sum the `_counts` of each row's item's or user's earlier samples, as `(2, N, K)`."""
    asked, owners = (
        timeline.items[r] if by_item else timeline.users_of(r) for r in (rows, samples)
    )
    # A request's own rows, and others of its second, are not yet known.
    now = timeline.seconds[np.minimum(timeline.cutoffs[rows], timeline.groups[rows])]
    # Unknown items are many, and have no counter in common.
    counted = np.isin(owners, asked[asked != UNKNOWN] if by_item else asked)
    earlier = samples[counted]
    keys = moment_keys(owners[counted], timeline.seconds[earlier])
    order = np.argsort(keys)
    first, last = (np.searchsorted(keys[order], moment_keys(asked, t)) for t in (_EVER, now))
    totals = np.cumsum(np.pad(_counts(timeline, earlier[order]), [(0, 0), (1, 0), (0, 0)]), 1)
    return totals[:, last] - totals[:, first]


def _counts(timeline: Timeline, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's weight `(N, K)` as a positive, and as a negative."""
    labels, weights = timeline.outcomes(rows), timeline.weights(rows)[:, None].astype(np.float64)
    if len(rows):  # The smoothing counts rows, whatever unit their weights have.
        weights /= weights[labels[:, 0] > 0].mean() if (labels[:, 0] > 0).any() else 1
    return weights * (labels > 0), weights * (labels == 0)


def gain(ours: np.ndarray, theirs: np.ndarray, users: np.ndarray) -> dict[str, float]:
    """Return the `mean` of `ours − theirs`, with the `low` and `high` ends of its 95% interval."""
    return metrics.paired_bootstrap(ours, theirs, users, resamples=_RESAMPLES)._asdict()


def gain_over(gauc: float, baseline: float, positives: int) -> float:
    """RelaImpr; NaN where the baseline is within noise of chance, as the ratio would be noise."""
    # A positive's share of beaten negatives has a variance of 1/12 under chance.
    noise = 3 / math.sqrt(12 * max(positives, 1))
    return metrics.rela_impr(gauc, baseline) if baseline > 0.5 + noise else math.nan
