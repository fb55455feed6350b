"""Opens a log as a flat table, unnesting rows that list a slate, a session or a user's events."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.scans import literal
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Derived, Table
from keras_interest.data.reading.names import listed, names_a_history, usual_columns, words
from keras_interest.data.reading.roles.assigning import named_roles
from keras_interest.data.reading.values.labels import FLAG
from keras_interest.data.reading.values.lists import (
    as_lists,
    holds_lists,
    sampled_lists,
    separator_in,
)
from keras_interest.data.reading.values.patterns import looks_like_dates, looks_like_times, mostly
from keras_interest.settings.sections import Reading

Roles = dict[str, str | None]

_CLICK_WORDS = {"click", "clicks", "clicked", "label", "labels"}
_SHOWN_WORDS = {"inview", "shown", "slate", "candidate", "impression"}
_ITEM_WORDS = {*_SHOWN_WORDS, "item", "article", "product", "video", "movie", "sku", "event"}
# Matches items with labels, as in MIND's `N12-1 N7-0`, even in a sampled cell that was cut short.
_LABELLED = r"(\S+-[01] +)*\S+-[01]|(?=.{400})(\S+-[01] +)+\S*"
_RECORDS = r"(?s)\[\s*(\{.*|\])"
_MIND = ("impression_id", "user_id", "time", "history", "impressions")
_DIEN = ("label", "user_id", "item_id", "category", "history", "category_history")


@contextmanager
def open_log(source: Source, reading: Reading, earlier: ColumnRoles | None) -> Iterator[Table]:
    """Open a log as a table with one row for each event or shown item.

    Its `reading` also names the columns whose roles the log's layout decides. `earlier` is the
    record of a log that this one continues.
    """
    with connect() as database:
        table = Table(database, source, reading, is_log=True, earlier=earlier)
        named = named_roles(reading, table.columns)
        if not table.has_header:
            _name_published_columns(table)
        passed = {table.find(name) for name in (*reading.ignored_columns, named["history"])}
        free = [column for column in table.columns if column not in passed]
        column = table.has_header and _list_of_items(table, named, free)
        yield _unnested(table, column, free, named) if column else table


def _unnested(table: Table, column: str, free: Sequence[str], named: Roles) -> Table:
    """Give each item in `column` a row, with its own value of the lists that go with it."""
    table.require([column])
    table.load(table.columns)
    others, roles = [name for name in free if name != column], dict(named)
    if mostly(_RECORDS, table.sample[column]):
        roles["item"] = None if table.find(named["item"]) == column else named["item"]
        items, lists = f"{table.ref(column)}::JSON::JSON[]", _of_records(table, column)
        timed = bool(usual_columns(list(lists), "time"))
        labelled = any(_names_clicks(name) or name == "y" for name in lists)
    else:
        past = [c for c in others if names_a_history(c) and not names_a_history(column)]
        roles["item"], others = column, [name for name in others if name not in past]
        items, lists = as_lists(table, column), _of_lists(table, column, others, roles)
        beside = [_members(table, name) for name in others if name in lists]
        timed, labelled = any(map(looks_like_times, beside)), any(mostly(FLAG, v) for v in beside)

    cells = {name: f"unnest({sql})" for name, sql in lists.items()}
    is_slate = (labelled or roles["label"]) and roles["label"] != "" and not timed
    if is_slate and not usual_columns([*others, *lists], "impression"):
        cells[_unused("impression_id", table)] = "rowid"
    if (slot := roles["position"]) and not (table.find(slot) or slot in cells):
        cells[slot] = f"generate_subscripts({items}, 1)"
    flat = _joined(table, column, cells)
    is_bare = not any(cell.startswith(("[", "{", "(")) for cell in table.sample[column])
    if column in cells and is_bare and (separator := separator_in(table, column)):
        flat.roles.separators[column] = separator
    decided = {f"{role}_column": name for role, name in roles.items() if name != named[role]}
    flat.reading = table.reading.updated(decided)
    return flat


def _name_published_columns(table: Table) -> None:
    """Name the columns of well-known files that have lists and no header, such as MIND's."""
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
    """Return the column that lists a row's events or shown items, or None if rows are flat."""
    if named := table.find(roles["item"]):
        # A few rows don't show by themselves that they are lists.
        separator = table.earlier and table.earlier.separators.get(str(roles["item"]))
        again = separator and separator in "".join(table.sample[named])
        return named if again or _holds_items(table, named) else None
    if roles["item"] is not None:  # It may name a field of the events.
        return next((c for c in free if mostly(_RECORDS, table.sample[c])), None)
    usual = usual_columns(free, "item")
    single = [column for column in usual if not _holds_items(table, column)]
    # Beside lists of shown and clicked items, one item is the page that they were shown on.
    if single and not any(_names_clicks(c) and holds_lists(table, c) for c in free):
        return None
    taken = {table.find(name) for name in roles.values()}
    lists = [c for c in free if c not in taken and not _names_clicks(c) and _holds_items(table, c)]
    lists = [c for c in lists if not names_a_history(c)] or ([] if single else lists)
    # A list of any other name may as well be tags, or a telephone number.
    nouns = _SHOWN_WORDS if single else _ITEM_WORDS
    chosen = [c for c in lists if c in usual or nouns & {w.removesuffix("s") for w in words(c)}]
    if len(chosen) > 1:
        raise table.error(
            f"The cells of {listed(chosen)} hold lists. Name that of the shown items, or of the "
            "events, with the setting item_column."
        )
    return next(iter(chosen), None)


