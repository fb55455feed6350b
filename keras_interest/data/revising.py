"""Finds the events that a later log repeats, and takes over their corrected labels."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_interest.data import blocks, schema_growing
from keras_interest.data.clocks import DAY, date_of, on_days
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import TRAIN, VALIDATION
from keras_interest.data.timeline import LEARNED, LENGTHS, Timeline, moment_keys
from keras_interest.data.timeline_extending import user_numbers
from keras_interest.schema.schema import Schema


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
    old = blocks.where(lambda some: np.isin(some, seconds), past.seconds)
    if LENGTHS in past.features:
        old = old[past.features[LENGTHS][old] >= 0]
    users = np.r_[past.users_of(old), user_numbers(past, log)[1][log.users]]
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
    labels, features = blocks.apply(np.copy, past.labels), dict(past.features)
    labels[twins] = some.labels
    for name, values in schema_growing.event_values(schema, some).items():
        if name in features:
            features[name] = blocks.apply(np.copy, features[name])
            features[name][twins] = values
    return past.changed(labels=labels, features=features), changed


def days_with(past: Timeline, changed: np.ndarray) -> list[str]:
    """Return the dates on which any of the labels `(N, K)` has changed."""
    return list(map(date_of, np.unique(past.seconds[changed.any(axis=1)] // DAY)))


def balanced(past: Timeline, changed: np.ndarray) -> np.ndarray:
    """Return the `changed` labels `(N, K)`, with enough others of their days to keep those rates.

    Late labels are nearly all positive. Learned alone, they would raise every probability.
    """
    due, random = changed.copy(), np.random.default_rng(0)
    for day in days_with(past, changed):
        rows = np.flatnonzero(on_days(past.seconds, [day]) & past.is_sample)
        for number, labels in enumerate(past.outcomes(rows).T):
            classes = [own for own in (rows[labels == 0], rows[labels > 0]) if len(own)]
            shares = [changed[own, number].mean() for own in classes]
            for own, share in zip(classes, shares, strict=True):
                due[own, number] |= random.random(len(own)) * (1 - share) < max(shares) - share
    return due


def reopened(past: Timeline, schema: Schema, due: np.ndarray) -> tuple[Schema, Timeline]:
    """Move training rows to the validation split, so that their `due` labels `(N, K)` are learned.

    The schema no longer counts them, since `extended` counts that split.
    """
    rows = due.any(axis=1) & past.is_sample & (past.parts == TRAIN)
    if not rows.any():
        return schema, past
    return schema_growing.counting(schema, past, np.flatnonzero(rows), -1), past.changed(
        parts=np.where(rows, np.int8(VALIDATION), past.parts),
        features=past.features | {LEARNED: rows[:, None] & ~due},
    )
