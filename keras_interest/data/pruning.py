"""Drops the rows that a continued run can spare."""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.clocks import DAY, end_of
from keras_interest.data.partitioning import TRAIN
from keras_interest.data.timeline import EARLIER, Timeline
from keras_interest.schema.schema import Schema

# By default, these days' events are all kept: for the baselines, and to know them again.
_WHOLE_DAYS = 14


def pruned(
    timeline: Timeline, schema: Schema, keep_days: float | None, anonymous: bool, read: int = 0
) -> tuple[Timeline, int | None]:
    """Drop the training rows that no history needs. Also return the latest one's time, or None.

    Days count back from the last 1% of the events, so that no stray time can move them. A history
    needs `max_history` events, or as many as signals `read`.
    """
    is_new = timeline.parts != TRAIN
    then, now = (end_of(blocks.compress(rows, timeline.seconds)) for rows in (~is_new, is_new))
    now = max(then, now)  # The new rows may all be late ones.

    def of_users(span: slice) -> list[np.ndarray]:
        """Return whether each row is kept, and whether it stays a sample."""
        seconds, users = timeline.seconds[span], timeline.users_of(np.arange(span.start, span.stop))
        allowed = is_new[span] | (seconds >= now - DAY * (keep_days or np.inf))
        whole = is_new[span] | allowed & (seconds >= then - DAY * (keep_days or _WHOLE_DAYS))
        older, kept = timeline.history_rows_in(span) - span.start, whole.copy()
        older = older[~whole[older]]
        if anonymous:  # A session that has ended is in nobody's history.
            older = older[np.isin(users[older], users[whole])]
        if not schema.exclude_seen:
            later = np.searchsorted(users[older], users[older], "right") - np.arange(len(older))
            older = older[later <= max(schema.max_history, read)]
        kept[older] = True
        if not anonymous:  # A user's first row says that they aren't new.
            kept[np.flatnonzero(np.diff(users, prepend=-1))] = True
        # An older row may now lack its history, and its impression's other rows.
        return [kept & allowed, timeline.is_sample[span] & whole]

    kept, is_sample = blocks.each_joined(map(of_users, blocks.whole_spans(timeline.offsets)))
    if kept.all():
        return timeline, None
    forgotten = int(timeline.seconds.max(where=~kept, initial=timeline.seconds.min()))
    timeline, rows = timeline.changed(is_sample=is_sample), blocks.where(np.asarray, kept)
    return _of_rows(timeline, schema, rows, anonymous), forgotten


def _of_rows(timeline: Timeline, schema: Schema, rows: np.ndarray, anonymous: bool) -> Timeline:
    """Return a timeline of these sorted rows. An `anonymous` user without any is left out."""
    offsets, in_history = rows.searchsorted(timeline.offsets), timeline.history_rows.searchsorted
    users = np.flatnonzero((np.diff(offsets) > 0) | (not anonymous))
    profiles = {f.name + end for f in schema.user_features for end in ("", EARLIER)}
    own = ("items", "seconds", "labels", "parts", "is_sample", "groups", "cutoffs")
    arrays = {name: blocks.take(getattr(timeline, name), rows) for name in own}
    arrays |= {name: blocks.apply(rows.searchsorted, arrays[name]) for name in own[-2:]}
    return timeline.changed(
        **arrays,
        offsets=np.r_[offsets[users], len(rows)],
        history_rows=blocks.where(lambda some: in_history(some + 1) > in_history(some), rows),
        user_indices=timeline.user_indices[users] if schema.users else timeline.user_indices,
        user_ids=[timeline.user_ids[user] for user in users],
        features={
            name: blocks.take(values, users if name in profiles else rows)
            for name, values in timeline.features.items()
        },
    )
