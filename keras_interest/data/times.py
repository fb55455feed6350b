"""Parses a log's times into Unix seconds. No zone means UTC."""

import itertools

import duckdb
import numpy as np

from keras_interest.data.tables import Table
from keras_interest.data.values import parse

_REMEDY = (
    "Give their format with the setting time_format, such as %d/%m/%Y %H:%M, or name another "
    "column with time_column."
)
# Dates as `_tidied` spells them. A year of two digits is tried first, or it would be in antiquity.
_ORDERS = {
    "day": ["%d/%m/%y", "%d/%m/%Y"],
    "month": ["%m/%d/%y", "%m/%d/%Y"],
    "year": ["%y/%m/%d"],
}
_PLAIN_DATES = ["%d/%b/%y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%Y/%m/%d"]
_CLOCKS = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def read_times(
    table: Table, column: str, time_format: str | None, day_first: bool | None
) -> np.ndarray:
    """From Unix numbers, ISO 8601, the dates that people write, or a `strptime` format."""
    cell = table.ref(column)
    if time_format:
        try:
            parsed = f"epoch(try_strptime({cell}, $format))"
            return parse(table, column, "times", _REMEDY, _in_range(parsed), format=time_format)
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            raise table.error(f"The time_format {time_format!r} is invalid. {_REMEDY}") from error

    digits = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"
    packed, length, rounded = table.one(
        f"count_if(regexp_full_match({cell}, '{digits}')) > count(*) / 2, max(length({cell})), "
        rf"min({cell}) FILTER (regexp_full_match({cell}, '\d([.,]\d{{1,6}})?[eE]\+\d\d'))"
    )
    if rounded:
        table.warn(
            f"Times in column {column!r} are rounded, such as {rounded!r}, so their order is lost. "
            "Export the table again, with all their digits."
        )
    if packed:
        example = "%Y%m%d" + {12: "%H%M", 14: "%H%M%S"}.get(length, "")
        raise table.error(
            f"The times in column {column!r} look like dates without separators, not Unix times. "
            f"Give their format with the setting time_format, such as {example}."
        )
    written = _written(cell, _ORDERS[_order(table, column, day_first)])
    others = _written(cell, _PLAIN_DATES)
    number = rf"""CASE WHEN regexp_full_match({cell}, '\d+([,.\pZ]\d{{3}}){{2,}}')
        THEN regexp_replace({cell}, '\D', '', 'g') ELSE replace({cell}, ',', '.') END"""
    # The year must come first: DuckDB would take 01/02/03 for a day in the year 1.
    parsed = rf"""CASE
        WHEN TRY_CAST({cell} AS DOUBLE) IS NOT NULL THEN {_unix(cell)}
        WHEN TRY_CAST(regexp_extract({cell}, '^\d{{4}}[-/]\d+[-/]\d+') AS DATE) IS NOT NULL
            THEN coalesce(epoch(TRY_CAST({cell} AS TIMESTAMPTZ)), {others})
        ELSE coalesce({_unix(number)}, {written}, {others}) END"""
    return parse(table, column, "times", _REMEDY, _in_range(parsed))


def read_offsets(table: Table, column: str) -> np.ndarray:
    """Seconds, from a time of day or from milliseconds."""
    cell = table.ref(column)
    clock = _written(f"('1970/01/01 ' || {cell})", ["%Y/%m/%d"])
    remedy = "Give times of day or milliseconds, or leave the setting offset_column empty."
    parsed = f"coalesce(TRY_CAST({cell} AS DOUBLE) / 1000, {clock})"
    return parse(table, column, "times", remedy, parsed)


def _unix(cell: str) -> str:
    number = f"TRY_CAST({cell} AS DOUBLE)"
    # Unix seconds pass 1e11 in the year 5138, so larger numbers count a smaller unit.
    return (
        f"{number} / CASE WHEN {number} < 1e11 THEN 1 WHEN {number} < 1e14 THEN 1e3 "
        f"WHEN {number} < 1e17 THEN 1e6 WHEN {number} < 1e20 THEN 1e9 END"
    )


def _in_range(seconds: str) -> str:
    """Dates such as 9999-12-31 stand for "never"."""
    return f"nullif(nullif(least(greatest(coalesce({seconds}, 1e11), -1e10), 1e11), 1e11), -1e10)"


def _tidied(cell: str) -> str:
    """SQL for a time whose date has slashes, and whose clock follows one space."""
    date = r"^(\w+)[-./ ]+(\w+)[-./, ]+(\d+)[.,T]?\s*"
    cell = rf"regexp_replace({cell}, '{date}', '\1/\2/\3 ')"
    cell = rf"regexp_replace({cell}, '\s*(Z|UTC|GMT)$', '')"
    return rf"trim(regexp_replace({cell}, '(:\d\d),(\d)', '\1.\2'))"


def _written(cell: str, dates: list[str]) -> str:
    clocks = ["", *_CLOCKS, *(clock + zone for clock in _CLOCKS[:3] for zone in ("%z", " %z"))]
    formats = [date + clock for clock, date in itertools.product(clocks, dates)]
    # Where a format has a zone, DuckDB would take 31 April for 1 May.
    real = f"try_strptime(split_part({_tidied(cell)}, ' ', 1), {dates}) IS NOT NULL"
    return f"CASE WHEN {real} THEN epoch(try_strptime({_tidied(cell)}, {formats})) END"


def _order(table: Table, column: str, day_first: bool | None) -> str:
    """Which part comes first in dates such as 01/02/2024: the order that reads most of them."""
    if day_first is not None:
        return "day" if day_first else "month"
    date = rf"regexp_extract({table.ref(column)}, '^\d\d?[-./] ?\d\d?[-./] ?\d+')"
    readings = ", ".join(_written("date", dates) for dates in _ORDERS.values())
    dates = table.database.execute(
        f"SELECT date, {readings} FROM (SELECT DISTINCT {date} AS date FROM {table.sql}) "
        "WHERE date <> '' ORDER BY date"
    ).fetchall()
    read = [sum(row[n] is not None for row in dates) for n in range(1, len(_ORDERS) + 1)]
    best = [n for n, count in enumerate(read) if count == max(read)]
    by_day = [text for text, day, month, _ in dates if day is not None and month is None]
    by_month = [text for text, day, month, _ in dates if day is None and month is not None]
    if by_day and by_month:
        raise table.error(
            f"In column {column!r}, {by_day[0]!r} has the day first and {by_month[0]!r} the month. "
            "Write all dates in one way. If one kind is mere slips, give the setting day_first."
        )
    for text, *seconds in dates:
        if len({seconds[n] for n in best}) > 1:
            orders = " or the ".join(list(_ORDERS)[n] for n in best)
            raise table.error(
                f"The dates in column {column!r}, such as {text!r}, fit with the {orders} first. "
                "Give the setting day_first=true or day_first=false, or time_format."
            )
    return list(_ORDERS)[best[0]]
