"""Recognises cells that list several values, and splits them."""

import re
from collections.abc import Iterable

from keras_interest.data.column_roles import SEPARATORS
from keras_interest.data.reading.files.scans import literal
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.values.patterns import looks_like_times
from keras_interest.schema.normalisation import BRACKETED, SEPARATOR, normalised_list

# DuckDB splits this many cells at once, and can't spill those. More text won't fit our limit.
_CELLS_AT_ONCE, _MOST_BYTES = 2048, 20_000_000
_NUMPY = r"np\.\w+\(([^()]*)\)"
# A time has a space of its own.
_VALUE = r"""\d+[-/]\d+[-/]\d+ \d[^][{}()'"|^;,\s\x02]*|[^][{}()'"|^;,\s\x02]+"""
_QUOTE = r"[\x22\x27]"
# A sample's cells may be cut short, and so lack their closing bracket.
_NESTED = re.compile(r"\[\s*[\[{]|\{\s*['\"][^'\"]*['\"]\s*:|\[[^\]]{400,}$")


def list_separator(cells: Iterable[str], share: float = 0.05) -> str | None:
    """Return the separator within these cells if at least `share` of them are lists, or None.

    A list's values recur in different places, or its length varies. That tells it from a name such
    as `Portland, OR`, or an id such as `shop|17`. Values between spaces must each hold a digit.
    """
    distinct = set(filter(None, cells))
    if not distinct:
        return None
    if all(re.match(BRACKETED, cell) or _NESTED.match(cell) for cell in distinct):
        return SEPARATOR
    for separator in SEPARATORS:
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
    """Return the values that a cell lists."""
    values = normalised_list(cell, separator).split(SEPARATOR)
    return [value.strip() for value in values if value.strip()]


def holds_lists(table: Table, column: str) -> bool:
    """Return whether the sampled cells are lists, and not ids like `10|17` or titles."""
    cells, separator = set(filter(None, table.sample[column])), sampled_separator(table, column)
    if separator is None or all(cell[0] in "[{" or cell[0] + cell[-1] == "()" for cell in cells):
        return separator is not None
    values = [members(cell, separator) for cell in cells]
    if separator == "," and not all(re.search(r"\d", value) for each in values for value in each):
        return False
    return set(map(len, values)) != {2}


def sampled_separator(table: Table, column: str) -> str | None:
    """Return the `list_separator` of a column's sampled cells."""
    # A cell of several lines is prose, or the work of stray quotes.
    cells = [cell for cell in table.sample[column] if "\n" not in cell or cell[0] in "[{"]
    return None if looks_like_times(cells) else list_separator(cells, 0.3)


def separator_in(table: Table, column: str, within: Iterable[str] = ()) -> str | None:
    """Return the first separator that a loaded column has, and none of the values `within` has."""
    cell, inside = table.ref(column), "".join(within)
    present = table.one(", ".join(f"bool_or(contains({cell}, {literal(s)}))" for s in SEPARATORS))
    found = (s for s, there in zip(SEPARATORS, present, strict=True) if there)
    return next((s for s in found if s not in inside), None)


def as_lists(table: Table, column: str, within: Iterable[str] = ()) -> str:
    """Return SQL for a loaded column's cells as lists of text. An empty cell is an empty list."""
    cell = table.ref(column)
    if (table.one(f"list_sum(max(strlen({cell}), {_CELLS_AT_ONCE}))")[0] or 0) > _MOST_BYTES:
        table.database.execute("RESET memory_limit")
    opens = f"{cell}[1] IN ('[', '{{', '(')"
    bracketed, commas = table.one(f"avg(({opens})::INTEGER) > 0.5, bool_or(contains({cell}, ','))")
    if bracketed:
        values = rf"regexp_replace(trim({cell}[2:-2], ', '), '{_NUMPY}', '\1', 'g')"
        if not commas:  # NumPy writes spaces alone between values.
            values = (
                rf"CASE WHEN regexp_matches({values}, '^{_QUOTE}') "
                rf"THEN regexp_replace({values}, '({_QUOTE})\s+({_QUOTE})', '\1,\2', 'g') "
                rf"ELSE regexp_replace({values}, '\s+', ',', 'g') END"
            )
        parts = f"TRY_CAST('[' || {values} || ']' AS VARCHAR[])"
        broken = f"{opens} AND ({parts} IS NULL OR {cell}[-1] NOT IN (']', '}}', ')'))"
        if (row := table.one(f"min(rowid) FILTER ({broken})")[0]) is not None:
            raise table.error(f"In {table.where(row)}, the list in column {column!r} is broken.")
        parts = f"CASE WHEN {opens} THEN {parts} ELSE [{cell}] END"
    else:
        separator = separator_in(table, column, within) or SEPARATOR
        parts = f"string_split({cell}, {literal(separator)})"
        if separator == " ":
            parts = f"list_filter({parts}, lambda value: value <> '')"
    return f"CASE WHEN {cell} IS NULL THEN []::VARCHAR[] ELSE {parts} END"


def sampled_lists(table: Table, column: str) -> list[list[str]]:
    """Return the values in each of a column's sampled cells, whatever stands between them."""
    cells = (re.sub(_NUMPY, r"\1", cell) for cell in table.sample[column])
    return [[value.strip() for value in re.findall(_VALUE, cell)] for cell in cells]