def _holds_items(table: Table, column: str) -> bool:
    if _are_labelled(table, column) or _are_records(table, column):
        return True
    lists = sampled_lists(table, column)
    if max(map(len, lists), default=0) < 2 and not holds_lists(table, column):
        return False
    if _are_times(table, column) or mostly(rf"{FLAG}|-?\d*\.\d*[1-9]\d*", _members(table, column)):
        return False
    plural = {"items", "ids"} & {*words(column)} and not mostly("[^|^\x02]*", table.sample[column])
    return bool(plural) or holds_lists(table, column) or _has_labels(table, column)


def _has_labels(table: Table, column: str) -> bool:
    """Return whether another column lists a flag for each of this column's values."""
    lengths = [len(values) for values in sampled_lists(table, column)]

    def fits(other: str) -> bool:
        pairs = zip(sampled_lists(table, other), lengths, strict=True)
        equal = [len(flags) == length for flags, length in pairs if length > 1]
        return sum(equal) > len(equal) / 2 and mostly(FLAG, _members(table, other))

    return any(fits(c) for c in table.columns if c != column)


def _are_labelled(table: Table, column: str) -> bool:
    cells = set(table.sample[column])
    if not mostly(_LABELLED, table.sample[column]):
        return False
    # An id may end so by itself, so one alone in a cell needs the column's name too.
    return any(" " in cell for cell in cells) or "impression" in column.lower()


def _are_records(table: Table, column: str) -> bool:
    cells = table.sample[column]
    return mostly(_RECORDS, cells) and any(cell.strip("[] ") for cell in cells)


def _are_times(table: Table, column: str) -> bool:
    named = {"time", "times", "ts", "timestamps"} & {*words(column)}
    return bool(named) or looks_like_dates(_members(table, column))


def _names_clicks(column: str) -> bool:
    return bool(_CLICK_WORDS.intersection(words(column))) and not names_a_history(column)


def _members(table: Table, column: str) -> list[str]:
    """Return some of the values that the column's sampled cells list."""
    return [value for values in sampled_lists(table, column)[:100] for value in values[:20]]


def _of_lists(table: Table, column: str, others: Sequence[str], roles: Roles) -> dict[str, str]:
    """Return SQL for the items and each list that runs parallel to them, by column.

    If one of the lists turns out to be the label, that is recorded in `roles`.
    """
    items = as_lists(table, column)
    lists = {column: items}
    if _are_labelled(table, column):
        roles["label"] = label = roles["label"] or _unused("label", table)
        lists[label] = f"list_transform({items}, lambda x: regexp_extract(x, '[^-]*$'))"
        lists[column] = f"list_transform({items}, lambda x: regexp_replace(x, '-[^-]*$', ''))"
    of_rows = [*table.reading.event_features, *table.reading.candidate_features]
    needed = {table.find(name) for name in (*roles.values(), *of_rows)}
    labels = {table.find(name) for role, name in roles.items() if role.startswith("label")}
    if roles["label"] is None:
        labels = {name for name in others if _CLICK_WORDS.intersection(words(name))}
    for other in others:
        if other in labels and _lists_some_items(table, other, items):
            lists[other] = _among(table, other, column, items)
        elif _goes_with(table, other, column, items, other in {*labels, *needed}):
            lists[other] = as_lists(table, other)
    if roles["label"] is None and len(found := [name for name in labels if name in lists]) == 1:
        roles["label"] = found[0]

    if roles["label"] is None and (unread := sorted(map(str, labels - lists.keys()))):
        raise table.error(
            f"The column {listed(unread)} seems to say which of {column!r} were clicked, and lists "
            "neither those items nor a 1 or 0 for each. Give either, or leave the setting "
            "label_column empty if every item is an event to learn from."
        )
    return lists


