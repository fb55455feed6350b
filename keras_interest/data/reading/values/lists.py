"""Tells cells that list several values from cells that hold one."""

import re
from collections.abc import Iterable

from keras_interest.schema.spelling import BRACKETED, SEPARATOR, standard_list

_SEPARATORS = (SEPARATOR, "\x02", "^", ";", ",", " ")
# A sample's cells may be cut short, and so lack their closing bracket.
_NESTED = re.compile(r"\[\s*[\[{]|\{\s*['\"][^'\"]*['\"]\s*:|\[[^\]]{400,}$")


def list_separator(cells: Iterable[str], share: float = 0.05) -> str | None:
    """What stands between the values of these cells, if at least `share` of them list several.

    A list's values recur in different indices, or its length varies. That tells it from a name such
    as `Portland, OR`, or an id such as `shop|17`. Values between spaces must each hold a digit.
    """
    distinct = set(filter(None, cells))
    if not distinct:
        return None
    if all(re.match(BRACKETED, cell) or _NESTED.match(cell) for cell in distinct):
        return SEPARATOR
    for separator in _SEPARATORS:
        lists = [members(cell, separator) for cell in distinct if separator in cell]
        if not lists or len(lists) < share * len(distinct):
            continue
        placed = {pair for values in lists for pair in enumerate(values)}
        values = {value for _, value in placed}
        if separator == " " and not all(re.search(r"\d", value) for value in values):
            continue
        moved = len(placed) - len(values) + len(values & distinct)
        lengths = set(map(len, lists))
        if moved > 0.1 * len(values) or (len(lengths) > 2 and separator != ","):
            return separator
    return None


def members(cell: str, separator: str) -> list[str]:
    """The values that a cell lists."""
    values = standard_list(cell, separator).split(SEPARATOR)
    return [value.strip() for value in values if value.strip()]
