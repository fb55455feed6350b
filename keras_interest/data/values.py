"""Parses a log's labels and ratings. A value that is missing or unreadable becomes NaN."""

from typing import Any

import numpy as np

from keras_interest.data.limits import MAX_UNREADABLE
from keras_interest.data.numbers import with_points
from keras_interest.data.tables import Table


def read_labels(table: Table, column: str) -> np.ndarray:
    """1 or 0, from 1/0, true/false or yes/no."""
    cell = f"lower({with_points(table, column)})"
    parsed = (
        f"CASE WHEN TRY_CAST({cell} AS DOUBLE) = 1 OR {cell} IN ('true', 'yes', 't', 'y') THEN 1 "
        f"WHEN TRY_CAST({cell} AS DOUBLE) = 0 OR {cell} IN ('false', 'no', 'f', 'n') THEN 0 END"
    )
    remedy = (
        "A label is 1/0, true/false or yes/no. Name another column with the setting "
        "label_column, or leave that empty to learn from events alone."
    )
    return parse(table, column, "labels", remedy, parsed)


def read_ratings(table: Table, column: str) -> np.ndarray:
    """Numbers, with a decimal point or comma."""
    parsed = f"TRY_CAST({with_points(table, column)} AS DOUBLE)"
    remedy = "A rating is a number. Name another column with the setting rating_column."
    return parse(table, column, "ratings", remedy, parsed)


def parse(
    table: Table, column: str, noun: str, remedy: str, expression: str, **parameters: Any
) -> np.ndarray:
    """The expression's values. Raises if too many are missing for this to be the right column."""
    values = table.array(f"coalesce(({expression})::DOUBLE, 'NaN')", **parameters)
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad) > max(1, MAX_UNREADABLE * len(values)) or len(bad) == len(values):
        (text,) = table.cells(bad[0], [column])
        raise table.error(
            f"{len(bad):,} of {len(values):,} {noun} in column {column!r} can't be read, the first "
            f"being {text[:80]!r} in {table.where(bad[0])}. {remedy}"
        )
    values[bad] = np.nan
    return values
