"""Warns of what can be read, but would spoil a model."""

import time
from collections.abc import Iterator

import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog, iso

_DAY = 86_400
_YEAR_1974 = 1e8
_YEAR_1990 = 631_152_000
# Fewer rows than this prove nothing, and more aren't needed.
_FEW, _ENOUGH = 100, 200_000
_GIVEAWAY_AUC = 0.97


def doubts_about(log: EventLog) -> Iterator[str]:
    """A sentence or two for each."""
    yield from _about_users(log)
    if log.has_times:
        yield from _about_times(log)
    yield from _about_features(log)


def _column(log: EventLog, role: str) -> str:
    return next(name for name, uses in log.roles.items() if uses.split(", ")[0] == role)


def _about_users(log: EventLog) -> Iterator[str]:
    actor = "user" if "user" in log.roles.values() else "session"
    column, missing = _column(log, actor), log.dropped.get(f"missing {actor}", 0)
    if missing >= (rows := len(log) + sum(log.dropped.values())) / 2:
        yield (
            f"The {actor} column {column!r} is mostly empty: {missing:,} of {rows:,} rows were "
            f"dropped for it. Name another with {actor}_column. For anonymous visits, name a "
            "session_column and leave user_column empty."
        )
    counts = np.bincount(log.users)
    if len(counts) >= _FEW and counts.max() > len(log) / 4:
        yield (
            f"One {actor}, {log.user_ids[counts.argmax()]!r:.40}, has {counts.max():,} of the "
            f"{len(log):,} events. If it stands for strangers, or is a robot, remove its rows."
        )


def _about_times(log: EventLog) -> Iterator[str]:
    column, times = _column(log, "time"), log.times
    if times.max() < _YEAR_1974:
        yield (
            f"Every time in column {column!r} is before 1974. Events are sorted by it all the "
            "same. If it holds a spreadsheet's day numbers, save them as dates. If it isn't a "
            "time, name another column with time_column."
        )
        return
    if len(log) >= _FEW and times.min() == times.max():
        yield (
            f"Every time in column {column!r} is the same, so events stay in file order. Name "
            "another column with time_column."
        )
    # Far from the bulk, as a clock that was never set is.
    early, late = np.quantile(times[:: 1 + len(log) // _ENOUGH], [0.01, 0.99])
    reach, told = max(3 * (late - early), 365 * _DAY), np.zeros(len(log), bool)
    for where, wrong in {
        "in the future": times > time.time() + _DAY,
        "before 1990": times < _YEAR_1990,
        "years from all others": (times < early - reach) | (times > late + reach),
    }.items():
        if (wrong := wrong & ~told).any():
            told |= wrong
            yield (
                f"{wrong.sum():,} times in column {column!r} are {where}, such as "
                f"{iso(times[wrong][0])}. If they are wrong, correct or remove those rows: they "
                "put events in the wrong order, and in the wrong part of the split."
            )


def _about_features(log: EventLog) -> Iterator[str]:
    if not (len(log) >= _FEW and (log.context_columns or log.kind == "impressions")):
        return
    rows = np.random.default_rng(0).choice(len(log), min(len(log), _ENOUGH), replace=False)
    columns = {"context_features": [column.take(rows) for column in log.context_columns]}
    if log.kind != "impressions":
        for column in columns["context_features"]:
            if column.kind != "vector" and _follows_the_item(_groups(column), log.items[rows]):
                yield (
                    f"The context feature {column.name!r} has one value for each item, so it gives "
                    "away which item is next. Make it one of event_features, or put it in an item "
                    "table."
                )
        return
    if log.item_table:
        joined = log.item_table.rows_of(log.item_ids)[log.items[rows]]
        columns["item_features"] = [column.take(joined) for column in log.item_table.columns]
    for setting, group in columns.items():
        for column in (column for column in group if column.kind not in ("vector", "text")):
            if (auc := _auc_alone(_groups(column), log.labels[rows])) >= _GIVEAWAY_AUC:
                yield (
                    f"The feature {column.name!r} gives the label away: alone, it has an AUC of "
                    f"{auc:.2f}. If it is known only after the click, leave it out of {setting}."
                )


def _groups(column: Column) -> np.ndarray:
    """A small number for each row, shared by like values. Missing numbers stand apart."""
    if column.kind != "numeric":
        return column.codes
    numbers = column.values[column.codes]
    finite = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    edges = np.unique(np.quantile(finite, np.linspace(0, 1, 33), method="lower"))
    return np.where(np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers))


def _follows_the_item(groups: np.ndarray, items: np.ndarray) -> bool:
    """Whether rows of one item agree on the value, where other rows often don't."""
    order = np.argsort(items, kind="stable")
    same_item, same_value = np.diff(items[order]) == 0, np.diff(groups[order]) == 0
    if same_item.sum() < _FEW / 2:
        return False
    return bool(same_value[same_item].mean() > 0.98 and np.mean(np.diff(groups) == 0) < 0.9)


def _auc_alone(groups: np.ndarray, labels: np.ndarray) -> float:
    """Of each group's click rate in one half of the rows, on the other half."""
    half, size = len(groups) // 2, groups.max() + 1
    clicks, shown = (np.bincount(groups[:half], w, size) for w in (labels[:half], None))
    scores = ((clicks + labels[:half].mean()) / (shown + 1))[groups[half:]]
    clicked, others = scores[labels[half:]], np.sort(scores[~labels[half:]])
    if min(len(clicked), len(others)) < 5:
        return 0.5
    ranks = np.searchsorted(others, clicked, "left") + np.searchsorted(others, clicked, "right")
    return float(ranks.mean() / 2 / len(others))
