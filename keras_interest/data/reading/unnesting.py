"""Gives a log whose rows hold a slate, a session or all of a user's events a row for each."""

import re
from collections.abc import Collection, Mapping, Sequence

from keras_interest.data.reading.files.scans import literal
from keras_interest.data.reading.files.tables import Derived, Table
from keras_interest.data.reading.names import listed, names_a_history, usual_columns, words
from keras_interest.data.reading.roles.assigning import find_column
from keras_interest.data.reading.values.labels import FLAG
from keras_interest.data.reading.values.lists import (
    as_lists,
    holds_lists,
    members,
    sampled_separator,
)
from keras_interest.data.reading.values.patterns import looks_like_dates, looks_like_times, mostly
from keras_interest.errors import InputError
from keras_interest.schema.spelling import SEPARATOR

Roles = dict[str, str | None]

_CLICK_WORDS = {"click", "clicks", "clicked", "label", "labels"}
_ITEM_WORDS = {"item", "article", "product", "candidate", "video", "movie", "sku", "slate", "event"}
# As in MIND. A sample's long cell is cut short.
_LABELLED = r"(\S+-[01] +)*\S+-[01]|(?=.{400})(\S+-[01] +)+\S*"
_RECORDS = r"(?s)\[\s*(\{.*|\])"
_MIND = ("impression_id", "user_id", "time", "history", "impressions")
_DIEN = ("label", "user_id", "item_id", "category", "history", "category_history")


def unnested(
    table: Table, named: Roles, of_rows: Collection[str], ignored: Collection[str]
) -> tuple[Table, Roles]:
    """The table with a row for each event or shown item, and the roles that its layout settles.

    Args:
        table: The log. If its rows are such already, it is the result.
        named: The user's choice for each role.
        of_rows: The features that have a value for each event or shown item.
        ignored: Columns to pass over.
    """
    if not table.has_header:
        _name_published_columns(table)
    passed = {_found(table, name) for name in (*ignored, named["history"])}
    free = [column for column in table.columns if column not in passed]
    column = _list_of_items(table, named, free) if table.has_header else None
    if column is None:
        return table, named
    table.require([column])
    table.load(table.columns)
    if mostly(_RECORDS, table.sample[column]):
        roles = named | ({"item": None} if _found(table, named["item"]) == column else {})
        return _joined(table, column, _of_records(table, column)), roles
    roles = named | {"item": column}
    others = [name for name in free if name != column and not names_a_history(name)]
    return _joined(table, column, _of_lists(table, column, others, roles, of_rows)), roles


def _name_published_columns(table: Table) -> None:
    """Those of the well-known files that have lists and no header."""
    columns, sample = table.columns, list(table.sample.values())
    names: Sequence[str] = ()
    if len(columns) == len(_MIND) and looks_like_dates(sample[2]):
        spaced = any(" " in cell for cell in sample[4]) and mostly(r"\w*\d[-\w ]*", sample[4])
        names = _MIND if spaced and mostly(r"\d+", sample[0]) else ()
    elif len(columns) == len(_DIEN) and mostly("[01]", sample[0]):
        names = _DIEN if any("\x02" in cell for cell in sample[4]) else ()
    elif len(columns) == 2 and [holds_lists(table, column) for column in columns] == [False, True]:
        names = ("user_id", "items")
    if names:
        table.rename(names)
        table.warn(f"There is no header, so the columns were taken as {', '.join(names)}.")


