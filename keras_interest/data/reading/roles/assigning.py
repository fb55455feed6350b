"""Finds which column of a log holds the user, the item, the time and so on."""

from collections.abc import Collection, Mapping

from keras_interest.data.column_roles import ROLES, label_role
from keras_interest.data.log import LogKind
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, names_a_history, plain, usual_columns
from keras_interest.data.reading.roles import layouts
from keras_interest.data.reading.roles.label_columns import (
    LabelColumns,
    refuse_unlabelled_impressions,
)
from keras_interest.data.reading.roles.time_columns import TimeColumns
from keras_interest.data.reading.values.ids import NO_ID
from keras_interest.data.reading.values.lists import holds_lists, sampled_separator
from keras_interest.settings.sections import Reading

_UNUSED_WHEN = {
    "session": "beside a user column. To learn within sessions, leave user_column empty",
    "rating": "without like_threshold",
    "label": "with like_threshold or target_events",
    "impression": "in a log that has no labels",
    "order": "in a log that has labels. Name it with impression_column",
    "type": "without target_events",
    "offset": "without a time column",
    "position": "in a log that has no labels",
}
_IDS = ("user", "item", "session", "impression")


def load_by_role(table: Table, features: list[str]) -> LogKind:
    """Find the column of each role, load those and the `features`, and return the log's kind.

    The columns are recorded in `table.roles`. Reading stops where a role has no column, and an
    unused one could fill it.
    """
    named, picking = named_roles(table.reading, table.columns), _picking_role(table)
    ignored = table.named_columns(table.reading.ignored_columns)
    given = _given_columns(table, named)
    open_roles = [role for role, name in named.items() if name is None and role != "history"]
    free = [column for column in table.columns if column not in (*given.values(), *ignored)]

    # Ids and the history are found from the names, and from a sample of the rows.
    if table.has_header:
        found = _by_name(free, open_roles)
    else:
        found = layouts.by_place(table, free, open_roles, features)
    roles = given | {role: columns[0] for role, columns in found.items() if columns}
    ids = _check_roles(table, roles, picking)
    free = [c for c in free if c not in (roles.get(role) for role in _IDS)]
    free = _find_history(table, roles, named["history"], free, features)

    # The time and the label are chosen by all their values, so each candidate is loaded.
    times = TimeColumns(table, free, features) if "time" in open_roles else None
    labels = LabelColumns(table, free, features) if "label" in open_roles and not picking else None
    needed = [*ids.values(), *given.values(), *features]
    needed += [column for role, column in roles.items() if role in (picking, "history")]
    table.require(needed)
    optional = [roles[r] for r in ("session", "impression", "order", "offset") if r in roles]
    table.load(needed + optional + [c for each in (times, labels) if each for c in each.candidates])
    _drop_repeated_headers(table, ids)
    ids = _check_loaded_ids(table, roles, ids, given)
    if times and (time := times.choose(ids)):
        roles["time"] = time
        if "offset" in open_roles and "offset" not in roles and (offset := times.offset(time)):
            roles["offset"] = offset
    if labels and (label := labels.choose([roles[role] for role in _IDS if role in roles])):
        roles["label"] = label
    elif labels:
        refuse_unlabelled_impressions(table, roles)

    kind, used = _kind_of_log(ids, roles, picking)
    table.roles.column_of.update({role: column for role, column in roles.items() if role in used})
    table.require(list(table.roles.column_of.values()))
    _explain_choices(table, given, found)
    return kind


def named_roles(reading: Reading, columns: Collection[str]) -> dict[str, str | None]:
    """Return the user's choice for each role: a column, `""` for none, or None to look for one."""
    named = {role: getattr(reading, f"{role}_column") for role in ROLES}
    if isinstance(labels := named["label"], str):
        labels = [labels] if labels in columns else [c.strip() for c in labels.split(",") if c]
    if labels is not None:
        named |= {label_role(number): name for number, name in enumerate(labels or [""])}
    # These two are never guessed.
    return named | {role: named[role] or "" for role in ("position", "weight")}


def _picking_role(table: Table) -> str | None:
    """Return `"rating"` or `"type"`, if that role picks the events to predict."""
    if table.reading.like_threshold is None:
        return "type" if table.reading.target_events else None
    if table.reading.target_events:
        raise table.error("Give either of like_threshold and target_events, not both.")
    return "rating"


def _given_columns(table: Table, named: Mapping[str, str | None]) -> dict[str, str]:
    """Return the table's column for each role that the user named."""
    if len(table.columns) == 1:
        raise table.error(
            f"Only one column was found, {listed(table.columns)}. Name the separator with the "
            "setting separator, or give quoted=false if quotes are ordinary characters. Text in "
            "UTF-16 needs the setting encoding."
        )
    given = {role: table.column(name) for role, name in named.items() if name}
    if len(set(given.values())) < len(given):
        raise table.error("One column is named for two roles. Give each role its own column.")
    return given


