"""Finds which column of a log holds the user, the item, the time and so on."""

import re
from collections.abc import Collection, Mapping

from keras_interest.data.log import LogKind
from keras_interest.data.names import listed, plain, usual_columns
from keras_interest.data.tables import NO_ID, Table

_UNUSED_WHEN = {
    "session": "beside a user column. To learn within sessions, leave user_column empty",
    "rating": "without like_threshold",
    "label": "with like_threshold or target_events",
    "impression": "in a log that has no labels",
    "type": "without target_events",
    "offset": "without a time column",
}
_CLOCK = r"\d\d?:\d\d.*"
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T,].*)?"


def find_roles(
    table: Table, named: Mapping[str, str | None], by_rating: bool, by_type: bool
) -> tuple[LogKind, dict[str, str]]:
    """The kind of log, and the column for each role that this kind uses.

    Args:
        table: The log.
        named: The user's choice for each role: a column, `""` for none, or None to look for one.
        by_rating: Whether ratings pick the events to predict.
        by_type: Whether events' types do.
    """
    if by_rating and by_type:
        raise table.error("Give either of the settings like_threshold and target_events, not both.")
    if len(table.columns) == 1:
        raise table.error(
            f"Only one column was found, {listed(table.columns)}. Name the separator with the "
            "setting separator, or give quoted=false if quotes are ordinary characters. Text in "
            "UTF-16 needs the setting encoding."
        )
    roles = {role: find_column(table, name) for role, name in named.items() if name}
    if len(set(roles.values())) < len(roles):
        raise table.error("One column is named for two roles. Give each role its own column.")
    open_roles = [role for role, name in named.items() if name is None]
    free = [column for column in table.columns if column not in roles.values()]
    found = (_by_name if table.has_header else _by_values)(table, free, open_roles)
    roles |= {role: columns[0] for role, columns in found.items() if columns}

    if "user" in open_roles and {"user", "session"} <= roles.keys():
        _prefer_sessions_of_strangers(table, roles)
    kind, used = _kind_of_log(table, roles, by_rating, by_type)
    for role in (role for role, name in named.items() if name and role not in used):
        table.warn(f"The setting {role}_column has no effect {_UNUSED_WHEN[role]}.")
    roles = {role: column for role, column in roles.items() if role in used}
    _explain_guesses(table, {role: found[role] for role in roles if role in found})
    return kind, roles


def find_column(table: Table, name: str) -> str:
    """The column of this name, whatever its case and spacing."""
    if name in table.columns:
        return name
    for column in table.columns:
        if plain(column) and plain(column) == plain(name):
            return column
    raise table.error(f"There is no column {name!r}. Choose among {listed(table.columns)}.")


def _by_name(table: Table, columns: list[str], roles: list[str]) -> dict[str, list[str]]:
    found = {role: usual_columns(columns, role) for role in roles}
    clocks = [c for c in found.get("time", ()) if _mostly(_CLOCK, table.head(c))]
    dates = [column for column in found.get("time", ()) if column not in clocks]
    if clocks and dates and "offset" in roles:
        return found | {"time": dates, "offset": clocks}
    # Only Diginetica's `timeframe` is known to count milliseconds from the event's date.
    return found if "eventdate" in map(plain, columns) else found | {"offset": []}


def _by_values(table: Table, columns: list[str], roles: list[str]) -> dict[str, list[str]]:
    """The field's habit: user, item, and then perhaps a rating and a time."""
    head = {column: table.head(column) for column in columns[:20]}

    def mostly(pattern: str, among: list[str]) -> list[str]:
        return [column for column in reversed(among) if _mostly(pattern, head[column])]

    dates = mostly(_DATE, list(head))
    ids = [role for role in ("user", "item") if role in roles]
    others = [column for column in head if column not in dates]
    rest = others[len(ids) :]
    found = {role: [column] for role, column in zip(ids, others, strict=False)} | {
        "time": dates + mostly(r"\d{9,}([.,]\d+)?", rest),
        "rating": mostly(r"(\d|10)([.,]\d+)?", rest),
        "type": mostly(r"[A-Za-z_ -]+", rest),
    }
    return {role: found[role] for role in roles if role in found}


def _mostly(pattern: str, values: list[str | None]) -> bool:
    filled = list(filter(None, values))
    return sum(bool(re.fullmatch(pattern, value)) for value in filled) > 0.9 * len(filled)


def _prefer_sessions_of_strangers(table: Table, roles: dict[str, str]) -> None:
    users = table.head(roles["user"], 100_000)
    if sum(user is None or user in NO_ID for user in users) > len(users) / 2:
        table.warn(
            f"The user column {roles['user']!r} is mostly empty, so each {roles['session']!r} "
            "stands for a user. To learn from the known users alone, name it with user_column."
        )
        del roles["user"]


def _kind_of_log(
    table: Table, roles: Collection[str], by_rating: bool, by_type: bool
) -> tuple[LogKind, set[str]]:
    actor = "session" if "session" in roles and "user" not in roles else "user"
    for role in ("item", actor):
        if role not in roles:
            raise table.error(
                f"There is no {role} column among {listed(table.columns)}. Name it with the "
                f"setting {role}_column. If those aren't the columns' names, give header=false."
                + table.note_on_files()
            )
    kind: LogKind = "events" if actor == "user" else "sessions"
    used = {actor, "item", *(("time", "offset") if "time" in roles else ())}
    if by_rating or by_type:
        role, setting = ("rating", "like_threshold") if by_rating else ("type", "target_events")
        if role not in roles:
            raise table.error(
                f"The setting {setting} needs a {role} column. Name it with {role}_column."
            )
        return "ratings" if by_rating else kind, used | {role}
    return ("impressions", used | {"label", "impression"}) if "label" in roles else (kind, used)


def _explain_guesses(table: Table, found: Mapping[str, list[str]]) -> None:
    taken = ", ".join(f"{columns[0]} as the {role}" for role, columns in found.items() if columns)
    if taken and not table.has_header:
        table.warn(
            f"There is no header, so columns were taken by their place and values: {taken}. If "
            "that is wrong, name them in order, as with column_names=item,user,rating,time."
        )
    for role, columns in found.items():
        if len(columns) > 1:
            table.warn(
                f"The columns {listed(columns)} could each be the {role}; {columns[0]!r} was "
                f"taken. Choose with the setting {role}_column."
            )
