"""Parses a log's times into whole nanoseconds of Unix time. No zone means UTC."""

import itertools
import time
from typing import Any

import duckdb
import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import DAY, SECOND
from keras_interest.data.reading.files.tables import MAX_UNREADABLE, Table
from keras_interest.data.reading.names import words
from keras_interest.data.reading.values.labels import check_readable
from keras_interest.schema.normalisation import PACKED_DATE, TIME_UNITS

NO_TIME = np.iinfo(np.int64).min

_YEAR_1990, _YEARS_APART = 631_152_000 * SECOND, 5 * 365 * DAY
# A spreadsheet's day numbers, from 1990 to 2040.
_SERIALS, _SERIAL_OF_1970 = (32_874 * SECOND, 51_136 * SECOND), 25_569
_REMEDY = (
    "Give their format with the setting time_format, such as %d/%m/%Y %H:%M. Or name another "
    "column with time_column, or leave that empty."
)
_PACKED = ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
# Dates as `_tidied` writes them. A year of two digits is tried first, or it would be in antiquity.
_ORDERS = {
    "day": ["%d/%m/%y", "%d/%m/%Y"],
    "month": ["%m/%d/%y", "%m/%d/%Y"],
    "year": ["%y/%m/%d"],
}
_PLAIN_DATES = ["%d/%b/%y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%Y/%m/%d"]
_CLOCKS = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H", " %I:%M %p", " %I:%M:%S %p", " %I %p"]


def read_moments(table: Table, column: str, offset: str | None) -> np.ndarray:
    """Parse the time column, and add the `offset` column's time of day if there is one."""
    times = read_times(table, column)
    return blocks.apply(_plus, times, _read_offsets(table, offset)) if offset else times


