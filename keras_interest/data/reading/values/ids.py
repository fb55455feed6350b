"""Reads a column of ids."""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.reading.files.tables import Table
from keras_interest.schema.normalisation import WHOLE_NUMBER

# How databases, languages, trackers and spreadsheets write that there is no value.
NO_ID: tuple[str, ...] = ("NULL", "null", "\\N", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
NO_ID += ("#NV", "(null)", "(not set)", "undefined")

# Matches long numbers as spreadsheets and floats round them. R's 1e+05 is exact.
_ROUNDED = r"-?(\d([.,]\d+[eE]\+?|[eE]\+)(1[1-9]|[23]\d)|\d[.,]\d{5,}[eE]\+?\d\d?|\d{17,}[.,]0)"
# So many ids don't all end in 0 by chance.
_ENOUGH_ZEROS = 8


def read_ids(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct ids, and each row's index among them.

    A marker such as NULL becomes the missing id `""`, and pandas's `17.0` becomes `17`.
    """
    return table.coded(_normalised(table, column))


def read_numbered_ids(table: Table, column: str) -> np.ndarray:
    """Return a number for each row's id. Each row without an id gets a number of its own."""
    cell = _normalised(table, column)
    codes, missing = table.codes(cell), table.array(f"({cell}) IS NULL")
    rows = blocks.numbers(len(codes))
    return blocks.apply(lambda c, m, row: np.where(m, len(codes) + row, c), codes, missing, rows)


def _normalised(table: Table, column: str) -> str:
    cell = table.ref(column)
    cell = f"""CASE WHEN NOT list_contains(['{"', '".join(NO_ID)}'], {cell}) THEN {cell} END"""
    whole, replacement = WHOLE_NUMBER
    long = r"strlen(id) >= 18 AND regexp_full_match(id, '\d+')"
    rounded, zeros, example, floats, fractions = table.query(
        rf"""SELECT min(id) FILTER (regexp_full_match(id, '{_ROUNDED}')),
            bool_and(ends_with(id, '0')) FILTER ({long}) AND count_if({long}) >= {_ENOUGH_ZEROS},
            min(id) FILTER ({long}), bool_or(regexp_matches(id, '{whole}')),
            bool_or(regexp_full_match(id, '-?\d+\.\d*[1-9]\d*'))
        FROM (SELECT DISTINCT {cell} AS id FROM {table.sql})"""
    )[0]
    if rounded or zeros:
        raise table.error(
            f"The ids in column {column!r} were rounded, such as {rounded or example!r:.60}, so "
            "different ones may have become one. Export the table again, with that column as text "
            "or as integers."
        )
    # Among codes such as 250.1, the ids 250 and 250.0 may differ.
    if floats and not fractions:
        cell = f"regexp_replace({cell}, '{whole}', '{replacement}')"
    return cell