def _lists_some_items(table: Table, column: str, items: str) -> bool:
    """Return whether the column lists the items that were clicked, and not a flag for each."""
    own = _bare(as_lists(table, column))
    among, equally_long = table.one(
        f"avg(list_has_all({_bare(items)}, {own})::INTEGER) FILTER (len({own}) > 0), "
        f"avg((len({own}) = len({items}))::INTEGER)"
    )
    flags = mostly(FLAG, _members(table, column)) and equally_long > 0.5
    return not flags and (among is None or among > 0.5)


def _among(table: Table, column: str, shown: str, items: str) -> str:
    """Return SQL for a list that says whether each shown item is among this column's."""
    own, items = _bare(as_lists(table, column)), _bare(items)
    if strays := table.one(f"count_if(NOT list_has_all({items}, {own}))")[0]:
        table.warn(f"In {strays:,} rows, {column!r} has an item that {shown!r} lacks.")
    return f"list_transform({items}, lambda item: list_contains({own}, item)::INTEGER)"


def _bare(lists: str) -> str:
    """Return SQL for lists of ids with `7.0` as `7`, since a DataFrame may write them as floats."""
    return rf"list_transform({lists}, lambda id: regexp_replace(trim(id), '^(\d+)\.0$', '\1'))"


def _goes_with(table: Table, column: str, shown: str, items: str, needed: bool) -> bool:
    """Return whether the column lists a value for each item. Raise if it does in some rows only."""
    cells = table.sample[column]
    marked = any(re.search(r"^[\[(]|[|^\x02]", cell) for cell in cells)
    if not marked and (looks_like_times(cells) or max(map(len, sampled_lists(table, column))) < 2):
        return False
    own = as_lists(table, column)
    equal, most, row = table.one(
        f"avg((len({own}) = len({items}))::INTEGER) FILTER (len({items}) > 1), max(len({own})), "
        f"min(rowid) FILTER (len({own}) <> len({items}))"
    )
    expected = marked and (needed or looks_like_times(_members(table, column)))
    if row is not None and (expected or (most > 1 and (equal or 0) > 0.5)):
        ours, theirs = table.query(
            f"SELECT len({own}), len({items}) FROM {table.sql} WHERE rowid = {row}"
        )[0]
        raise table.error(
            f"In {table.where(row)}, the column {column!r} lists {ours:,} values, and {shown!r} "
            f"{theirs:,}. Give one for each, or pass the column over with ignored_columns."
        )
    return row is None


def _of_records(table: Table, column: str) -> dict[str, str]:
    """For a column of JSON events, return SQL for the list of each field's values."""
    cell = table.ref(column)
    broken = f"min(rowid) FILTER (NOT json_valid({cell}) OR {cell}[1] <> '[')"
    if (row := table.one(broken)[0]) is not None:
        raise table.error(f"In {table.where(row)}, the column {column!r} isn't a list in JSON.")
    fields = f"SELECT DISTINCT unnest(flatten(json_keys({cell}, '$[*]'))) FROM {table.sql}"
    cells = {}
    for (name,) in sorted(table.query(fields)):
        pointer = literal("/" + name.replace("~", "~0").replace("/", "~1"))
        values = (
            f"list_transform({cell}::JSON::JSON[], lambda x: json_extract_string(x, {pointer}))"
        )
        cells[_unused(name, table)] = values
    return cells


def _joined(table: Table, column: str, cells: Mapping[str, str]) -> Table:
    """Return the table of these SQL `cells`, beside the other columns of the row they come from."""
    every = {c: table.ref(c) for c in table.columns if c != column or c in cells} | dict(cells)
    empty = f"coalesce({table.ref(column)}, '[]') = '[]'"
    count, row = table.one(f"count_if({empty}), min(rowid) FILTER ({empty})")
    if count:
        table.dropped.add("empty list", count, table.where(row))
    selected = ", ".join(f"{sql} AS value{n}" for n, sql in enumerate(every.values()))
    return Derived(table, f"SELECT {selected}, rowid AS origin FROM {table.sql}", list(every))


def _unused(name: str, table: Table) -> str:
    return _unused(f"{name}_", table) if name in table.columns else name