def _list_of_items(table: Table, roles: Roles, free: Sequence[str]) -> str | None:
    """The column that lists a row's events or shown items, if its rows have such lists."""
    if named := _found(table, roles["item"]):
        return named if _holds_items(table, named) else None
    if roles["item"] is not None:  # It may name a field of the events.
        return next((c for c in free if mostly(_RECORDS, table.sample[c])), None)
    single = [c for c in usual_columns(free, "item") if not _holds_items(table, c)]
    # Beside lists of shown and clicked items, one item is the page that they were shown on.
    clicks = [c for c in free if _names_clicks(c) and holds_lists(table, c)]
    if single and (not clicks or usual_columns([c for c in free if c not in clicks], "label")):
        return None
    taken = {_found(table, name) for name in roles.values()}
    lists = [c for c in free if c not in taken and _holds_items(table, c)]
    plain = [c for c in lists if c not in clicks and not names_a_history(c)]
    lists = plain or ([] if single else lists)
    lists = [c for c in lists if _ITEM_WORDS & {w.removesuffix("s") for w in words(c)}] or lists
    if len(lists) > 1:
        raise table.error(
            f"The cells of {listed(lists)} hold lists. Name that of the shown items, or of the "
            "events, with the setting item_column."
        )
    return next(iter(lists), None)


def _holds_items(table: Table, column: str) -> bool:
    if _are_labelled(table, column) or mostly(_RECORDS, table.sample[column]):
        return any(cell.strip("[] ") for cell in table.sample[column])
    if not holds_lists(table, column) or {"time", "times", "ts", "timestamps"} & {*words(column)}:
        return False
    values = _members(table, column)
    return not (mostly(rf"{FLAG}|-?\d*\.\d*[1-9]\d*", values) or looks_like_dates(values))


def _are_labelled(table: Table, column: str) -> bool:
    cells = table.sample[column]
    return any(" " in cell for cell in cells) and mostly(_LABELLED, cells)


def _names_clicks(column: str) -> bool:
    return bool(_CLICK_WORDS.intersection(words(column))) and not names_a_history(column)


def _members(table: Table, column: str) -> list[str]:
    """Some of the values that the sample's cells list."""
    separator = sampled_separator(table, column) or SEPARATOR
    whole = (re.sub(r"^(\[.*),[^,\]]*$", r"\1]", cell) for cell in table.sample[column][:100])
    return [value for cell in whole for value in members(cell, separator)]


def _of_lists(
    table: Table, column: str, others: Sequence[str], roles: Roles, of_rows: Collection[str]
) -> dict[str, str]:
    """SQL for the items, and for each list that has a value for each. It may settle the label."""
    items = as_lists(table, column)
    lists = {column: items}
    if _are_labelled(table, column):
        roles["label"] = label = roles["label"] or _unused("label", table)
        lists[label] = f"list_transform({items}, lambda x: regexp_extract(x, '[^-]*$'))"
        lists[column] = f"list_transform({items}, lambda x: regexp_replace(x, '-[^-]*$', ''))"
    needed = {_found(table, name) for name in (*roles.values(), *of_rows)}
    labels = {_found(table, name) for role, name in roles.items() if role.startswith("label")}
    if roles["label"] is None:
        labels = {name for name in others if _names_clicks(name)}
    for other in others:
        if other in labels and _lists_some_items(table, other, items):
            lists[other] = _among(table, other, column, items)
        elif _goes_with(table, other, column, items, other in {*labels, *needed}):
            lists[other] = as_lists(table, other)
    if roles["label"] is None and len(found := [name for name in labels if name in lists]) == 1:
        roles["label"] = found[0]

    cells = {name: f"unnest({sql})" for name, sql in lists.items()}
    timed = any(looks_like_times(_members(table, name)) for name in others if name in lists)
    if roles["label"] and not (timed or usual_columns(others, "impression")):
        cells[_unused("impression_id", table)] = "rowid"
    if (position := roles["position"]) and not _found(table, position):
        cells[position] = f"generate_subscripts({items}, 1)"
    return cells


def _lists_some_items(table: Table, column: str, items: str) -> bool:
    """Whether the column lists the items that had an outcome, and not a flag for each item."""
    own = _bare(as_lists(table, column))
    among, equally_long = table.one(
        f"avg(list_has_all({_bare(items)}, {own})::INTEGER) FILTER (len({own}) > 0), "
        f"avg((len({own}) = len({items}))::INTEGER)"
    )
    flags = mostly(FLAG, _members(table, column)) and equally_long > 0.5
    return not flags and (among is None or among > 0.5)


