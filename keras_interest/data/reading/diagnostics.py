"""Warns of oddities in a log that can be read, but would spoil a model."""

from collections.abc import Iterator

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import DAY, YEAR_1973, EventLog, iso

# Fewer rows than `_FEW` prove nothing, and a sample of `_ENOUGH` suffices.
_FEW, _ENOUGH = 100, 200_000


def diagnose(log: EventLog) -> list[str]:
    """Return a sentence or two for each oddity of the log's users and times."""
    return [*_about_users(log), *(_about_times(log) if log.has_times else ())]


def _about_users(log: EventLog) -> Iterator[str]:
    actor = log.roles.actor
    column, missing = log.roles.column_of[actor], log.dropped.get(f"missing {actor}", 0)
    if missing >= (rows := len(log) + sum(log.dropped.values())) / 2:
        yield (
            f"The {actor} column {column!r} is mostly empty: {missing:,} of {rows:,} rows were "
            f"dropped for it. Name another with {actor}_column. For anonymous visits, name a "
            "session_column and leave user_column empty."
        )
    counts = np.diff(log.offsets)
    if len(counts) >= _FEW and counts.max() > len(log) / 4:
        yield (
            f"One {actor}, {log.user_ids[counts.argmax()]!r:.40}, has {counts.max():,} of the "
            f"{len(log):,} events. If it stands for strangers, or is a robot, remove its rows."
        )


def _about_times(log: EventLog) -> Iterator[str]:
    column, times = log.roles.column_of["time"], log.nanoseconds
    if times.max() < YEAR_1973:
        yield (
            f"Every time in column {column!r} is before 1974, so it counts steps, and events "
            "are sorted by it. If it isn't a time, name another column with time_column."
        )
        return
    if len(log) >= _FEW and times.min() == times.max():
        yield (
            f"Every time in column {column!r} is the same, so events stay in file order. Name "
            "another column with time_column."
        )
    early, late = np.quantile(times[:: 1 + len(log) // _ENOUGH], [0.01, 0.99])
    reach = max(3 * (late - early), 365 * DAY)
    if len(far := blocks.apply(lambda t: t[(t < early - reach) | (t > late + reach)], times)):
        yield (
            f"{len(far):,} times in column {column!r} are years from all others, such as "
            f"{iso(far[0])}. If they are wrong, correct or remove those rows."
        )
