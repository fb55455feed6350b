"""Decides which events are for training, validation and test."""

import dataclasses
import itertools

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.k_core import k_core
from keras_interest.data.log import EventLog
from keras_interest.data.request_grouping import history_cutoffs
from keras_interest.errors import InputError
from keras_interest.schema.normalisation import parse_time
from keras_interest.settings.sections import Splitting
from keras_interest.settings.types import SplitKind

TRAIN, VALIDATION, TEST = 0, 1, 2
# The part of the events that a refresh has added. No model has learned them or is measured on them.
REFRESHED = 3
PART_NAMES = ("training", "validation", "test")


def without_rare(log: EventLog, splitting: Splitting) -> EventLog:
    """Return the log to split. Under a split by time, only the training period's k-core is taken.

    Counts over the whole log would keep an item in training because it is popular later.
    """
    whole = log.unfiltered
    if whole is None or split_kind(whole, splitting) != "time":
        return log
    whole = dataclasses.replace(whole, periods=_periods(whole, splitting))
    return k_core(whole, parts_of(whole, "time", splitting)[2] == TRAIN)


def split_kind(log: EventLog, splitting: Splitting) -> SplitKind:
    """Return the kind of split that the settings ask for, or else the one that suits the log.

    Without times, the file's order puts sessions and impressions in order, but not users' events.
    Nor do fewer than three distinct times, since each period needs one.
    """
    ordered = log.has_times or log.kind in ("sessions", "impressions")
    dated = [name for name in ("validation_from", "test_from") if getattr(splitting, name)]
    times = blocks.joined(some.nanoseconds[targets_of(some)] for _, some in log.by_block())
    first, last = (times.min(), times.max()) if len(times) else (0, 0)
    varied = any(blocks.each(lambda some: ((some > first) & (some < last)).any(), times))
    by_time = ordered and (varied or dated or log.kind in ("sessions", "impressions"))
    kind = splitting.split or ("time" if by_time else "leave-one-out")
    if not log.has_times and (dated or (kind == "time" and not ordered)):
        raise InputError(
            f"{log.source}: The setting {[*dated, 'split=time'][0]} needs times, and the log has "
            "none. Name their column with time_column, or leave the setting out."
        )
    if dated and kind != "time":
        raise InputError(f"The setting {dated[0]} has no meaning with split={kind}. Leave one out.")
    return kind


def targets_of(log: EventLog) -> np.ndarray:
    """Return whether each event is one to predict."""
    return ~log.repeats & (log.labels | (log.kind == "impressions"))


def leave_one_out(log: EventLog, groups: np.ndarray) -> np.ndarray:
    """Return each row's part: test for a user's last request, and validation for the one before.

    Only requests with a target count, and a user with under three is all training. Other events
    go with the target before them.
    """
    targets = np.bincount(groups, targets_of(log), len(log)) > 0
    so_far = np.cumsum(targets)
    last_rows = np.cumsum(np.bincount(log.users)) - 1
    later = so_far[last_rows][log.users] - so_far
    enough = np.bincount(log.users, targets)[log.users] >= 3
    return np.where(enough, np.maximum(TEST - later, TRAIN), TRAIN).astype(np.int8)[groups]


def parts_of(log: EventLog, kind: SplitKind, splitting: Splitting) -> list[np.ndarray]:
    """Return the two arrays of `history_cutoffs`, each row's part, and whether it is a sample."""
    periods = log.periods or (_periods(log, splitting) if kind == "time" else (0, 0))

    def of_block(start: int, some: EventLog) -> list[np.ndarray]:
        (groups, cutoffs), is_sample = history_cutoffs(some), targets_of(some)
        parts = _by_time(some, groups, *periods) if kind == "time" else leave_one_out(some, groups)
        if log.kind == "sessions":
            # A session's first click teaches the item prior, but tests nothing about histories.
            is_sample &= (parts == TRAIN) | (start + cutoffs > log.offsets[some.users])
        return [start + groups, start + cutoffs, parts, is_sample]

    return blocks.each_joined(itertools.starmap(of_block, log.by_block()))


def _starts(log: EventLog) -> np.ndarray:
    """Return the times of the units that the periods divide: impressions, sessions or targets."""
    if log.kind == "impressions":
        return log.nanoseconds[history_cutoffs(log)[0] == np.arange(len(log))]
    is_first = np.diff(log.users, prepend=-1) != 0
    return log.nanoseconds[is_first if log.kind == "sessions" else targets_of(log)]


def _by_time(log: EventLog, groups: np.ndarray, validation_from: int, test_from: int) -> np.ndarray:
    """Return each event's period. A request is never divided: it goes with its latest row."""
    times = log.nanoseconds.copy()
    np.maximum.at(times, groups, log.nanoseconds)
    times = times[
        log.offsets[log.users] if log.kind == "sessions" and not log.has_times else groups
    ]
    return (times >= validation_from).astype(np.int8) + (times >= test_from)


def _periods(log: EventLog, splitting: Splitting) -> tuple[int, int]:
    """Return when validation and test begin. The fractions are shares of the log's `_starts`."""
    starts = blocks.joined(_starts(some) for _, some in log.by_block())
    starts.sort()
    validation_from, test_from = (
        None if given is None else parse_time(str(given)) * 10**9
        for given in (splitting.validation_from, splitting.test_from)
    )
    if validation_from is not None and test_from is not None and validation_from >= test_from:
        raise InputError("The setting validation_from must be earlier than test_from.")
    validated, tested = splitting.validation_fraction, splitting.test_fraction
    last = max(1, round(tested * len(starts)))
    if test_from is not None:
        last = len(starts) - int(starts.searchsorted(test_from))
    elif validation_from is not None:
        last = round(
            (len(starts) - starts.searchsorted(validation_from)) * tested / (validated + tested)
        )
    # Where times are coarse, each period still gets an instant of its own.
    second = _next_instant(starts, starts[0])
    if test_from is None:
        test_from = max(starts[-max(last, 1)], _next_instant(starts, second))
    if validation_from is None:
        held_out = last + max(1, round(validated * len(starts)))
        validation_from = max(starts[max(len(starts) - held_out, 0)], second)
        if starts[0] < test_from <= validation_from:
            validation_from = starts[starts.searchsorted(test_from) - 1]
    return validation_from, max(test_from, validation_from)


def _next_instant(starts: np.ndarray, time: int) -> int:
    """Return the first of the sorted `starts` that is after `time`, or else the last."""
    return starts[min(int(starts.searchsorted(time, "right")), len(starts) - 1)]


def new_item_parts(log: EventLog, share: float) -> np.ndarray:
    """Return a part for each item. A fixed random `share` is held out for validation or test."""
    parts = np.full(len(log.item_ids), TRAIN, np.int8)
    if not share:
        return parts
    if log.item_table is None:
        raise InputError("The setting new_items needs an item table, to know such items by.")
    listed = np.flatnonzero(log.item_table.rows_of(log.item_ids) >= 0)
    chosen = np.random.default_rng(0).permutation(listed)[: round(share * len(listed))]
    if len(chosen) < 4:
        raise InputError(
            f"The setting new_items={share} holds out {len(chosen)} items, and ranking them needs "
            "four or more. Raise it."
        )
    parts[chosen[::2]], parts[chosen[1::2]] = TEST, VALIDATION
    return parts
