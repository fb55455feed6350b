"""Finds where a log really ends, although a few rows come from a clock that is ahead."""

import numpy as np

DAY = 86_400
# More rows than this share are part of the log, wherever they lie.
_STRAYS = 0.05
_SHORTEST_VOID = 14 * DAY


def last_true_time(seconds: np.ndarray) -> float:
    """Return the time after which rows come from a wrong clock, or infinity if none does.

    Such rows are few, and follow a void of weeks. That is longer than the log before it, or far
    longer than any pause in it.
    """
    times = np.sort(seconds)
    voids = np.diff(times)
    for last in np.flatnonzero(voids > _SHORTEST_VOID):
        usual = min(times[last] - times[0], 20 * voids[:last].max(initial=0))
        if last + 1 >= (1 - _STRAYS) * len(times) and voids[last] > usual:
            return float(times[last] + voids[last] / 2)
    return np.inf


def busy_until(seconds: np.ndarray) -> int:
    """Return the latest time on a day that has at least a tenth of a recent day's events."""
    _, day, counts = np.unique(seconds // DAY, return_inverse=True, return_counts=True)
    usual = np.median(counts[day[seconds >= np.quantile(seconds, 0.75, method="lower")]])
    return int(seconds[counts[day] >= usual / 10].max())


def end_of(seconds: np.ndarray) -> int:
    """Return when the last 1% of the events begin, not counting any after `busy_until`."""
    return int(np.quantile(seconds[seconds <= busy_until(seconds)], 0.99, method="lower"))


def date_of(day: int) -> str:
    """Return the date of a day that is counted from 1970, such as `2024-05-04`."""
    return str(np.datetime64(int(day), "D"))
