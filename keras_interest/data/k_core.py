"""Leaves out rare users and items, until every one that is left has enough events."""

import copy
import dataclasses

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import EventLog
from keras_interest.errors import InputError


def k_core(log: EventLog, counted: np.ndarray | None = None) -> EventLog:
    """Return the log without the events of users and items that are below its `min_events`.

    Args:
        log: The events.
        counted: Whether each row takes part. The others don't count, and stay. By default all do.
    """
    dropped = copy.deepcopy(log.dropped)
    kept = blocks.numbers(len(log)) if counted is None else blocks.where(np.asarray, counted)
    sides = {"user": (log.users, log.user_ids), "item": (log.items, log.item_ids)}
    before = -1
    while len(kept) != before:
        before = len(kept)
        for (role, (codes, ids)), minimum in zip(sides.items(), log.min_events, strict=True):
            counts = blocks.counts(codes, len(ids), kept)
            if len(rare := np.flatnonzero((counts > 0) & (counts < minimum))):
                reason = f"{role} with under {minimum} events"
                reason += "" if counted is None else " in the training period"
                dropped.add(reason, counts[rare].sum(), f"those of {role} {ids[rare[0]]!r:.40}")
                common = blocks.take(counts >= minimum, blocks.take(codes, kept))
                kept = blocks.compress(common, kept)
    if not len(kept):
        raise InputError(
            f"{log.source}: Every row was dropped ({dropped.listed()}). Lower the settings "
            "min_user_events and min_item_events."
        )
    if counted is not None:
        stays = ~counted
        stays[kept] = True
        kept = blocks.where(np.asarray, stays)
    return dataclasses.replace(_of_rows(log, kept), dropped=dropped)


def renumbered(ids: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Return the ids that these rows have, and each such row's index among them."""
    present = blocks.counts(codes, len(ids), rows) > 0
    indices = np.cumsum(present, dtype=np.int32) - 1
    return [ids[present], blocks.apply(lambda some: indices[codes[some]], rows)]


def _of_rows(log: EventLog, rows: np.ndarray) -> EventLog:
    user_ids, users = renumbered(log.user_ids, log.users, rows)
    some = dataclasses.replace(log.of_rows(rows), user_ids=user_ids, users=users)
    if ready := log.histories:  # Their events are numbered by the same item ids.
        histories = dataclasses.replace(ready, codes=ready.codes[rows])
        return dataclasses.replace(some, histories=histories)
    item_ids, items = renumbered(log.item_ids, log.items, rows)
    return dataclasses.replace(some, item_ids=item_ids, items=items)
