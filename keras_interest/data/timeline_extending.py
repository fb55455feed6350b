"""Adds a later log to a timeline, so that histories go on. Only that log must fit in memory."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from keras_interest.data import blocks, schema_growing
from keras_interest.data.histories import with_history_rows
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION, targets_of
from keras_interest.data.request_grouping import history_cutoffs
from keras_interest.data.timeline import (
    EARLIER,
    LEARNED,
    WEIGHTS,
    Timeline,
    in_histories,
    moment_keys,
)
from keras_interest.schema.schema import Schema


class _Merge:
    """Interleaves a timeline's rows, less the `dropped` ones, with a log's `added` rows.

    Args:
        past: The timeline.
        dropped: Sorted rows of the timeline.
        added: Sorted rows of the log.
        keys: The `moment_keys` of those. Each follows the timeline's rows of the same key.

    Attributes:
        places: The new row of each added one.
    """

    def __init__(
        self, past: Timeline, dropped: np.ndarray, added: np.ndarray, keys: np.ndarray
    ) -> None:
        length, self._dropped, self._added = len(past.items), dropped, added
        order = np.argsort(keys, kind="stable")
        before = _rows_before(past, keys[order], "right")
        self._kept_before = before - dropped.searchsorted(before)
        self.places = (self._kept_before + np.arange(len(order)))[np.argsort(order)]

        def of_block(span: slice) -> np.ndarray:
            own = (before >= span.start) & ((before < span.stop) | (span.stop == length))
            both = np.insert(np.arange(span.start, span.stop), before[own] - span.start, -1)
            return both[~np.isin(both, dropped)]

        # The timeline's row that each row comes from, or −1 for an added one.
        self._sources = blocks.joined(map(of_block, blocks.spans(length)))

    def values(
        self, old: np.ndarray, new: np.ndarray, changed: Callable[..., np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Merge an array of the timeline, whose values are `changed`, with one of the log."""
        merged = blocks.apply(lambda rows: changed(old[rows]), self._sources)
        merged[self.places] = new[self._added]
        return merged

    def pointers(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Merge two arrays of row numbers. A row that was left out gives way to the next."""

        def moved(rows: np.ndarray) -> np.ndarray:
            kept = rows - self._dropped.searchsorted(rows)
            return kept + self._kept_before.searchsorted(kept, "right")

        return self.values(old, np.r_[self.places, 0][self._added.searchsorted(new)], moved)


def extended(
    past: Timeline, schema: Schema, log: EventLog, rows: np.ndarray, superseded: np.ndarray
) -> tuple[Schema, Timeline]:
    """Return the grown schema, and a timeline in which these rows of the log are the test split.

    Events that were held out of `past`, and aren't `superseded`, are its validation split.
    """
    if log.histories is not None:
        log = with_history_rows(log, rows)
        rows = np.arange(len(log))
    held_out, superseded = past.parts != TRAIN, np.sort(superseded)
    held_out[superseded] = False
    schema = schema_growing.counting(schema, past, blocks.where(np.asarray, held_out))
    schema = schema_growing.grown(schema, log, rows)

    user_ids, numbers = user_numbers(past, log)
    users, seconds = numbers[log.users[rows]], log.nanoseconds // 10**9
    merge = _Merge(past, superseded, rows, moment_keys(users, seconds[rows]))
    offsets = np.pad(past.offsets, (0, len(user_ids) - len(past.user_ids)), mode="edge")
    added_before = np.sort(users).searchsorted(np.arange(len(offsets)))
    offsets += added_before - superseded.searchsorted(offsets)
    groups, cutoffs = history_cutoffs(log)
    labels = merge.values(past.labels, log.labels)
    features = _joined_features(past, schema, log, user_ids, merge)
    timeline = Timeline(
        offsets=offsets,
        items=merge.values(past.items, schema.items.encode(log.item_ids)[log.items]),
        seconds=merge.values(past.seconds, seconds),
        labels=labels,
        parts=merge.values(past.parts, np.full(len(log), TEST), lambda p: p.clip(max=VALIDATION)),
        is_sample=merge.values(past.is_sample, targets_of(log)),
        groups=merge.pointers(past.groups, groups),
        cutoffs=merge.pointers(past.cutoffs, cutoffs),
        history_rows=blocks.where(np.asarray, in_histories(schema, labels, features)),
        user_indices=schema.users.encode(user_ids) if schema.users else np.zeros(0, np.int32),
        user_ids=user_ids,
        features=features,
        texts={**past.texts, **log.texts()},
    )
    new, cutoffs = merge.places, timeline.cutoffs
    if (log.kind == "impressions" or log.request_gap) and not schema.ready_histories:
        # One request's rows may lie in two files.
        firsts = _rows_before(timeline, moment_keys(users, timeline.seconds[cutoffs[new]]), "left")
        cutoffs[new] = cutoffs[np.where(timeline.parts[firsts] == TEST, new, firsts)]
    if log.kind == "sessions":
        timeline.is_sample[new] &= cutoffs[new] > offsets[users]
    return schema, timeline


def _rows_before(
    timeline: Timeline, keys: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """Return where these `moment_keys` belong among the timeline's rows."""
    found = np.zeros(len(keys), np.int64)
    for span in blocks.spans(len(timeline.items)):
        users = timeline.users_of(np.arange(span.start, span.stop))
        found += moment_keys(users, timeline.seconds[span]).searchsorted(keys, side)
    return found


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
        even = np.broadcast_to(np.float32(1), len(past.items))
        features[WEIGHTS] = merge.values(past.features.get(WEIGHTS, even), added)
    return features | {name: merge.values(past.features[name], new) for name, new in later.items()}


def tested_from(timeline: Timeline, time: float) -> Timeline:
    """Return the timeline with its test rows from before `time` moved to the validation split."""

    def of_block(parts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return np.where((parts == TEST) & (seconds < time), np.int8(VALIDATION), parts)

    return timeline.changed(parts=blocks.apply(of_block, timeline.parts, timeline.seconds))


def user_numbers(past: Timeline, log: EventLog) -> tuple[list[str], np.ndarray]:
    """Return all user ids, the timeline's first, and each of the log's users' number among them."""
    given = dict.fromkeys([*log.user_ids, *(sorted(log.user_table.ids) if log.user_table else ())])
    numbers = {id_: number for number, id_ in enumerate(past.user_ids) if id_ in given}
    new = [id_ for id_ in given if id_ not in numbers]
    numbers |= {id_: number for number, id_ in enumerate(new, len(past.user_ids))}
    return [*past.user_ids, *new], np.array([numbers[id_] for id_ in log.user_ids], np.int64)