def _among(table: Table, column: str, shown: str, items: str) -> str:
    """SQL for whether each item is one of those that the column lists."""
    own, items = _bare(as_lists(table, column)), _bare(items)
    if strays := table.one(f"count_if(NOT list_has_all({items}, {own}))")[0]:
        table.warn(f"In {strays:,} rows, {column!r} has an item that {shown!r} lacks.")
    return f"list_transform({items}, lambda item: list_contains({own}, item)::INTEGER)"


def _bare(lists: str) -> str:
    """One missing value turns a DataFrame's integers into floats."""
    return rf"list_transform({lists}, lambda id: regexp_replace(trim(id), '^(\d+)\.0$', '\1'))"


def _goes_with(table: Table, column: str, shown: str, items: str, needed: bool) -> bool:
    """Whether the column lists a value for each item. Raises if it should, and some row doesn't."""
    cells = table.sample[column]
    marked = any(re.search(r"^\[|[|^\x02]", cell) for cell in cells)
    if not marked and (looks_like_times(cells) or not (needed or sampled_separator(table, column))):
        return False
    own = as_lists(table, column)
    equal, most, row = table.one(
        f"avg((len({own}) = len({items}))::INTEGER) FILTER (len({items}) > 1), max(len({own})), "
        f"min(rowid) FILTER (len({own}) <> len({items}))"
    )
    expected = marked and (needed or looks_like_times(_members(table, column)))
    if row is not None and most > 1 and (expected or (equal or 0) > 0.5):
        ours, theirs = table.database.execute(
            f"SELECT len({own}), len({items}) FROM {table.sql} WHERE rowid = {row}"
        ).fetchall()[0]
        raise table.error(
            f"In {table.where(row)}, the column {column!r} lists {ours:,} values, and {shown!r} "
            f"{theirs:,}. Give one for each, or pass the column over with ignored_columns."
        )
    return row is None


def _of_records(table: Table, column: str) -> dict[str, str]:
    """SQL for each field of the events that the column lists."""
    cell = table.ref(column)
    broken = f"min(rowid) FILTER (NOT json_valid({cell}) OR {cell}[1] <> '[')"
    if (row := table.one(broken)[0]) is not None:
        raise table.error(f"In {table.where(row)}, the column {column!r} isn't a list in JSON.")
    fields = f"SELECT DISTINCT unnest(flatten(json_keys({cell}, '$[*]'))) FROM {table.sql}"
    cells = {}
    for (name,) in sorted(table.database.execute(fields).fetchall()):
        pointer = literal("/" + name.replace("~", "~0").replace("/", "~1"))
        values = (
            f"list_transform({cell}::JSON::JSON[], lambda x: json_extract_string(x, {pointer}))"
        )
        cells[_unused(name, table)] = f"unnest({values})"
    return cells


def _joined(table: Table, column: str, cells: Mapping[str, str]) -> Table:
    """These cells, beside the other columns of the row that they come from."""
    every = {c: table.ref(c) for c in table.columns if c != column or c in cells} | dict(cells)
    empty = f"coalesce({table.ref(column)}, '[]') = '[]'"
    count, row = table.one(f"count_if({empty}), min(rowid) FILTER ({empty})")
    if count:
        table.dropped.add("empty list", count, table.where(row))
    selected = ", ".join(f"{sql} AS value{n}" for n, sql in enumerate(every.values()))
    return Derived(table, f"SELECT {selected}, rowid AS origin FROM {table.sql}", list(every))


def _found(table: Table, name: str | None) -> str | None:
    """The column that a setting names. One that unnesting will make isn't there yet."""
    try:
        return find_column(table, name) if name else None
    except InputError:
        return None


def _unused(name: str, table: Table) -> str:
    return _unused(f"{name}_", table) if name in table.columns else name
