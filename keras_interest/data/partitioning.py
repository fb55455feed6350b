"""Decides which events are for training, validation and test."""

import numpy as np

from keras_interest.data.log import EventLog
from keras_interest.errors import InputError

TRAIN, VALIDATION, TEST = 0, 1, 2
PART_NAMES = ("training", "validation", "test")


def history_cutoffs(log: EventLog) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the first row of its impression, and the first row that its history excludes.

    Outside a log of impressions, both are the row itself.
    """
    rows = np.arange(len(log))
    if log.kind != "impressions":
        return rows, rows
    new_instant = np.r_[True, (np.diff(log.users) != 0) | (np.diff(log.nanoseconds) != 0)]
    instant_starts = np.maximum.accumulate(np.where(new_instant, rows, 0))
    if log.impressions is None:
        return instant_starts, instant_starts
    keys = log.users.astype(np.int64) * (log.impressions.max() + 1) + log.impressions
    _, firsts, impression = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[impression], instant_starts[firsts[impression]]


def leave_one_out(log: EventLog) -> np.ndarray:
    """A user's last liked event is test, and the one before it is validation.

    A user with under three is all training. Other events go with the liked one before them.
    """
    targets = log.labels & ~log.repeats
    liked = np.cumsum(targets)
    last_rows = np.cumsum(np.bincount(log.users)) - 1
    liked_later = liked[last_rows][log.users] - liked
    enough = np.bincount(log.users, targets)[log.users] >= 3
    return np.where(enough, np.maximum(TEST - liked_later, TRAIN), TRAIN).astype(np.int8)


def new_item_parts(log: EventLog, share: float) -> np.ndarray:
    """A part for each of the log's items: this share, always the same, is validation or test."""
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


def by_time(
    times: np.ndarray, groups: np.ndarray, validation_fraction: float, test_fraction: float
) -> np.ndarray:
    """The latest groups are test, and those before them validation. A group is never divided.

    Args:
        times: When each row's group, a session or an impression, began.
        groups: A number for each row's group.
        validation_fraction: Share of the groups for validation.
        test_fraction: Share of the groups for test.
    """
    starts = np.sort(times[np.unique(groups, return_index=True)[1]])
    tested = max(1, round(test_fraction * len(starts)))
    held_out = tested + max(1, round(validation_fraction * len(starts)))
    validation_from, test_from = starts[np.maximum(len(starts) - np.array([held_out, tested]), 0)]
    # Where times are coarse, both cuts may fall on one instant. Validation then takes the last
    # instant before it.
    if validation_from == test_from and starts[0] < test_from:
        validation_from = starts[starts < test_from][-1]
    return (times >= validation_from).astype(np.int8) + (times >= test_from)
