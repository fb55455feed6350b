"""Finds rows that were logged when the user responded, and not when the item was shown.

Such a row comes after the rest of its request, so its history would give its label away.
"""

import itertools

import numpy as np

from keras_interest.data.log import SECOND, EventLog
from keras_interest.errors import InputError

# A response follows its request within one of these many seconds.
_DELAYS = (10, 60, 300, 1800, 86_400)
_FEW = 20


def second_rows(labels: np.ndarray, waits: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return whether each row is a response to the row before it, such as a click's own row.

    A row that repeats an item and adds a label is one if nearly all such repeats add that label, or
    if most of the label's positives come so.

    Args:
        labels: `(N, K)`, sorted by user, item and time.
        waits: The nanoseconds since the user's previous row of the item, or infinity.
        alone: Whether each row has an instant of its own.
    """
    found = np.zeros(len(labels), bool)
    for own in labels.T > 0:
        could = alone & ~np.roll(own, 1) & ~found
        for delay in reversed(_DELAYS):
            repeats = waits < delay * SECOND
            soon = could & repeats
            adds, others = own[soon], own[~soon]
            # Where clicked rows have the click's time, every lone row is a click, repeat or not.
            lone = own[alone & ~repeats]
            if lone.sum() > max(0.9 * len(lone), 0.1 * len(adds)):
                continue
            # A response ends the matter. Repeats that as often take the label back are none.
            if adds.sum() < max(_FEW / 2, 2 * np.sum(alone & repeats & np.roll(own, 1) & ~own)):
                continue
            if adds.mean() > 0.9 or (adds.sum() > others.sum() and adds.mean() > 5 * others.mean()):
                found |= soon & own
                break
    return found


def refuse_click_times(log: EventLog, cutoffs: np.ndarray, in_seconds: bool) -> None:
    """Raise if rows that come alone, soon after a request without clicks, are mostly clicks.

    Where items really are shown one by one, a skip makes the next click less likely. Times that
    aren't `in_seconds` can't show what is soon, so then only slates and repeated items count.
    """
    firsts, request, sizes = np.unique(cutoffs, False, True, True)
    clicked, rate = np.bincount(request, log.labels) > 0, log.labels.mean()
    alone = (np.diff(log.users[firsts]) == 0) & (sizes[1:] == 1)
    waits = log.nanoseconds[firsts[1:]] - log.nanoseconds[firsts[1:] - 1]
    same_item = log.items[firsts[1:]] == log.items[firsts[1:] - 1]
    mostly = (1 + rate) / 2
    # A feed of single items may hide among them the clicks of slates, and repeated items' clicks.
    kinds = [(alone & in_seconds, mostly), (alone & (sizes[:-1] > 1), mostly)]
    for rows, limit in [*kinds, (alone & same_item, min(mostly, max(2 * rate, 0.3)))]:
        for least, most in itertools.combinations([0, *_DELAYS[:-1]], 2):
            soon = rows & (waits > least * SECOND) & (waits <= most * SECOND)
            labels = clicked[1:][soon & ~clicked[:-1]]
            noise = 4 * np.sqrt(rate * (1 - rate) / max(len(labels), 1))
            # Skips that as often follow clicks show that the two merely take turns.
            fewest = max(_FEW, 2 * np.sum(soon & clicked[:-1] & ~clicked[1:]))
            if len(labels) >= fewest and labels.mean() > max(limit, rate + noise):
                raise InputError(
                    f"{log.source}: Of {len(labels):,} rows that come alone, soon after rows "
                    f"without a click, {labels.mean():.0%} are clicks, against {rate:.0%} overall. "
                    "So clicked rows seem to have the time of the click, and their history would "
                    "give them away. Name the column that groups a slate's rows with "
                    "impression_column, or give each row the time at which it was shown. Or give "
                    "request_gap, the seconds within which a click follows its slate; 0 says that "
                    "the rows really were shown one by one."
                )
