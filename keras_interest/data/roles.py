"""Finds which column of a log holds the user, the item, the time and so on."""

import re
from collections.abc import Mapping, Sequence

from keras_interest.data.tables import Table

# In order of preference, lower-cased, without spaces or punctuation.
USUAL_NAMES = {
    "user": "userid user uid customerid customer visitorid reviewerid memberid clientid accountid",
    "item": "itemid item iid productid product movieid asin parentasin articleid newsid sku "
    "trackid songid bookid videoid contentid adid",
    "time": "timestamp ts datetime eventtime eventtimestamp unixreviewtime unixtime createdat time "
    "date eventdate",
    "session": "sessionid session sid visitid",
    "label": "label clicked click isclick isclicked clk",
    "impression": "impressionid impression requestid slateid",
    "rating": "rating overall stars",
}


def find_roles(table: Table, named: Mapping[str, str | None]) -> dict[str, str]:
    """Map each role that the log fills to its column.

    Args:
        table: The log.
        named: The user's choice for each role: a column, `""` for none, or None to look for one.
    """
    roles = {role: find_column(table, name) for role, name in named.items() if name}
    if len(set(roles.values())) < len(roles):
        raise table.error("One column is named for two roles. Give each role its own column.")
    open_roles = [role for role, name in named.items() if name is None]
    free = [column for column in table.columns if column not in roles.values()]

    if table.has_header:
        for role in open_roles:
            if matches := usual_columns(free, role):
                roles[role] = matches[0]
            if len(matches) > 1:
                table.warn(
                    f"The columns {_listed(matches)} could each be the {role}; {matches[0]!r} "
                    f"was taken. Choose with the setting {role}_column."
                )
    elif guessed := _guess_from_values(table.head(), free, open_roles):
        roles |= guessed
        taken = ", ".join(
            f"{column} as the {role}" for role, column in guessed.items() if role != "rating"
        )
        table.warn(
            "There is no header, so columns were taken by their place and values: "
            f"{taken}. Choose others with settings such as item_column."
        )

    if len(table.columns) == 1:
        raise table.error(
            f"Only one column was found, {_listed(table.columns)}. Remove any lines above the "
            "header, name the separator with the setting separator, or give quoted=false if "
            "quotes are ordinary characters."
        )
    for role, present in (("item", "item" in roles), ("user", {"user", "session"} & set(roles))):
        if not present:
            raise table.error(
                f"There is no {role} column among {_listed(table.columns)}. Name it with the "
                f"setting {role}_column. If those aren't the columns' names, remove any lines "
                "above the header, or give header=false for a file that has none."
            )
    return roles


def find_column(table: Table, name: str) -> str:
    """The column of this name, whatever its case and spacing."""
    if name in table.columns:
        return name
    for column in table.columns:
        if plain(column) and plain(column) == plain(name):
            return column
    raise table.error(f"There is no column {name!r}. Choose among {_listed(table.columns)}.")


def usual_columns(columns: Sequence[str], role: str) -> list[str]:
    """The columns that have a usual name for the role, the likeliest first."""
    return [c for name in USUAL_NAMES[role].split() for c in columns if plain(c) == name]


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _guess_from_values(
    head: Mapping[str, list[str]], columns: list[str], roles: list[str]
) -> dict[str, str]:
    """The field's habit: user, item, and then perhaps a rating and a time."""

    def mostly(pattern: str, among: list[str]) -> list[str]:
        share = {c: sum(bool(re.fullmatch(pattern, v)) for v in head[c]) for c in among}
        return [column for column in among if share[column] > 0.9 * len(head[column])]

    dates = mostly(r"\d{4}-\d\d-\d\d.*", columns)
    ids = [role for role in ("user", "item") if role in roles]
    others = [column for column in columns if column not in dates]
    guessed: dict[str, str] = dict(zip(ids, others, strict=False))
    rest = others[len(ids) :]
    found = {
        "time": mostly(r"\d{9,}(\.\d+)?", rest) + dates,
        "rating": mostly(r"(\d|10)(\.\d+)?", rest),
    }
    return guessed | {role: found[role][-1] for role in found if role in roles and found[role]}


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:60]) for column in columns[:40])
