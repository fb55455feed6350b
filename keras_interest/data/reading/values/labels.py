"""Parses a log's labels and ratings. A value that is missing or unreadable becomes NaN."""

import numpy as np

from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.limits import MAX_UNREADABLE
from keras_interest.data.reading.values.numbers import with_points

TRUE, FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")


def read_labels(table: Table, column: str) -> np.ndarray:
    """1 or 0, from 1/0, true/false or yes/no. Where nothing says 0, −1 or an empty cell does."""
    cell = f"lower({with_points(table, column)})"
    number = f"TRY_CAST({cell} AS DOUBLE)"
    no = f"{number} = 0 OR {cell} IN {FALSE}"
    says_no, has_minus = table.one(f"bool_or({no}), bool_or({number} = -1)")
    if not says_no:
        no = f"{number} = -1" if has_minus else f"{cell} IS NULL"
    remedy = (
        "A label is 1/0, true/false or yes/no. Name another column with the setting label_column, "
        "or leave that empty to learn from events alone. For ratings or counts, name the column "
        "with rating_column, and give like_threshold."
    )
    parsed = f"CASE WHEN {number} = 1 OR {cell} IN {TRUE} THEN 1 WHEN {no} THEN 0 END"
    return _numbers(table, column, "labels", remedy, parsed)


def read_ratings(table: Table, column: str) -> np.ndarray:
    """Numbers, with a decimal point or comma."""
    parsed = f"TRY_CAST({with_points(table, column)} AS DOUBLE)"
    remedy = "A rating is a number. Name another column with the setting rating_column."
    return _numbers(table, column, "ratings", remedy, parsed)


def _numbers(table: Table, column: str, noun: str, remedy: str, expression: str) -> np.ndarray:
    values = table.array(f"coalesce(({expression})::DOUBLE, 'NaN')")
    values[~np.isfinite(values)] = np.nan
    check_readable(table, column, np.isnan(values), noun, remedy)
    return values


def check_readable(table: Table, column: str, unread: np.ndarray, noun: str, remedy: str) -> None:
    """Raises if too many values are `unread` for this to be the right column."""
    bad = np.flatnonzero(unread)
    if len(bad) > max(1, MAX_UNREADABLE * len(unread)) or len(bad) == len(unread):
        (text,) = table.cells(bad[0], [column])
        raise table.error(
            f"{len(bad):,} of {len(unread):,} {noun} in column {column!r} can't be read, the first "
            f"being {text[:80]!r} in {table.where(bad[0])}. {remedy}"
        )
