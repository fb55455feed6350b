"""Finds which column of a log holds the user, the item, the time and so on."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from keras_interest.data.log import LogKind, label_role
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

# Each has a setting, such as `user_column`.
ROLES = ["user", "item", "time", "offset", "session", "label", "impression", "rating", "type"]
ROLES += ["position", "weight", "history", "order"]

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


def load_by_role(
    table: Table,
    named: Mapping[str, str | None],
    picking: str | None,
    features: Sequence[str],
    ignored: Sequence[str],
    read_times: Callable[[str], np.ndarray],
) -> tuple[LogKind, dict[str, str]]:
    """Load the log. Returns its kind, and the column for each role that this kind uses.

    No role stays open while an unused column could fill it.

    Args:
        table: The log.
        named: The user's choice for each role: a column, `""` for none, or None to look for one.
        picking: `"rating"` or `"type"`, where that role picks the events to predict.
        features: Other columns to load.
        ignored: Columns to pass over.
        read_times: Parses a loaded column's times.
    """
    if len(table.columns) == 1:
        raise table.error(
            f"Only one column was found, {listed(table.columns)}. Name the separator with the "
            "setting separator, or give quoted=false if quotes are ordinary characters. Text in "
            "UTF-16 needs the setting encoding."
        )
    given = {role: find_column(table, name) for role, name in named.items() if name}
    if len(set(given.values())) < len(given):
        raise table.error("One column is named for two roles. Give each role its own column.")
    open_roles = [role for role, name in named.items() if name is None and role != "history"]
    free = [column for column in table.columns if column not in (*given.values(), *ignored)]
    if table.has_header:
        found = _by_name(free, open_roles)
    else:
        found = layouts.by_place(table, free, open_roles, features)
    roles = given | {role: columns[0] for role, columns in found.items() if columns}
    ids = _check_roles(table, roles, picking)

    free = [c for c in free if c not in (roles.get(role) for role in _IDS)]
    unused = [column for column in free if column not in features]
    if named["history"] is None and (past := layouts.history_column(table, roles["item"], unused)):
        roles["history"] = given["history"] = past
    if named["history"] == "" or "history" in roles:  # Others of such a name describe its events.
        lists = [c for c in unused if names_a_history(c) and sampled_separator(table, c)]
        free, unused = ([c for c in each if c not in lists] for each in (free, unused))
    layouts.refuse_unread_items(table, roles, unused)
    times = TimeColumns(table, free, features) if "time" in open_roles else None
    labels = LabelColumns(table, free, features) if "label" in open_roles and not picking else None
    needed = [*ids.values(), *given.values(), *features, *([roles[picking]] if picking else [])]
    table.require(needed)
    optional = [roles[r] for r in ("session", "impression", "order", "offset") if r in roles]
    table.load(needed + optional + [c for each in (times, labels) if each for c in each.candidates])
    _drop_repeated_headers(table, ids)

    if "user" in ids.keys() - given and "session" in roles and _filled(table, ids["user"]) < 0.5:
        table.warn(
            f"The user column {ids['user']!r} is mostly empty, so each {roles['session']!r} "
            "stands for a user. To learn from the known users alone, name it with user_column."
        )
        del roles["user"]
        ids = _check_roles(table, roles, picking)
    for role, column in ids.items():
        if not _filled(table, column):
            raise table.error(f"The column {column!r} is empty. Name another with {role}_column.")
        if not table.has_header and role not in given:
            layouts.refuse_other_ids(table, column, role)
    if times and (time := times.choose(ids, read_times)):
        roles["time"] = time
        if "offset" in open_roles and "offset" not in roles and (offset := times.offset(time)):
            roles["offset"] = offset
    if labels and (label := labels.choose([roles[role] for role in _IDS if role in roles])):
        roles["label"] = label
    elif labels:
        refuse_unlabelled_impressions(table, roles)

    kind, used = _kind_of_log(ids, roles, picking)
    for role in given.keys() - used:
        setting = role.partition(" ")[0]
        table.warn(f"The setting {setting}_column has no effect {_UNUSED_WHEN[setting]}.")
    roles = {role: column for role, column in roles.items() if role in used}
    table.require(list(roles.values()))
    _explain_guesses(table, {r: found.get(r) or [c] for r, c in roles.items() if r not in given})
    return kind, roles


def named_roles(reading: Reading, columns: Collection[str]) -> dict[str, str | None]:
    """The user's choice for each role, as `load_by_role` takes it, in a log with these columns."""
    named = {role: getattr(reading, f"{role}_column") for role in ROLES}
    if isinstance(labels := named["label"], str):
        labels = [labels] if labels in columns else [c.strip() for c in labels.split(",") if c]
    if labels is not None:
        named |= {label_role(number): name for number, name in enumerate(labels or [""])}
    # These two are never guessed.
    return named | {role: named[role] or "" for role in ("position", "weight")}


def find_column(table: Table, name: str) -> str:
    """The column of this name, whatever its case and spacing."""
    if column := table.find(name):
        return column
    raise table.error(f"There is no column {name!r}. Choose among {listed(table.columns)}.")


def _by_name(columns: list[str], roles: list[str]) -> dict[str, list[str]]:
    found = {role: usual_columns(columns, role) for role in roles if role not in ("time", "label")}
    # Only Diginetica's `timeframe` is known to count milliseconds from the event's date.
    return found if "eventdate" in map(plain, columns) else found | {"offset": []}


def _check_roles(table: Table, roles: Mapping[str, str], picking: str | None) -> dict[str, str]:
    """The columns of the item and of who acted. Raises where a role that is needed has none."""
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
    """The share of a loaded column's rows that have an id."""
    return table.one(f"avg(coalesce({table.ref(column)} NOT IN $no, false)::INT)", no=NO_ID)[0]


def _drop_repeated_headers(table: Table, ids: Mapping[str, str]) -> None:
    """Files that were joined end to end have one for each."""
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


def _explain_guesses(table: Table, found: Mapping[str, list[str]]) -> None:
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
