"""Tests what a column's values look like."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.schema.normalisation import PACKED_DATE, TIME_UNITS

# Fewer rows than this show no pattern.
FEW = 20

CLOCK = r"\d\d?:\d\d.*"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d|\d\d?[-/. ]{1,2}\d\d?[-/., ]{1,2}\d{4}"
    rf"|(\w{{3,9}},? )?(\d\d?[-/. ]{_MONTH}[-/., ]{{1,2}}|{_MONTH} \d\d?,? )\d{{2,4}})([ T,:].*)?"
    r"|\d\d?\.\d\d?\.\d\d,? \d\d?:.*|[0-3]\d\.[01]\d\.\d\d"
)
_YEAR_1990, _YEAR_2040 = 631_152_000, 2_208_988_800


def mostly(pattern: str, cells: Sequence[str]) -> bool:
    """Return whether over nine in ten of the filled cells match the pattern."""
    filled = list(filter(None, cells))
    return sum(bool(re.fullmatch(pattern, cell)) for cell in filled) > 0.9 * len(filled)


def looks_like_dates(cells: Sequence[str]) -> bool:
    """Return whether the cells are dates as people write them, with or without a time of day."""
    return mostly(_DATE, cells)


def looks_like_times(cells: Sequence[str]) -> bool:
    """Return whether the cells are dates, with or without separators, or recent Unix times."""
    filled = list(filter(None, cells))
    return (
        sum(map(_is_unix_time, filled)) > 0.9 * len(filled)
        or looks_like_dates(filled)
        or mostly(PACKED_DATE, filled)
    )


def _is_unix_time(cell: str) -> bool:
    if re.fullmatch(r"\d{1,3}([,. \xa0\u202f]\d{3}){2,}", cell):
        cell = re.sub(r"\D", "", cell)
    if not re.fullmatch(r"\d{1,19}([.,]\d+)?([eE]\+?\d\d?)?", cell):
        return False
    number = float(cell.replace(",", "."))
    unit = next((unit for least, unit in TIME_UNITS if number >= least), 1)
    return _YEAR_1990 <= number / unit < _YEAR_2040


def follows(values: ArrayLike, keys: ArrayLike) -> bool:
    """Return whether each key has one value, and enough rows share a key for that to count."""
    values, keys = (np.unique(each, return_inverse=True)[1] for each in (values, keys))
    order = np.argsort(keys, kind="stable")
    values, repeated = values[order], np.diff(keys[order]) == 0
    if (np.diff(values)[repeated] != 0).any():
        return False
    agreeing = np.bincount(values[1:][repeated], minlength=1)
    return int(agreeing.sum() - agreeing.max()) >= FEW // 4
