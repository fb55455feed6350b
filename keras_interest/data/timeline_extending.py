"""Adds a later log to a timeline, so that histories go on, and drops rows that it can spare."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_interest.data import schema_growing
from keras_interest.data.clocks import DAY, end_of
from keras_interest.data.histories import with_history_rows
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION, targets_of
from keras_interest.data.request_grouping import history_cutoffs
from keras_interest.data.timeline import (
    EARLIER,
    LEARNED,
    LENGTHS,
    WEIGHTS,
    Timeline,
    in_histories,
    moment_keys,
)
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.schema import Schema

# By default, these days' events are all kept: for the baselines, and to know them again.
_WHOLE_DAYS = 14


class Overlap(NamedTuple):
    """What a later log has in common with a timeline.

    Attributes:
        learned: For each of the log's events, the timeline's training row of it, or −1.
        paired: Whether each is any of the timeline's rows.
        superseded: The timeline's other rows that the log has too.
    """

    learned: np.ndarray
    paired: np.ndarray
    superseded: np.ndarray


def overlap(past: Timeline, schema: Schema, log: EventLog) -> Overlap:
    """Find the events that both the timeline and a later log have.

    Events are the same if their user, item, second and label are, and they pair up one to one. An
    impression that is left over pairs up whatever its label, since a click may have come late.
    Events of ready-made histories don't count, and the log has no rows for them yet.
    """
    seconds = log.nanoseconds // 10**9
    old = np.flatnonzero((past.seconds >= seconds.min()) & (past.seconds <= seconds.max()))
    if LENGTHS in past.features:
        old = old[past.features[LENGTHS][old] >= 0]
    users = np.r_[past.users_of(old), _user_numbers(past, log)[1][log.users]]
    moments = moment_keys(users, np.r_[past.seconds[old], seconds])
    items = np.r_[past.items[old], schema.items.encode(log.item_ids)[log.items]].astype(np.int64)
    labels = np.r_[past.labels[old], log.labels]
    twins, free = np.full(len(log), -1), np.ones(len(items), bool)
    for kinds in [2 * items + labels, items][: 1 + (log.kind == "impressions")]:
        # Each run of equal events has the timeline's first, and then the log's.
        order = np.lexsort((kinds, moments))
        order = order[free[order]]
        starts_run = np.ones(len(order), bool)
        starts_run[1:] = (np.diff(moments[order]) != 0) | (np.diff(kinds[order]) != 0)
        runs, is_old = np.cumsum(starts_run) - 1, order < len(old)
        starts, olds = np.flatnonzero(starts_run)[runs], np.bincount(runs, is_old).astype(int)[runs]
        places = np.arange(len(order)) - olds
        paired = ~is_old & (places < starts + olds)
        new, earlier = order[paired], order[places[paired]]
        twins[new - len(old)] = old[earlier]
        free[new] = free[earlier] = False
    paired, trained = twins >= 0, past.parts[twins] == TRAIN
    return Overlap(np.where(trained, twins, -1), paired, twins[paired & ~trained])


def with_final_labels(
    past: Timeline, schema: Schema, log: EventLog, learned: np.ndarray, stale: np.ndarray
) -> tuple[Timeline, np.ndarray]:
    """Return the timeline with the log's labels for the `learned` rows, and which labels changed.

    A label that the log lacks stays as it was. So does a positive one whose row may be `stale`.
    """
    changed = np.zeros((len(past.items), len(schema.tasks)), bool)
    rows = np.flatnonzero((learned >= 0) & (log.kind == "impressions"))
    earlier = past.outcomes(learned[rows]).astype(np.int8)
    given = log.labels[rows, None] if log.outcomes is None else log.outcomes[rows]
    final = np.where((given < 0) | (stale[rows, None] & (earlier > 0)), earlier, given)
    changed[learned[rows]] = final != earlier
    if not (revised := (final != earlier).any(axis=1)).any():
        return past, changed
    final, twins, some = final[revised], learned[rows[revised]], log.of_rows(rows[revised])
    outcomes = None if log.outcomes is None else final
    some = dataclasses.replace(some, labels=final[:, 0] > 0, outcomes=outcomes)
    labels, features = past.labels.copy(), dict(past.features)
    labels[twins] = some.labels
    for name, values in schema_growing.event_values(schema, some).items():
        if name in features:
            features[name] = features[name].copy()
            features[name][twins] = values
    return past.changed(labels=labels, features=features), changed


def balanced(past: Timeline, changed: np.ndarray) -> np.ndarray:
    """Return the `changed` labels `(N, K)`, with enough others of their days to keep those rates.

    Late labels are nearly all positive. Learned alone, they would raise every probability.
    """
    due, days = changed.copy(), past.seconds // DAY
    draws = np.random.default_rng(0).random(len(days))
    for day in np.unique(days[changed.any(axis=1)]):
        rows = np.flatnonzero((days == day) & past.is_sample)
        for number, labels in enumerate(past.outcomes(rows).T):
            classes = [own for own in (rows[labels == 0], rows[labels > 0]) if len(own)]
            shares = [changed[own, number].mean() for own in classes]
            for own, share in zip(classes, shares, strict=True):
                due[own, number] |= draws[own] * (1 - share) < max(shares) - share
    return due


def reopened(past: Timeline, schema: Schema, due: np.ndarray) -> tuple[Schema, Timeline]:
    """Move training rows to the validation split, so that their `due` labels `(N, K)` are learned.

    The schema no longer counts them, since `extended` counts that split.
    """
    rows = due.any(axis=1) & past.is_sample & (past.parts == TRAIN)
    if not rows.any():
        return schema, past
    return _counting(schema, past, np.flatnonzero(rows), -1), past.changed(
        parts=np.where(rows, np.int8(VALIDATION), past.parts),
        features=past.features | {LEARNED: rows[:, None] & ~due},
    )


class _Merge(NamedTuple):
    """Interleaves a timeline's `kept` rows with a log's `added` rows, in this sorted `order`."""

    kept: np.ndarray
    added: np.ndarray
    order: np.ndarray

    def values(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Merge an array of the timeline with one of the log."""
        return np.concatenate([old[self.kept], new[self.added]])[self.order]

    def pointers(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Merge two arrays of row numbers. A row that was left out gives way to the next."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        old, new = self.kept.searchsorted(old), len(self.kept) + self.added.searchsorted(new)
        return places[self.values(old, new)]


def extended(
    past: Timeline, schema: Schema, log: EventLog, rows: np.ndarray, superseded: np.ndarray
) -> tuple[Schema, Timeline]:
    """Return the grown schema, and a timeline in which these rows of the log are the test split.

    Events that were held out of `past`, and aren't `superseded`, are its validation split.
    """
    if log.histories is not None:
        log = with_history_rows(log, rows)
        rows = np.arange(len(log))
    kept = np.setdiff1d(np.arange(len(past.items)), superseded, assume_unique=True)
    old_users, held_out = past.users_of(kept), past.parts[kept] != TRAIN
    schema = _counting(schema, past, kept[held_out])
    schema = schema_growing.grown(schema, log, rows)
    user_ids, numbers = _user_numbers(past, log)

    users = np.r_[old_users, numbers[log.users[rows]]]
    seconds = np.r_[past.seconds[kept], log.nanoseconds[rows] // 10**9]
    keys = moment_keys(users, seconds)
    order = np.argsort(keys, kind="stable")
    merge = _Merge(kept, rows, order)
    groups, cutoffs = history_cutoffs(log)
    groups, cutoffs = merge.pointers(past.groups, groups), merge.pointers(past.cutoffs, cutoffs)
    offsets = np.r_[0, np.cumsum(np.bincount(users, minlength=len(user_ids)))]
    parts = merge.values(np.minimum(past.parts, VALIDATION), np.full(len(log), TEST, np.int8))
    labels, is_sample = (
        merge.values(past.labels, log.labels),
        merge.values(past.is_sample, targets_of(log)),
    )
    if (log.kind == "impressions" or log.request_gap) and not schema.ready_histories:
        # One request's rows may lie in two files.
        firsts = np.searchsorted(keys[order], keys[order][cutoffs])
        cutoffs = np.where((parts == TEST) & (parts[firsts] != TEST), cutoffs[firsts], cutoffs)
    if log.kind == "sessions":
        is_sample &= (parts != TEST) | (cutoffs > offsets[users[order]])
    features = _joined_features(past, schema, log, user_ids, merge)
    return schema, Timeline(
        offsets=offsets,
        items=merge.values(past.items, schema.items.encode(log.item_ids)[log.items]),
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
        texts={**past.texts, **log.texts()},
    )


def _joined_features(
    past: Timeline, schema: Schema, log: EventLog, user_ids: list[str], merge: _Merge
) -> dict[str, np.ndarray]:
    """Return the features of the extended timeline, for its users and for its events."""
    features = schema_growing.profile_values(schema, past.features, user_ids, log.user_table)
    if log.user_table:  # A profile from after the new events could give them away.
        earlier = schema_growing.profile_values(schema, past.features, user_ids, None)
        features |= {name + EARLIER: values for name, values in earlier.items()}
    later = schema_growing.event_values(schema, log)
    if LEARNED in past.features:
        later[LEARNED] = np.zeros((len(log), len(schema.tasks)), bool)
    if WEIGHTS in {*later, *past.features}:  # Either log may be the only down-sampled one.
        added = later.pop(WEIGHTS, np.ones(len(log), np.float32))
        features[WEIGHTS] = merge.values(past.weights(np.arange(len(past.items))), added)
    return features | {name: merge.values(past.features[name], new) for name, new in later.items()}


def tested_from(timeline: Timeline, time: float) -> Timeline:
    """Return the timeline with its test rows from before `time` moved to the validation split."""
    early = (timeline.parts == TEST) & (timeline.seconds < time)
    return timeline.changed(parts=np.where(early, np.int8(VALIDATION), timeline.parts))


def pruned(
    timeline: Timeline, schema: Schema, keep_days: float | None, anonymous: bool, read: int = 0
) -> tuple[Timeline, int | None]:
    """Drop the training rows that no history needs. Also return the latest one's time, or None.

    Days count back from the last 1% of the events, so that no stray time can move them. A history
    needs `max_history` events, or as many as signals `read`.
    """
    is_new = timeline.parts != TRAIN
    then, now = (end_of(timeline.seconds[rows]) for rows in (~is_new, is_new))
    now = max(then, now)  # The new rows may all be late ones.
    allowed = is_new | (timeline.seconds >= now - DAY * (keep_days or np.inf))
    whole = is_new | allowed & (timeline.seconds >= then - DAY * (keep_days or _WHOLE_DAYS))
    users, kept = timeline.users_of(np.arange(len(whole))), whole.copy()
    older = timeline.history_rows[~whole[timeline.history_rows]]
    if anonymous:  # A session that has ended is in nobody's history.
        older = older[np.isin(users[older], users[whole])]
    if not schema.exclude_seen:
        later = np.searchsorted(users[older], users[older], "right") - np.arange(len(older))
        older = older[later <= max(schema.max_history, read)]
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
    """Return all user ids, the timeline's first, and each of the log's users' number among them."""
    listed = sorted(log.user_table.ids) if log.user_table else ()
    numbers = {
        id_: n for n, id_ in enumerate(dict.fromkeys([*past.user_ids, *log.user_ids, *listed]))
    }
    return list(numbers), np.array([numbers[id_] for id_ in log.user_ids], np.int64)


def _counting(schema: Schema, timeline: Timeline, rows: np.ndarray, sign: int = 1) -> Schema:
    """Return the schema with these rows added to its counts, or with `sign=-1` taken from them."""

    def added(counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return counts + sign * np.bincount(indices, minlength=FIRST_ID + len(counts))[FIRST_ID:]

    assert schema.item_counts is not None
    counts = {"item_counts": added(schema.item_counts, timeline.items[rows])}
    if schema.user_counts is not None:
        users = timeline.user_indices[timeline.users_of(rows)]
        counts["user_counts"] = added(schema.user_counts, users)
    return dataclasses.replace(schema, **counts)  # type: ignore[arg-type]
