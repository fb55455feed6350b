"""Finds where a log really ends, although a few rows come from a clock that is ahead."""

import time
from collections.abc import Collection

import numpy as np

from keras_interest.data import blocks

DAY = 86_400
_SHORTEST_GAP = 14 * DAY
# A day with less than this share of a usual day's events isn't busy.
_QUIET = 0.2


def last_true_time(seconds: np.ndarray, users: np.ndarray) -> float:
    """Return the time after which rows come from a wrong clock, or infinity if none does.

    Such rows follow a gap of weeks, which is longer than the log before it or far longer than any
    pause in it. They are too sparse for days on which a service ran again, come from very few
    users, or lie in the future.
    """
    times = np.sort(seconds)
    gaps = np.diff(times)
    for last in np.flatnonzero(gaps > _SHORTEST_GAP):
        usual = min(times[last] - times[0], 20 * gaps[:last].max(initial=0))
        if last + 1 < 0.75 * len(times) or gaps[last] <= usual:
            continue
        before, after = (
            len(np.unique(users[(seconds > times[last]) == late])) for late in (False, True)
        )
        few_users = after <= min(3, before / 10)
        future = times[last] < time.time() < times[last + 1] - DAY
        if few_users or future or busy_until(times) <= times[last]:
            return float(times[last] + gaps[last] / 2)
    return np.inf


def busy_until(seconds: np.ndarray) -> int:
    """Return the latest time on a day that has at least a fifth of a recent day's events."""
    seconds = blocks.thinned(seconds)
    _, day, counts = np.unique(seconds // DAY, return_inverse=True, return_counts=True)
    usual = np.median(counts[day[seconds >= np.quantile(seconds, 0.75, method="lower")]])
    return int(seconds[counts[day] >= _QUIET * usual].max())


def end_of(seconds: np.ndarray) -> int:
    """Return when the last 1% of the events begin, not counting any after `busy_until`."""
    seconds = blocks.thinned(seconds)
    return int(np.quantile(seconds[seconds <= busy_until(seconds)], 0.99, method="lower"))


def on_days(seconds: np.ndarray, days: Collection[str]) -> np.ndarray:
    """Return whether each time is on one of these dates."""
    numbers = np.array(list(days), "datetime64[D]").astype(np.int64)
    return blocks.apply(lambda some: np.isin(some // DAY, numbers), seconds)


def date_of(day: int) -> str:
    """Return the date of a day that is counted from 1970, such as `2024-05-04`."""
    return str(np.datetime64(int(day), "D"))