def _plus(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.where((times == NO_TIME) | (offsets == NO_TIME), NO_TIME, times + offsets)


def read_times(table: Table, column: str) -> np.ndarray:
    """Parse Unix times, ISO 8601, a spreadsheet's days, written dates, or the `time_format`.

    A time that is missing, unreadable or a mere placeholder becomes `NO_TIME`.
    """
    cell = table.ref(column)
    if time_format := table.reading.time_format:
        try:
            parsed = _exact(f"try_strptime({cell}, $format)")
            times = _array(table, parsed, format=time_format)
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            raise table.error(f"The time_format {time_format!r} is invalid. {_REMEDY}") from error
    else:
        times = _array(table, _any_form(table, column))
    earliest = times.min(where=times != NO_TIME, initial=_SERIALS[1])
    if _SERIALS[0] <= earliest <= times.max() < _SERIALS[1]:
        times = blocks.apply(_from_serials, times)
    times[_placeholders(times)] = NO_TIME
    check_readable(table, column, times == NO_TIME, "times", _REMEDY)
    return times


def _from_serials(times: np.ndarray) -> np.ndarray:
    seconds = np.round((np.maximum(times, _SERIALS[0]) / SECOND - _SERIAL_OF_1970) * 86_400)
    return np.where(times == NO_TIME, NO_TIME, seconds.astype(np.int64) * SECOND)


def _read_offsets(table: Table, column: str) -> np.ndarray:
    """Parse a time of day, or milliseconds; or hours, if the column's name says so."""
    cell = table.ref(column)
    clock = _exact(_written(f"('1970/01/01 ' || {cell})", ["%Y/%m/%d"]))
    unit = 3600 * SECOND if {"hour", "hr"} & set(words(column)) else SECOND // 1000
    number = f"TRY_CAST(TRY_CAST({cell} AS DOUBLE) * {unit} AS BIGINT)"
    offsets = _array(table, f"coalesce({number}, {clock})")
    remedy = "Give times of day or milliseconds, or leave the setting offset_column empty."
    check_readable(table, column, offsets == NO_TIME, "times", remedy)
    return offsets


def _array(table: Table, nanoseconds: str, **parameters: Any) -> np.ndarray:
    return table.array(f"coalesce({nanoseconds}, '{NO_TIME}'::BIGINT)", **parameters)


def _any_form(table: Table, column: str) -> str:
    cell = table.ref(column)
    is_rounded = rf"regexp_full_match({cell}, '\d([.,]\d{{1,6}})?[eE]\+\d\d')"
    rows, packed, rounded, example = table.one(
        f"count({cell}), count_if(regexp_full_match({cell}, '{PACKED_DATE}')), "
        f"count_if({is_rounded}), min({cell}) FILTER ({is_rounded})"
    )
    if (rounded or 0) > MAX_UNREADABLE * rows:
        raise table.error(
            f"The times in column {column!r} were rounded, such as {example!r}, so their order is "
            "lost. Export the table again, with all their digits."
        )
    if (packed or 0) > rows / 2:
        forms = (f"WHEN {len(f) + 2} THEN try_strptime({cell}, '{f}')" for f in _PACKED)
        return _exact(f"CASE length({cell}) {' '.join(forms)} END")
    written = _written(cell, _ORDERS[_order(table, column)])
    others = _written(cell, _PLAIN_DATES)
    number = rf"""CASE WHEN regexp_full_match({cell}, '\d+([,.\pZ]\d{{3}}){{2,}}')
        THEN regexp_replace({cell}, '\D', '', 'g') ELSE replace({cell}, ',', '.') END"""
    # DuckDB's moments end at microseconds.
    digits = rf"rpad(regexp_extract({cell}, ':\d\d\.\d{{6}}(\d{{1,3}})', 1), 3, '0')"
    finer = f"CASE WHEN strlen({cell}) > 26 THEN {digits}::INTEGER ELSE 0 END"
    # The year must come first: DuckDB would take 01/02/03 for a day in the year 1.
    return rf"""CASE WHEN strlen({cell}) > 80 THEN NULL
        WHEN TRY_CAST({cell} AS DOUBLE) IS NOT NULL THEN {_unix(cell)}
        WHEN TRY_CAST(regexp_extract({cell}, '^\d{{4}}[-/]\d+[-/]\d+') AS DATE) IS NOT NULL
            THEN coalesce({_exact(f"TRY_CAST({cell} AS TIMESTAMPTZ)")} + {finer}, {_exact(others)})
        ELSE coalesce({_unix(number)}, {_exact(f"coalesce({written}, {others})")}) END"""


def _unix(cell: str) -> str:
    """Return SQL for a Unix time in nanoseconds, without floats, which would merge close times."""
    size = f"abs(TRY_CAST({cell} AS DOUBLE))"
    units = " ".join(f"WHEN {size} >= {least} THEN {SECOND // n}" for least, n in TIME_UNITS)
    number = f"CASE WHEN {size} < 1e19 THEN TRY_CAST({cell} AS DECIMAL(28, 9)) END"
    unit = f"CASE {units} ELSE {SECOND} END"
    return rf"""CASE WHEN regexp_full_match({cell}, '\d{{1,18}}')
        THEN TRY(TRY_CAST({cell} AS BIGINT) * {unit})
        ELSE TRY_CAST({number} * {unit} AS BIGINT) END"""


def _exact(moment: str) -> str:
    """Return SQL for a timestamp's nanoseconds. A date such as 9999-12-31 overflows to NULL."""
    return f"TRY_CAST(epoch_us({moment})::HUGEINT * 1000 AS BIGINT)"


def _placeholders(times: np.ndarray) -> np.ndarray:
    """Return which times are years from the others and can't be true, as from an unset clock."""
    sample = times[:: 1 + len(times) // 100_000]
    dated = sample[sample >= _YEAR_1990]
    # Steps that are counted from 0 fill the whole range up to their largest.
    if len(dated) <= np.count_nonzero((sample > 0) & (sample < _YEAR_1990)):
        return np.zeros(len(times), bool)
    usual = int(np.median(dated))
    latest = min(max(time.time_ns() + DAY, usual + _YEARS_APART), np.iinfo(np.int64).max)
    earliest = min(_YEAR_1990, usual - _YEARS_APART)
    return blocks.apply(lambda some: (some < earliest) | (some > latest), times)


def _tidied(cell: str) -> str:
    """Return SQL that rewrites a time with slashes in its date, and one space before its clock."""
    date = r"^(\w+)[-./ ]+(\w+)[-./, ]+(\d+)[.,T]?\s*"
    cell = rf"regexp_replace({cell}, '{date}', '\1/\2/\3 ')"
    cell = rf"regexp_replace({cell}, '\s*(Z|UTC|GMT)$', '')"
    return rf"trim(regexp_replace({cell}, '(:\d\d),(\d)', '\1.\2'))"


def _written(cell: str, dates: list[str]) -> str:
    clocks = ["", *_CLOCKS, *(clock + zone for clock in _CLOCKS[:4] for zone in ("%z", " %z"))]
    formats = [date + clock for clock, date in itertools.product(clocks, dates)]
    # Where a format has a zone, DuckDB would take 31 April for 1 May.
    real = f"try_strptime(split_part({_tidied(cell)}, ' ', 1), {dates}) IS NOT NULL"
    return f"CASE WHEN {real} THEN try_strptime({_tidied(cell)}, {formats}) END"


def _order(table: Table, column: str) -> str:
    """Return which part comes first in dates such as 01/02/2024: the order that reads the most."""
    if table.reading.day_first is not None:
        return "day" if table.reading.day_first else "month"
    date = rf"regexp_extract({table.ref(column)}, '^\d\d?[-./] ?\d\d?[-./] ?\d+')"
    readings = ", ".join(f"epoch({_written('date', dates)})" for dates in _ORDERS.values())
    dates = table.query(
        f"SELECT date, {readings} FROM (SELECT DISTINCT {date} AS date FROM {table.sql}) "
        "WHERE date <> '' ORDER BY date"
    )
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
    order = list(_ORDERS)[best[0]]
    if dates and len(best) == 1 and order != "year":
        table.day_first[column] = order == "day"
    return order
