"""Finds events that were logged twice. A copy would put the event into its own history.

A sure copy is dropped. A row that may be one, or may be a real repeat, stays in histories, where a
live request would have it too, and is never predicted.
"""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import DAY, SECOND, YEAR_1973
from keras_interest.data.reading.rows import Rows
from keras_interest.data.response_rows import second_rows

# A tracker that fires twice, or a double click, does so within this many seconds.
_SECONDS, _RETRY = 3, 60
# Without times, a block of this many items isn't repeated at once by chance.
_LONG_BLOCK = 4
# People don't repeat themselves in this share of a log's rows.
_WIDESPREAD = 0.25


def treat_duplicates(rows: Rows) -> str | None:
    """Drop or mark the copies in a block of rows that is sorted by user and time.

    `drop_duplicates=True` drops the doubtful rows too, and False takes every row for a real event.
    If rows were marked, the result is a phrase for `warn_of_repeats`, such as "on the same day".
    """
    if (drop := rows.table.reading.drop_duplicates) is False:
        return None
    if {"label", "time"} <= rows.roles.keys() and rows.weights is None:
        _join_labels(rows)
    earlier = _earlier_alike(rows)
    if "time" in rows.roles:
        sure, doubtful, when = _by_time(rows, earlier)
        drop = drop or doubtful.mean() >= _WIDESPREAD
    else:
        sure, doubtful, when = np.zeros(len(earlier), bool), _by_place(rows, earlier), "at once"
    if "impression" in rows.roles and rows.impressions is not None:
        # An item may be shown again at once, beside others. Within one impression it is a copy.
        impressions = np.unique(rows.impressions[rows.kept], return_inverse=True)[1]
        within = (earlier >= 0) & (impressions == impressions[earlier])
        copied = (np.bincount(impressions, ~(sure | doubtful | within)) == 0)[impressions]
        sure, doubtful = within | (sure & copied), doubtful & copied & ~within

    if drop:
        sure |= doubtful
    elif doubtful.any():
        rows.repeats[rows.kept[doubtful]] = True
    rows.drop("duplicate", sure)
    return when if rows.repeats.any() else None


def warn_of_repeats(rows: Rows, when: str) -> None:
    """Warn of the rows that `treat_duplicates` has marked as possible copies."""
    marked = blocks.apply(lambda numbers, repeats: numbers[repeats], rows.numbers, rows.repeats)
    rows.table.warn(
        f"{len(marked):,} rows, such as {rows.table.where(marked.min())}, repeat a user's item "
        f"{when}. They could be copies, so they stay in histories but aren't predicted. If they "
        "are real, give the setting drop_duplicates=false."
    )


def _join_labels(rows: Rows) -> None:
    """Give a shown item the positive labels of its later rows, such as a click's own."""
    kept, times = rows.kept, rows.times[rows.kept]
    tied = (np.diff(rows.users[kept]) == 0) & (np.diff(times) == 0)
    order = np.lexsort((rows.items[kept], rows.users[kept]))
    kept, gaps = kept[order], np.diff(times[order])
    again = (np.diff(rows.users[kept]) == 0) & (np.diff(rows.items[kept]) == 0)
    labels = rows.labels[kept, None] if rows.outcomes is None else rows.outcomes[kept]
    same = again & ((gaps if rows.impressions is None else np.diff(rows.impressions[kept])) == 0)
    if rows.impressions is None and not (times % DAY).any():
        # An item may be shown twice on one date. A file that repeats another mostly agrees with it.
        same &= np.diff(rows.files(kept)) != 0
        same &= np.sum(same & (labels[1:, 0] == labels[:-1, 0])) > same.sum() / 2
    waits = np.r_[np.inf, np.where(again & ~same & (gaps > 0), gaps, np.inf)]
    later = second_rows(labels, waits, np.convolve(np.r_[tied, False], [1, 1])[order] == 0)
    firsts = np.r_[True, ~same] & ~later
    labels = np.maximum.reduceat(labels, np.flatnonzero(firsts))[np.cumsum(firsts) - 1]
    rows.labels[kept] = labels[:, 0] > 0
    if rows.outcomes is not None:
        rows.outcomes[kept] = labels
    rows.drop("response to an earlier row", later[np.argsort(order)])


def _earlier_alike(rows: Rows) -> np.ndarray:
    """For each kept row, return the place of the latest earlier row of the same event, or −1."""
    kept = rows.kept
    keys = (rows.users[kept].astype(np.int64) << 32) + rows.items[kept]
    kinds = []
    if rows.types is not None:
        kinds = [rows.types[kept]]
    elif "label" in rows.roles:  # An item may be logged when shown, and again when clicked.
        kinds = [rows.labels[kept] > 0]
    order = np.lexsort((*kinds, keys))
    same = np.logical_and.reduce([np.diff(key[order]) == 0 for key in (keys, *kinds)])
    earlier = np.full(len(kept), -1)
    earlier[order[1:][same]] = order[:-1][same]
    return earlier


def _by_time(rows: Rows, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """Return which rows are sure copies, which are doubtful, and a phrase for how soon."""
    times, repeats = rows.times[rows.kept], earlier >= 0
    gaps = times - times[earlier]
    at_once, none = repeats & (gaps == 0), np.zeros(len(times), bool)
    soon = repeats & ~at_once & (gaps < _SECONDS * SECOND)
    if times.max() < YEAR_1973:
        # Where events are usually many steps apart, those are seconds from some start.
        pauses = np.diff(times)[(np.diff(rows.users[rows.kept]) == 0) & ~repeats[1:]]
        if not len(pauses) or np.median(pauses) < 3 * _SECONDS * SECOND:
            return none, at_once, "in the same step"
    elif not (times % DAY).any():
        return none, at_once, "on the same day"
    # A retry comes later than that, and shows in that nearly every event has one.
    retried = repeats & (gaps < _RETRY * SECOND)
    if np.count_nonzero(~retried[earlier[retried]]) > 0.9 * np.bincount(retried).max():
        soon = retried & ~at_once
    return at_once, soon, f"within {_SECONDS} seconds"


def _by_place(rows: Rows, earlier: np.ndarray) -> np.ndarray:
    """In a log without times, find the rows, or runs of rows, that a user repeats at once."""
    repeats, indices = earlier >= 0, np.arange(len(earlier))
    # Nearly every event is there exactly twice, in whatever order.
    if np.count_nonzero(~repeats[earlier[repeats]]) > 0.9 * np.bincount(repeats).max():
        return repeats
    distances = np.where(repeats, indices - earlier, 0)
    runs = np.cumsum(np.diff(distances, prepend=-1) != 0)
    replayed = repeats & (np.bincount(runs)[runs] >= distances)

    # A user's second half is their first, even if that has repeats of its own.
    users, items = rows.users[rows.kept], rows.items[rows.kept]
    sizes = np.bincount(users)[users]
    later = indices - np.searchsorted(users, users) >= sizes / 2
    differs = (sizes % 2 == 1) | (later & (items != items[indices - sizes // 2]))
    doubled = later & repeats & (np.bincount(users, differs) == 0)[users]

    sure = (replayed & ((distances == 1) | (distances >= _LONG_BLOCK))) | (
        doubled & (sizes >= 2 * _LONG_BLOCK)
    )
    return replayed | doubled if (replayed | doubled).mean() >= _WIDESPREAD else sure
