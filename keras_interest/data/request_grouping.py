"""Finds the rows that belong to one request, so that none of them enters another's history.

A request is a slate that was shown, or an order. An id column shows it, and so do rows of one
user that were logged at nearly the same time.
"""

import dataclasses

import numpy as np

from keras_interest.data.log import DAY, SECOND, YEAR_1973, EventLog
from keras_interest.data.response_rows import refuse_click_times
from keras_interest.errors import InputError

_HOUR = 3600 * SECOND
# In seconds. Nobody sees one request's result and makes the next within `_USUAL_GAP`.
_USUAL_GAP, _BURST_GAP, _PAUSE = 1.0, 3.0, 30.0
_FEW = 20


def with_requests(log: EventLog, gap: float | None) -> EventLog:
    """Return the log with its `request_gap`: the given one, or else the one that its rows show.

    Raises:
        InputError: When a row's time gives its label away, and nothing says which request it is of.
    """
    if gap and not log.has_times:
        raise InputError(f"{log.source}: The setting request_gap needs times. Name a time_column.")
    if gap == 0 or log.histories is not None:
        return log
    log = dataclasses.replace(log, request_gap=gap or _gap_of(log.first_block()))
    if log.kind == "impressions" and log.has_times:
        some = log.first_block()
        refuse_click_times(some, history_cutoffs(some)[1], some.nanoseconds.max() >= YEAR_1973)
    return log


def history_cutoffs(log: EventLog) -> tuple[np.ndarray, np.ndarray]:
    """For each row, return the first row of its request, and the first that its history lacks."""
    rows, logged = np.arange(len(log)), np.flatnonzero(log.logged)
    groups, cutoffs = _among(log, logged)
    if log.history_lengths is None:
        return groups, cutoffs
    # The rows of a ready-made history go with the row that follows them.
    return groups[np.searchsorted(logged, rows)], rows


def _among(log: EventLog, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    users, times, shown = log.users[rows], log.nanoseconds[rows], log.kind == "impressions"
    # Without times, rows next to each other in the file are one place apart.
    gap = round(log.request_gap * SECOND) if log.has_times else 2 * bool(log.request_gap)
    is_first = np.diff(users, prepend=-1) != 0
    is_first[1:] |= (np.diff(times) >= max(gap, shown)) | (not gap and not shown)
    bursts = np.maximum.accumulate(np.where(is_first, rows, 0))
    if log.impressions is None:
        return bursts, bursts
    keys = users.astype(np.int64) * (log.impressions.max(initial=0) + 1) + log.impressions[rows]
    _, firsts, request = np.unique(keys, return_index=True, return_inverse=True)
    if shown:
        return rows[firsts[request]], bursts[firsts[request]]
    # An id that lasts for days is no order. Nor is a placeholder, such as 0 on every view.
    lasting = log.impressions[rows[firsts]] == _placeholder(log.impressions[rows[firsts]])
    lasting[request[times - times[firsts[request]] > DAY]] = True
    starts = np.where(lasting[request], bursts, bursts[firsts[request]])
    # Whatever lies between an order's lines joins it, so that histories only grow.
    starts = np.minimum.accumulate(starts[::-1])[::-1]
    starts = np.maximum.accumulate(np.where(starts == rows, rows, 0))
    return starts, starts


def _placeholder(ids: np.ndarray) -> int:
    """Return an order id that far more users have than any other, or −1 if there is none."""
    values, users = np.unique(ids, return_counts=True)
    second, first = np.sort(np.r_[1, users])[-2:]
    return values[users.argmax()] if first > 5 * second else -1


def _gap_of(log: EventLog) -> float:
    times, same_user = log.nanoseconds, np.diff(log.users) == 0
    gaps = np.diff(times)[same_user]
    if not log.has_times:
        # A file in which users come back, a few rows at a time, lists one slate after another.
        in_runs = np.sum(gaps == 1) > np.sum(gaps > 1) >= _FEW
        return _USUAL_GAP * (log.kind == "impressions" and log.impressions is None and in_runs)
    if _are_dates(times):
        return 0.0
    limits = [0, _BURST_GAP * SECOND, _PAUSE * SECOND, np.inf]
    quick, soon, paused = np.histogram(gaps, limits)[0]
    # People act after any number of seconds. A logger writes in bursts, with nothing between.
    in_bursts = quick > max(5 * soon, paused / 3, _FEW) and paused > quick / 200
    return _BURST_GAP if in_bursts and times.max() >= YEAR_1973 else _USUAL_GAP


def _are_dates(times: np.ndarray) -> bool:
    """Return whether the times have no time of day. A local midnight moves by an hour in summer."""
    if times.min() == times.max():
        return True
    clocks, counts = np.unique(times % DAY, return_counts=True)
    midnight = np.isin(np.abs(clocks - clocks[counts.argmax()]), [0, _HOUR, DAY - _HOUR])
    return counts[midnight].sum() > 0.99 * len(times)
