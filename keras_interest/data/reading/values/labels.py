"""Parses a log's labels, ratings, weights and positions. What is unreadable becomes NaN."""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.reading.files.tables import MAX_UNREADABLE, Table
from keras_interest.data.reading.values.numbers import with_points

TRUE, FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
FLAG = rf"(?i:{'|'.join((*TRUE, *FALSE))}|(-1|0|1)([.,]0+)?)"
_MISSING = ("null", "na", "n/a", "nan", "none", "<na>")
# The distinct values of a position column.
_MAX_SLOTS = 1_000


def read_labels(table: Table, column: str, optional: bool = False) -> np.ndarray:
    """Parse 1/0, true/false or yes/no. In a column without any 0, −1 or an empty cell means 0.

    One of several labels is `optional`: beside zeros, such cells aren't known yet, and become −1.
    A later log may have no label at all yet, so it counts as having zeros if the earlier log had.
    """
    cell = f"lower({with_points(table, column)})"
    number = f"TRY_CAST({cell} AS DOUBLE)"
    no = f"{number} = 0 OR {cell} IN {FALSE}"
    had_zeros = optional and table.earlier and column not in table.earlier.without_zeros
    if not (had_zeros or table.one(f"bool_or({no})")[0]):
        no = f"{number} = -1" if table.one(f"bool_or({number} = -1)")[0] else f"{cell} IS NULL"
        if optional:
            table.roles.without_zeros.append(column)
    remedy = (
        "A label is 1/0, true/false or yes/no. Name another column with the setting label_column, "
        "or leave that empty to learn from events alone. For ratings or counts, name the column "
        "with rating_column, and give like_threshold."
    )
    # Dropping the rows of a count's higher values would lose its best positives.
    other = f"isfinite({number}) AND {number} NOT IN (-1, 0, 1)"
    count, row = table.one(f"count_if({other}), min(rowid) FILTER ({other})")
    if (count or 0) > 1:
        raise table.error(
            f"The labels in column {column!r} aren't binary: {count:,} are other numbers, the "
            f"first being {table.cells(row, [column])[0]!r:.40} in {table.where(row)}. {remedy}"
        )
    missing = f"WHEN {cell} IS NULL OR {number} = -1 OR {cell} IN {_MISSING} THEN -1" * optional
    parsed = f"CASE WHEN {number} = 1 OR {cell} IN {TRUE} THEN 1 WHEN {no} THEN 0 {missing} END"
    return _numbers(table, column, "labels", remedy, parsed)


def read_ratings(table: Table, column: str) -> np.ndarray:
    """Parse ratings, which may have a decimal point or a decimal comma."""
    parsed = f"TRY_CAST({with_points(table, column)} AS DOUBLE)"
    remedy = "A rating is a number. Name another column with the setting rating_column."
    return _numbers(table, column, "ratings", remedy, parsed)


def read_weights(table: Table, column: str) -> np.ndarray:
    """Parse weights, which must be 0 or more."""
    number = f"TRY_CAST({with_points(table, column)} AS FLOAT)"
    remedy = "A weight is a number of 0 or more. Correct them, or leave weight_column out."
    return _numbers(table, column, "weights", remedy, f"CASE WHEN {number} >= 0 THEN {number} END")


def read_positions(table: Table, column: str) -> np.ndarray:
    """Parse slots, which are whole numbers from 0. Any number of them may be empty or −1."""
    cell, number = table.ref(column), f"TRY_CAST({table.ref(column)} AS DOUBLE)"
    remedy = "A position is a whole number, lowest for the first slot. Check position_column."
    absent = f"{cell} IS NULL OR lower({cell}) IN {_MISSING} OR {number} = -1"
    parsed = f"CASE WHEN {absent} THEN -1 WHEN {number} >= 0 AND {number} % 1 = 0 THEN {number} END"
    positions = _numbers(table, column, "positions", remedy, parsed)
    slots = np.unique(blocks.apply(lambda some: np.unique(some[some >= 0]), positions))
    if not 0 < len(slots) <= _MAX_SLOTS:
        raise table.error(f"The column {column!r} must have 1 to {_MAX_SLOTS:,} slots. {remedy}")
    return blocks.apply(lambda some: np.where(some < 0, np.nan, some), positions)


def _numbers(table: Table, column: str, noun: str, remedy: str, expression: str) -> np.ndarray:
    values = table.array(f"coalesce(({expression})::DOUBLE, 'NaN')")
    values[~np.isfinite(values)] = np.nan
    check_readable(table, column, np.isnan(values), noun, remedy)
    return values


def check_readable(table: Table, column: str, unread: np.ndarray, noun: str, remedy: str) -> None:
    """Raise if too many values are `unread` for this to be the right column."""
    bad, first = np.count_nonzero(unread), int(unread.argmax())
    if bad > max(1, MAX_UNREADABLE * len(unread)) or bad == len(unread):
        (text,) = table.cells(first, [column])
        raise table.error(
            f"{bad:,} of {len(unread):,} {noun} in column {column!r} can't be read, the first "
            f"being {text[:80]!r} in {table.where(first)}. {remedy}"
        )
