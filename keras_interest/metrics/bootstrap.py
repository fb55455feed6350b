"""Confidence intervals for the difference between two models, from resampling users."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# Each of these resamples is a pass over all rows.
_POOLED = 500


class Difference(NamedTuple):
    """A difference in a metric, and the ends of its confidence interval.

    Attributes:
        mean: The first model's mean, less the second's.
        low: The interval's lower end.
        high: Its upper end.
    """

    mean: float
    low: float
    high: float

    @property
    def within_noise(self) -> bool:
        """Whether the interval holds 0."""
        return self.low <= 0 <= self.high


def paired_bootstrap(
    first: ArrayLike,
    second: ArrayLike,
    users: ArrayLike,
    confidence: float = 0.95,
    resamples: int = 2000,
) -> Difference:
    """Return the mean of `first − second`, with a percentile interval from resampling users.

    The interval covers the choice of users, not that of training's seed.

    Args:
        first: One model's value for each event, as `training.event_results` gives them.
        second: The other model's, for the same events.
        users: Each event's user.
        confidence: The interval's level.
        resamples: How many times the users are drawn, with replacement and a fixed seed.

    Examples:
        >>> paired_bootstrap([1.0, 0.75], [0.5, 0.25], ["ann", "bo"])
        Difference(mean=0.5, low=0.5, high=0.5)
    """
    shapes = [np.shape(values) for values in (first, second, users)]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1 or not shapes[0][0]:
        raise ValueError(
            f"`first`, `second` and `users` must list the same events. Received shapes: {shapes}"
        )
    _, user, events = np.unique(users, return_inverse=True, return_counts=True)
    totals = np.bincount(user, np.subtract(first, second, dtype=np.float64))
    random = np.random.default_rng(0)
    draws = (random.integers(len(events), size=len(events)) for _ in range(resamples))
    means = [totals[drawn].sum() / events[drawn].sum() for drawn in draws]
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Difference(float(totals.sum() / events.sum()), float(low), float(high))


def pooled_bootstrap(difference: Callable[[np.ndarray], float], users: np.ndarray) -> Difference:
    """Return a difference and its interval, for a metric such as AUC that no single row has.

    `difference` is given how often each row was drawn.
    """
    distinct, user = np.unique(users, return_inverse=True)
    random, size = np.random.default_rng(0), len(distinct)
    draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(_POOLED))
    low, high = np.nanquantile([difference(counts[user]) for counts in draws], [0.025, 0.975])
    return Difference(difference(np.ones(len(users))), float(low), float(high))
