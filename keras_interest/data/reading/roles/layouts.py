"""Finds a ready-made history, and refuses other lists that could be taken for single events."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, names_a_history, words
from keras_interest.data.reading.values.lists import (
    holds_lists,
    members,
    sampled_lists,
    sampled_separator,
)
from keras_interest.data.reading.values.patterns import FEW, follows


def refuse_lists(table: Table, columns: Sequence[str], missing: str = "") -> None:
    """Raise if any of these columns holds lists. `missing` is a role that no column fills."""
    if found := [column for column in columns if holds_lists(table, column)]:
        example = max(table.sample[found[0]], key=len)
        raise table.error(
            f"The cells of {listed(found)} hold lists, such as {example!r:.60}"
            + f", and there is no {missing} column" * bool(missing)
            + ". Name a list of shown items or of events with the setting item_column, and a "
            "ready-made history with history_column. Or give one row for each event or shown item."
            + " Name the columns with column_names."
            * (not table.has_header)
        )


def history_column(table: Table, item: str, unused: Collection[str]) -> str | None:
    """The column that holds each row's earlier items, by its name and its lists."""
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
        spaced = [cell.split() for cell in set(cells) if " " in cell and cell not in known]
        of_words = len(spaced) > 2 and all(known.intersection(each) for each in spaced)
        separator = sampled_separator(table, column) or " " * of_words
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


def refuse_other_ids(table: Table, column: str, role: str) -> None:
    """Raise if a column that only its place makes the user or the item holds something else."""
    rows, distinct, binary = table.one(
        "count({0}), count(DISTINCT {0}), bool_and({0} IN ('0', '1', '-1'))".format(
            table.ref(column)
        )
    )
    if rows >= FEW and binary:
        held = "holds only 0 and 1, as labels do"
    elif rows >= FEW // 2 and distinct == rows and role == "user":
        held = "differs in every row, as row numbers do, or where a line lists a user's items"
    else:
        return
    raise table.error(
        f"There is no header, and {column}, which would be the {role}, {held}. Give one row for "
        "each event, and name the columns in order, as with column_names=label,user,item,time."
    )


def _like_items(items: Sequence[str], values: Collection[str]) -> tuple[list[str], list[str]]:
    """The values that are among these items; and those that are, or that have their shape."""
    known, shapes = set(items), Counter(map(_shape, filter(None, items)))
    usual = {shape for shape, count in shapes.items() if count >= 0.2 * shapes.total()} - {None}
    return [v for v in values if v in known], [
        v for v in values if v in known or _shape(v) in usual
    ]


def _shape(id_: str) -> tuple[str, int] | None:
    """What ids of one kind share. Words have no shape."""
    if not re.search(r"\d", id_):
        return None
    return "number" if id_.isdecimal() else re.sub(r"\w", "", id_), len(id_)
