"""Recognises two layouts by their values: a log without a header, and a ready-made history."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, names_a_history, words
from keras_interest.data.reading.values.ids import NO_ID
from keras_interest.data.reading.values.lists import (
    holds_lists,
    members,
    sampled_lists,
    sampled_separator,
)
from keras_interest.data.reading.values.patterns import (
    FEW,
    follows,
    looks_like_dates,
    looks_like_times,
    mostly,
)
from keras_interest.errors import InputError

IN_ORDER = "in order, as with column_names=item,user,rating,time"
_CLOCK_OR_FRACTION = re.compile(r"\d\d?(:\d\d)+(\.\d+)?( ?[APap][Mm])?|-?\d+[.,]\d*[1-9]\d*")
_NO_NAMES = {"", "inf", *map(str.lower, NO_ID)}
_RATING = r"(\d|10)([.,]\d+)?([eE]\+?0+)?"


def by_place(
    table: Table, free: Sequence[str], roles: Collection[str], used: Collection[str]
) -> dict[str, list[str]]:
    """Guess the roles in a log without a header: user, item, then at most a rating and a time.

    A written date may stand anywhere. Any further column that isn't `used` could be the real user
    or item, so it stops the reading, unless both of those are named.
    """
    sample, ids = table.sample, [role for role in ("user", "item") if role in roles]
    first = [column for column in free if not looks_like_dates(sample[column])][: len(ids)]
    rest = [column for column in free if column not in first and any(sample[column])]
    found = {"rating": [column for column in rest[::-1] if mostly(_RATING, sample[column])]}
    times = [column for column in rest if looks_like_times(sample[column])]
    known = [*used, *times[:1], *found["rating"][:1]]
    if ids and _starts_with_names(table):
        raise _in_doubt(table, "the first row doesn't look like an event")
    for role, column in zip(ids, first, strict=False):
        timely = rest and not times and looks_like_times(sample[column])
        if timely or any(map(_CLOCK_OR_FRACTION.fullmatch, sample[column])):
            raise _in_doubt(table, f"{column}, which would be the {role}, holds times or fractions")
        found[role] = [column]
    if ids and (unknown := [column for column in rest if column not in known]):
        raise _in_doubt(table, f"the role of {listed(unknown)} is unclear")
    return {role: found[role] for role in roles if role in found}


def refuse_other_ids(table: Table, column: str, role: str) -> None:
    """Raise if a column that was taken for an id by its place holds labels or row numbers."""
    cell, what = table.ref(column), f"{column}, which would be the {role},"
    rows, distinct, binary = table.one(
        f"count({cell}), count(DISTINCT {cell}), bool_and({cell} IN ('0', '1', '-1'))"
    )
    if rows >= FEW and binary:
        raise _in_doubt(table, f"{what} holds only 0 and 1, as labels do")
    if rows >= FEW // 2 and distinct == rows and role == "user":
        raise _in_doubt(table, f"{what} differs in every row, as row numbers do")


def _starts_with_names(table: Table) -> bool:
    """Return whether the first row looks like a header: names above numbers, or `0,1,2`."""
    columns = [c for c in table.sample.values() if c and c[0].lower() not in _NO_NAMES]
    for name, *cells in (cells for cells in columns if cells[0][0].isalpha()):
        forms = {re.sub(r"\d.*", "#", cell) for cell in cells if cell not in ("", name)}
        if len(forms) == 1 and re.sub(r"\d.*", "#", name) not in forms and "#" in forms.pop():
            return True
    return all(cells[0] == str(place) for place, cells in enumerate(columns))


def _in_doubt(table: Table, why: str) -> InputError:
    row = [cells[0] for cells in table.sample.values() if cells]
    return table.error(
        f"No header was recognised, and {why}. The first row is {listed(row)}. Name the columns "
        f"{IN_ORDER}, and add header=true if that row is no event. Or choose among its names with "
        "the settings user_column and item_column."
    )


def history_column(table: Table, item: str, unused: Collection[str]) -> str | None:
    """Return the column that lists each row's earlier items, or None if no single one does."""
    allowed = {*words(item), "id", "ids", "item", "items", "click", "clicked", "list"}

    def fits(column: str) -> bool:
        rest = {word for word in words(column) if not names_a_history(word)}
        if not rest <= allowed | ({"user"} if len(rest) < len(words(column)) else set()):
            return False
        lists = sampled_lists(table, column)
        values = {value for values in lists for value in values}
        known, alike = _like_items(table.sample[item], values)
        several = max(map(len, lists)) > 1 or holds_lists(table, column)
        return several and (len(alike) > len(values) / 2 or len(known) > len(values) / 20)

    named = [column for column in unused if names_a_history(column) and fits(column)]
    return named[0] if len(named) == 1 else None


def refuse_unread_items(table: Table, roles: Mapping[str, str], unused: Collection[str]) -> None:
    """Raise if an unused column lists items, as a ready-made history or a slate does."""
    items = table.sample[roles["item"]]
    known = set(items)
    for column in unused:
        cells = table.sample[column]
        separator = sampled_separator(table, column)
        if not separator or follows(cells, items):
            continue
        values = [re.sub("-[01]$", "", v) for cell in set(cells) for v in members(cell, separator)]
        alike = _like_items(items, values)[1]
        if len(alike) > len(values) / 2 and len(set(alike)) > min(2, len(known) / 2):
            example = max(cells, key=len)
            raise table.error(
                f"The cells of {column!r} hold lists of items, such as {example!r:.60}. "
                "If that is each row's history, name it with the setting history_column. "
                "Otherwise give one row for each event, or pass the column over with "
                "ignored_columns."
            )


def _like_items(items: Sequence[str], values: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the values that are among these items, and those that at least look like them."""
    known, shapes = set(items), Counter(map(_shape, filter(None, items)))
    usual = {shape for shape, count in shapes.items() if count >= 0.2 * shapes.total()} - {None}
    alike = [value for value in values if value in known or _shape(value) in usual]
    return [value for value in alike if value in known], alike


def _shape(id_: str) -> tuple[str, int] | None:
    """Return an id's punctuation and length, which ids of one kind share. A word gives None."""
    if not re.search(r"\d", id_):
        return None
    return "number" if id_.isdecimal() else re.sub(r"\w", "", id_), len(id_)
