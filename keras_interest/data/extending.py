"""Joins a later log to a timeline, so that histories go on, and forgets what it can spare."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_interest.data import growing
from keras_interest.data.histories import with_history_rows
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION, history_cutoffs, targets_of
from keras_interest.data.timeline import (
    EARLIER,
    LENGTHS,
    WEIGHTS,
    Timeline,
    in_histories,
    moment_keys,
)
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.schema import Schema

_DAY = 86_400
# Every event of this many days is kept, for the baselines and to tell late events from known ones.
_WHOLE_DAYS = 14


class Overlap(NamedTuple):
    """What a later log has in common with a timeline.

    Attributes:
        learned: Whether each of the log's events is one of the timeline's training rows.
        paired: Whether it is any of its rows.
        superseded: The timeline's other rows that the log has too.
    """

    learned: np.ndarray
    paired: np.ndarray
    superseded: np.ndarray


def overlap(past: Timeline, schema: Schema, log: EventLog) -> Overlap:
    """Events are the same if their user, item, second and label are. They pair up one to one.

    Those of ready-made histories don't count, and the log has no rows for them yet.
    """
    seconds = log.nanoseconds // 10**9
    old = np.flatnonzero((past.seconds >= seconds.min()) & (past.seconds <= seconds.max()))
    if LENGTHS in past.features:
        old = old[past.features[LENGTHS][old] >= 0]
    users = np.r_[past.users_of(old), _user_numbers(past, log)[1][log.users]]
    keys = moment_keys(users, np.r_[past.seconds[old], seconds])
    items = np.r_[past.items[old], schema.items.encode(log.item_ids)[log.items]]
    items = 2 * items.astype(np.int64) + np.r_[past.labels[old], log.labels]
    # Each run of equal events has the timeline's first, and then the log's.
    order = np.lexsort((items, keys))
    starts_run = np.r_[True, (np.diff(keys[order]) != 0) | (np.diff(items[order]) != 0)]
    runs, is_old = np.cumsum(starts_run) - 1, order < len(old)
    starts, olds = np.flatnonzero(starts_run)[runs], np.bincount(runs, is_old).astype(int)[runs]
    twins = np.arange(len(order)) - olds
    paired = ~is_old & (twins < starts + olds)
    rows, twin_rows = order[paired] - len(old), old[order[twins[paired]]]
    trained, numbers = past.parts[twin_rows] == TRAIN, np.arange(len(log))
    return Overlap(np.isin(numbers, rows[trained]), np.isin(numbers, rows), twin_rows[~trained])


def extended(
    past: Timeline, schema: Schema, log: EventLog, rows: np.ndarray, superseded: np.ndarray
) -> tuple[Schema, Timeline]:
    """The grown schema, and a timeline in which these rows of the log are the test split.

    Events that were held out of `past`, and aren't `superseded`, are its validation split.
    """
    if log.histories is not None:
        log = with_history_rows(log, rows)
        rows = np.arange(len(log))
    kept = np.setdiff1d(np.arange(len(past.items)), superseded, assume_unique=True)
    old_users, held_out = past.users_of(kept), past.parts[kept] != TRAIN
    schema = _counting(schema, past, kept[held_out])
    schema = growing.grown(schema, log, rows)
    user_ids, numbers = _user_numbers(past, log)

    users = np.r_[old_users, numbers[log.users[rows]]]
    seconds = np.r_[past.seconds[kept], log.nanoseconds[rows] // 10**9]
    keys = moment_keys(users, seconds)
    order = np.argsort(keys, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))

    def joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.concatenate([old[kept], new[rows]])[order]

    def pointers(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Rows that are named by others. One that is left out gives way to the next."""
        ahead = np.searchsorted(kept, old[kept]), len(kept) + np.searchsorted(rows, new[rows])
        return places[np.concatenate(ahead)][order]

    groups, cutoffs = history_cutoffs(log)
    groups, cutoffs = pointers(past.groups, groups), pointers(past.cutoffs, cutoffs)
    offsets = np.r_[0, np.cumsum(np.bincount(users, minlength=len(user_ids)))]
    parts = joined(np.minimum(past.parts, VALIDATION), np.full(len(log), TEST, np.int8))
    labels, is_sample = joined(past.labels, log.labels), joined(past.is_sample, targets_of(log))
    if log.kind == "impressions" and not schema.ready_histories:
        # One request's rows may lie in two files.
        firsts = np.searchsorted(keys[order], keys[order][cutoffs])
        cutoffs = np.where((parts == TEST) & (parts[firsts] != TEST), firsts, cutoffs)
    elif log.kind == "sessions":
        is_sample &= (parts != TEST) | (cutoffs > offsets[users[order]])
    features = growing.profile_values(schema, past.features, user_ids, log.user_table)
    if log.user_table:  # A profile from after the new events could give them away.
        earlier = growing.profile_values(schema, past.features, user_ids, None)
        features |= {name + EARLIER: values for name, values in earlier.items()}
    later = growing.event_values(schema, log)
    if WEIGHTS in {*later, *past.features}:  # Either log may be the only down-sampled one.
        added = later.pop(WEIGHTS, np.ones(len(log), np.float32))
        features[WEIGHTS] = joined(past.weights(np.arange(len(past.items))), added)
    features |= {name: joined(past.features[name], values) for name, values in later.items()}
    return schema, Timeline(
        offsets=offsets,
        items=joined(past.items, schema.items.encode(log.item_ids)[log.items]),
        seconds=seconds[order],
        labels=labels,
        parts=parts,
        is_sample=is_sample,
        groups=groups,
        cutoffs=cutoffs,
        history_rows=np.flatnonzero(in_histories(schema, labels, features)),
        user_indices=schema.users.encode(user_ids) if schema.users else np.zeros(0, np.int32),
        user_ids=user_ids,
        features=features,
    )


