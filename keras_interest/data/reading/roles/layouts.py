"""Refuses logs whose rows aren't single events, where they could be taken for such."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed
from keras_interest.data.reading.values.lists import list_separator, members
from keras_interest.data.reading.values.patterns import FEW, follows, looks_like_times

_ONE_ROW_EACH = (
    "Logs with a history, a session or a slate in one row can't be read. Give one row for each "
    "event or shown item"
)


def refuse_lists(table: Table, columns: Sequence[str], missing: str = "") -> None:
    """Raise if any of these columns holds lists. `missing` is a role that no column fills."""
    if found := [column for column in columns if _lists_ids(table, column)]:
        example = max(table.sample[found[0]], key=len)
        raise table.error(
            f"The cells of {listed(found)} hold lists, such as {example!r:.60}"
            + f", and there is no {missing} column" * bool(missing)
            + f". {_ONE_ROW_EACH}."
            + " If a row is one already, name the columns with column_names."
            * (not table.has_header)
        )


def refuse_unread_items(table: Table, roles: Mapping[str, str], unused: Collection[str]) -> None:
    """Raise if an unused column lists items, as a ready-made history or a slate does."""
    items = table.sample[roles["item"]]
    known, shapes = set(items), Counter(map(_shape, filter(None, items)))
    usual = {shape for shape, count in shapes.items() if count >= 0.2 * shapes.total()}
    for column in unused:
        cells = table.sample[column]
        spaced = [cell.split() for cell in set(cells) if " " in cell and cell not in known]
        of_words = len(spaced) > 2 and all(known.intersection(each) for each in spaced)
        separator = _separator(table, column) or " " * of_words
        if not separator or follows(cells, items):
            continue
        values = [re.sub("-[01]$", "", v) for cell in set(cells) for v in members(cell, separator)]
        alike = [value for value in values if value in known or _shape(value) in usual - {None}]
        if len(alike) > len(values) / 2 and len(set(alike)) > min(2, len(known) / 2):
            example = max(cells, key=len)
            raise table.error(
                f"The cells of {column!r} hold lists of items, such as {example!r:.60}. "
                f"{_ONE_ROW_EACH}, earlier ones included. If the rows are that already, pass the "
                "column over with the setting ignored_columns."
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


def _lists_ids(table: Table, column: str) -> bool:
    """An id may have two parts, as in `10|17`; and a title may have commas."""
    cells, separator = set(filter(None, table.sample[column])), _separator(table, column)
    if separator is None or all(cell[0] in "[{" for cell in cells):
        return separator is not None
    values = [members(cell, separator) for cell in cells]
    if separator == "," and not all(re.search(r"\d", value) for each in values for value in each):
        return False
    return set(map(len, values)) != {2}


def _separator(table: Table, column: str) -> str | None:
    # A cell of several lines is prose, or the work of stray quotes.
    cells = [cell for cell in table.sample[column] if "\n" not in cell or cell[0] in "[{"]
    return None if looks_like_times(cells) else list_separator(cells, 0.3)


def _shape(id_: str) -> tuple[str, int] | None:
    """What ids of one kind share. Words have no shape."""
    if not re.search(r"\d", id_):
        return None
    return "number" if id_.isdecimal() else re.sub(r"\w", "", id_), len(id_)
