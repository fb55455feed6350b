"""Parses a log's times, labels and ratings. A value that is missing or unreadable becomes NaN."""

from typing import Any

import duckdb
import numpy as np

from keras_interest.data.tables import MAX_UNREADABLE, Table


def read_times(table: Table, column: str, time_format: str | None) -> np.ndarray:
    """Unix seconds, from Unix numbers, ISO 8601, or a `strptime` format. No zone means UTC."""
    remedy = (
        "Give their format with the setting time_format, such as %d/%m/%Y %H:%M, or name "
        "another column with time_column."
    )
    cell = table.ref(column)
    if time_format:
        try:
            parsed = f"epoch(try_strptime({cell}, $format))"
            return _parse(table, column, "times", remedy, parsed, format=time_format)
        except duckdb.Error as error:
            raise table.error(f"The time_format {time_format!r} is invalid. {remedy}") from error

    number = f"TRY_CAST({cell} AS DOUBLE)"
    # Unix seconds pass 1e11 in the year 5138, so larger numbers count a smaller unit.
    unit = (
        f"CASE WHEN {number} < 1e11 THEN 1 WHEN {number} < 1e14 THEN 1e3 "
        f"WHEN {number} < 1e17 THEN 1e6 WHEN {number} < 1e20 THEN 1e9 END"
    )
    # The year must come first: DuckDB would take 01/02/03 for a day in the year 1.
    iso = rf"regexp_matches({cell}, '^\d{{4}}[-/]')"
    parsed = (
        f"CASE WHEN {iso} THEN epoch(TRY_CAST({cell} AS TIMESTAMPTZ)) ELSE {number} / {unit} END"
    )
    # Dates such as 9999-12-31 stand for "never".
    parsed = f"CASE WHEN ({parsed}) BETWEEN -1e10 AND 1e11 THEN ({parsed}) END"
    digits = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"
    if table.one(f"count_if(regexp_full_match({cell}, '{digits}')) > count(*) / 2")[0]:
        raise table.error(
            f"The times in column {column!r} look like dates without separators, not Unix times. "
            "Give their format with the setting time_format, such as %Y%m%d."
        )
    times = _parse(table, column, "times", remedy, parsed)
    if np.nanmax(times) < 1e8:
        table.warn(
            f"As Unix seconds, every time in column {column!r} is before 1974. Events are sorted "
            "by it all the same. If it isn't a time, name another column with time_column."
        )
    return times


def read_labels(table: Table, column: str) -> np.ndarray:
    """1 or 0, from 1/0, true/false or yes/no."""
    cell = f"lower({table.ref(column)})"
    parsed = (
        f"CASE WHEN TRY_CAST({cell} AS DOUBLE) = 1 OR {cell} IN ('true', 'yes') THEN 1 "
        f"WHEN TRY_CAST({cell} AS DOUBLE) = 0 OR {cell} IN ('false', 'no') THEN 0 END"
    )
    remedy = (
        "A label is 1/0, true/false or yes/no. Name another column with the setting "
        "label_column, or leave that empty to learn from events alone."
    )
    return _parse(table, column, "labels", remedy, parsed)


def read_ratings(table: Table, column: str) -> np.ndarray:
    """Numbers, with a decimal point or comma."""
    parsed = f"TRY_CAST(replace({table.ref(column)}, ',', '.') AS DOUBLE)"
    remedy = "A rating is a number. Name another column with the setting rating_column."
    return _parse(table, column, "ratings", remedy, parsed)


def _parse(
    table: Table, column: str, noun: str, remedy: str, expression: str, **parameters: Any
) -> np.ndarray:
    values = table.array(f"coalesce(({expression})::DOUBLE, 'NaN')", **parameters)
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad) > max(1, MAX_UNREADABLE * len(values)) or len(bad) == len(values):
        (text,) = table.one(f"any_value({table.ref(column)}) FILTER (rowid = {bad[0]})")
        raise table.error(
            f"{len(bad):,} of {len(values):,} {noun} in column {column!r} can't be read, the first "
            f"being {(text or '')[:80]!r} in row {bad[0] + 1}. {remedy}"
        )
    values[bad] = np.nan
    return values
