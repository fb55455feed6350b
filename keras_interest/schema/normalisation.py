"""Normalises ids, categories, lists and Unix times, so that one value is always written alike.

The reader, Python requests and the exported graph all follow these rules. A rule is a pattern and
its replacement, in the syntax that Python shares with the RE2 of DuckDB and TensorFlow.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.errors import InputError

Rule = tuple[str, str]

SEPARATOR = "|"

_SPACE = "[\\s\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]"
TRIM: Rule = (f"^{_SPACE}+|{_SPACE}+$", "")
# One missing value turns a DataFrame's integers into floats.
WHOLE_NUMBER: Rule = (r"^(-?\d+)(?:\.0+|,00?)$", r"\1")
VALUE_RULES: tuple[Rule, ...] = (
    TRIM,
    WHOLE_NUMBER,
    ("^(?:True|TRUE)$", "true"),
    ("^(?:False|FALSE)$", "false"),
)

# A list as Python, NumPy, JSON, DuckDB or PostgreSQL writes it; and how that becomes `a|b`.
BRACKETED = r"""(?s)^(?:\[[^\]]*\]|\{[^}]*\}|\[\s*['"].*['"]\s*\])$"""
_MEMBER = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(?:NULL|null|None)$|([^,]+)"""
LIST_RULES: tuple[Rule, ...] = (
    (r"^[\[{]\s*|\s*[\]}]$", ""),
    (rf"\s*(?:(?:NULL|null|None),|(?:{_MEMBER})\s*,?)", r"\1\2\3|"),
    (r"""\\(['"\\])""", r"\1"),
    (r"\|$", ""),
)

# A Unix time from the first number up counts that many units in a second. Seconds pass 1e11 only
# in the year 5138.
TIME_UNITS = ((10**17, 10**9), (10**14, 10**6), (10**11, 10**3))
PACKED_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"


def text_of(value: Any) -> str:
    """Return a value as a file would hold it. None and NaN become `""`, and a list `a|b`."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Iterable):
        return SEPARATOR.join(map(text_of, value))
    # pandas's NA can't be compared, and a NaN equals nothing.
    missing = value is None or type(value).__name__ == "NAType" or value != value
    return "" if missing else str(value)


def is_list(given: Any) -> bool:
    """Return whether an argument holds several values. A string is one value."""
    return hasattr(given, "__len__") and not isinstance(given, str | bytes)


def one_value(name: str, given: Any) -> Any:
    """Return an argument that takes one value, and raise `InputError` if it holds several."""
    if np.ndim(given) if isinstance(given, np.ndarray) else _holds_values(given):
        raise InputError(f"{name} takes one value, not {given!r:.80}.")
    return given.item() if isinstance(given, np.ndarray) else given


def flat_list(name: str, given: Any, ordered: bool = True) -> list[Any]:
    """Return an argument's single values as a list, and raise `InputError` for any other shape."""
    unordered = ordered and isinstance(given, set | frozenset | Mapping)
    if not _holds_values(given) or getattr(given, "ndim", 1) != 1 or unordered:
        raise InputError(f"{name} must be a list, not {given!r:.80}.")
    values = list(given)
    for value in filter(_holds_values, values):
        raise InputError(f"{name} must be a flat list, and it holds {value!r:.80}.")
    return values


def _holds_values(given: Any) -> bool:
    return not isinstance(given, str | bytes | int) and isinstance(given, Iterable)


def normalised(text: str) -> str:
    """Return the normal form of one id or category.

    Examples:
        >>> [normalised(text) for text in (" 20.0", "007", "7.50", "True")]
        ['20', '007', '7.50', 'true']
    """
    return _rewritten(text, VALUE_RULES)


def normalised_list(text: str, separator: str = SEPARATOR) -> str:
    """Return a cell of several values with bars between them. Each value stays as it is.

    Examples:
        >>> normalised_list("['a, b', 'c']"), normalised_list("a  b", " ")
        ('a, b|c', 'a|b')
    """
    text = _rewritten(text, [TRIM])
    if re.match(BRACKETED, text, re.ASCII):
        text = _rewritten(text, LIST_RULES)
    return _rewritten(text, separator_rules(separator))


def separator_rules(separator: str) -> tuple[Rule, ...]:
    """Return the rules that turn a feature's own separator into bars."""
    escaped = "".join(rf"\x{ord(c):02x}" if c.isascii() else c for c in separator)
    return () if separator == SEPARATOR else ((f"(?:{escaped})+", SEPARATOR),)


def unix_seconds(times: ArrayLike) -> np.ndarray:
    """Return whole seconds, from dates or from Unix times in any unit down to nanoseconds.

    A date or a `datetime` without a zone is in UTC.

    Examples:
        >>> unix_seconds([1_700_000_000, 1_700_000_000_999]).tolist()
        [1700000000, 1700000000]
    """
    if np.asarray(times).dtype.kind == "M":
        return np.asarray(times).astype("datetime64[s]").astype(np.int64)
    if np.asarray(times).dtype == object:
        times = np.frompyfunc(_as_number, 1, 1)(np.asarray(times))
    times = np.asarray(times, np.int64)
    large, units = zip(*((times >= least, unit) for least, unit in TIME_UNITS), strict=True)
    return times // np.select(large, units, 1)


def _as_number(time: Any) -> Any:
    if isinstance(time, datetime):
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() // 1
    return unix_seconds(np.datetime64(time)) if isinstance(time, date | np.datetime64) else time


def parse_time(text: str) -> int:
    """Return Unix seconds, from a number or from ISO 8601. A time without a zone is in UTC."""
    try:
        if re.fullmatch(PACKED_DATE, text):
            moment = datetime.strptime(text, "%Y%m%d%H%M%S"[: len(text) - 2])
        elif re.fullmatch(r"\d+(\.\d*)?", text):
            return int(unix_seconds(int(text.partition(".")[0])))
        else:
            moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The time {text!r} can't be read. Give Unix seconds or ISO 8601."
        ) from error
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _rewritten(text: str, rules: Iterable[Rule]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text, flags=re.ASCII)
    return text