def tested_from(timeline: Timeline, time: float) -> Timeline:
    """The timeline with its earlier test rows in the validation split."""
    early = (timeline.parts == TEST) & (timeline.seconds < time)
    return timeline.changed(parts=np.where(early, np.int8(VALIDATION), timeline.parts))


def pruned(
    timeline: Timeline, schema: Schema, keep_days: float | None, anonymous: bool
) -> tuple[Timeline, int | None]:
    """The timeline without the training rows that it can spare, and the time of the latest such.

    Days count back from the last 1% of the events, so that no stray time can move them.
    """
    is_new = timeline.parts != TRAIN
    then, now = (np.quantile(timeline.seconds[rows], 0.99) for rows in (~is_new, is_new))
    allowed = is_new | (timeline.seconds >= now - _DAY * (keep_days or np.inf))
    whole = is_new | allowed & (timeline.seconds >= then - _DAY * _WHOLE_DAYS)
    users, kept = timeline.users_of(np.arange(len(whole))), whole.copy()
    older = timeline.history_rows[~whole[timeline.history_rows]]
    if anonymous:  # A session that has ended is in nobody's history.
        older = older[np.isin(users[older], users[whole])]
    if not schema.exclude_seen:
        later = np.searchsorted(users[older], users[older], "right") - np.arange(len(older))
        older = older[later <= schema.max_history]
    kept[older] = True
    if not anonymous:  # A user's first row says that they aren't new.
        kept[np.flatnonzero(np.diff(users, prepend=-1))] = True
    kept &= allowed
    if kept.all():
        return timeline, None
    # An older row may now lack its history, and its impression's other rows.
    timeline = timeline.changed(is_sample=timeline.is_sample & whole)
    forgotten = int(timeline.seconds[~kept].max())
    return timeline.of_rows(schema, np.flatnonzero(kept), every_user=not anonymous), forgotten


def _user_numbers(past: Timeline, log: EventLog) -> tuple[list[str], np.ndarray]:
    """The timeline's users, then the log's and its table's others; and the log's numbers there."""
    listed = sorted(log.user_table.ids) if log.user_table else ()
    numbers = {
        id_: n for n, id_ in enumerate(dict.fromkeys([*past.user_ids, *log.user_ids, *listed]))
    }
    return list(numbers), np.array([numbers[id_] for id_ in log.user_ids], np.int64)


def _counting(schema: Schema, timeline: Timeline, rows: np.ndarray) -> Schema:
    """The schema with these rows in its counts."""

    def added(counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return counts + np.bincount(indices, minlength=FIRST_ID + len(counts))[FIRST_ID:]

    assert schema.item_counts is not None
    counts = {"item_counts": added(schema.item_counts, timeline.items[rows])}
    if schema.user_counts is not None:
        users = timeline.user_indices[timeline.users_of(rows)]
        counts["user_counts"] = added(schema.user_counts, users)
    return dataclasses.replace(schema, **counts)  # type: ignore[arg-type]