def _find_history(
    table: Table, roles: dict[str, str], named: str | None, free: list[str], features: list[str]
) -> list[str]:
    """Add any column of ready-made histories to `roles`, and return the columns still free."""
    unused = [column for column in free if column not in features]
    if named is None and (past := layouts.history_column(table, roles["item"], unused)):
        roles["history"] = past
    lists = []
    if named == "" or "history" in roles:  # Others of such a name describe its events.
        lists = [c for c in unused if names_a_history(c) and sampled_separator(table, c)]
    layouts.refuse_unread_items(table, roles, [c for c in unused if c not in lists])
    return [column for column in free if column not in lists]


def _check_loaded_ids(
    table: Table, roles: dict[str, str], ids: dict[str, str], given: Collection[str]
) -> dict[str, str]:
    """Check the id columns' values, and return them. Sessions replace mostly missing users."""
    if "user" in ids.keys() - given and "session" in roles and _filled(table, ids["user"]) < 0.5:
        table.warn(
            f"The user column {ids['user']!r} is mostly empty, so each {roles['session']!r} "
            "stands for a user. To learn from the known users alone, name it with user_column."
        )
        del roles["user"]
        ids = {role: roles[role] for role in ("session", "item")}
    for role, column in ids.items():
        if not _filled(table, column):
            raise table.error(f"The column {column!r} is empty. Name another with {role}_column.")
        if not table.has_header and role not in given:
            layouts.refuse_other_ids(table, column, role)
    return ids


def _by_name(columns: list[str], roles: list[str]) -> dict[str, list[str]]:
    found = {role: usual_columns(columns, role) for role in roles if role not in ("time", "label")}
    # Only Diginetica's `timeframe` is known to count milliseconds from the event's date.
    return found if "eventdate" in map(plain, columns) else found | {"offset": []}


def _check_roles(table: Table, roles: Mapping[str, str], picking: str | None) -> dict[str, str]:
    """Return the columns of the item and of who acted. Raise if a needed role has no column."""
    actor = "session" if "session" in roles and "user" not in roles else "user"
    if absent := [role for role in ("item", actor) if role not in roles]:
        raise table.error(
            f"There is no {' or '.join(absent)} column among {listed(table.columns)}. Give "
            f"{' and '.join(f'{role}_column' for role in absent)} in the settings. If those aren't "
            "the columns' names, give header=false."
        )
    if picking and picking not in roles:
        setting = "like_threshold" if picking == "rating" else "target_events"
        raise table.error(
            f"The setting {setting} needs a {picking} column. Name it with {picking}_column."
        )
    if holds_lists(table, roles["item"]):
        raise table.error(
            f"The cells of {roles['item']!r} hold lists. Name a list of shown items or of events "
            "with the setting item_column, and a ready-made history with history_column."
        )
    return {role: roles[role] for role in (actor, "item")}


def _filled(table: Table, column: str) -> float:
    """Return the share of a loaded column's rows that have an id."""
    return table.one(f"avg(coalesce({table.ref(column)} NOT IN $no, false)::INT)", no=NO_ID)[0]


def _drop_repeated_headers(table: Table, ids: Mapping[str, str]) -> None:
    """Drop the header lines that stand among the rows when files were joined end to end."""
    # Each file may have begun with a byte-order mark.
    header = " AND ".join(
        f"ltrim({table.ref(name)}, chr(65279)) IN (${key}, ${key} || ':token')"
        for key, name in ids.items()
    )
    table.delete("repeated header", header, **ids)


def _kind_of_log(
    ids: Collection[str], roles: Collection[str], picking: str | None
) -> tuple[LogKind, set[str]]:
    kind: LogKind = "events" if "user" in ids else "sessions"
    used = {*ids, "weight", "history", *(("time", "offset") if "time" in roles else ())}
    if picking:
        return "ratings" if picking == "rating" else kind, used | {picking, "order"}
    labels = {role for role in roles if role.startswith("label")}
    if labels:
        return "impressions", used | labels | {"impression", "position"}
    return kind, used | {"order"}


def _explain_choices(
    table: Table, given: Mapping[str, str], candidates: Mapping[str, list[str]]
) -> None:
    """Warn of each named column that isn't used, and of each guess that could be wrong."""
    roles = table.roles.column_of
    for role in given.keys() - roles.keys():
        setting = role.partition(" ")[0]
        table.warn(f"The setting {setting}_column has no effect {_UNUSED_WHEN[setting]}.")
    found = {r: candidates.get(r) or [c] for r, c in roles.items() if r not in {*given, "history"}}
    taken = ", ".join(f"{columns[0]} as the {role}" for role, columns in found.items())
    if taken and not table.has_header:
        table.warn(
            f"There is no header, so columns were taken by their place and values: {taken}. If "
            f"that is wrong, name them {layouts.IN_ORDER}."
        )
    for role, columns in found.items():
        if len(columns) > 1:
            table.warn(
                f"The columns {listed(columns)} could each be the {role}; {columns[0]!r} was "
                f"taken. Choose with the setting {role}_column."
            )
