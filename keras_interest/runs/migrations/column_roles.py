"""Gives a run of format 1 or 2 the records of its columns' roles.

Those formats kept only a phrase for each column, such as `"type, categorical event feature"`. This
is the one place where such phrases are parsed.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from keras_interest.data.column_roles import ROLES, SEPARATORS, ColumnRoles

_SUMMARY_KEYS = {"log": "columns", "item": "item_columns", "user": "user_columns"}
_LISTS = {f"{name}-separated list": separator for separator, name in SEPARATORS.items()}


def with_column_roles(info: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `run.json`, with `column_roles` added to its log if it has none."""
    log = info.get("log")
    if log is None or "column_roles" in log:
        return info
    roles = {table: dataclasses.asdict(_parsed(log[key])) for table, key in _SUMMARY_KEYS.items()}
    return info | {"log": log | {"column_roles": roles}}


def _parsed(phrases: Mapping[str, str]) -> ColumnRoles:
    # Files of vectors were listed among the item table's columns.
    columns = [c for c, phrase in phrases.items() if not re.match(r"[\d,]+ vectors of", phrase)]
    review = next((column for column in columns if phrases[column] == "review text"), None)
    roles = ColumnRoles(columns, review=review)
    for column in columns:
        for use in phrases[column].split(", "):
            _add_use(roles, column, use)
    return roles


def _add_use(roles: ColumnRoles, column: str, use: str) -> None:
    if re.sub(r" \d+$", "", use) in ROLES:
        roles.column_of[use] = column
    elif ignored := re.fullmatch(r"ignored \((.*)\)", use):
        roles.ignored[column] = ignored[1]
    elif feature := re.fullmatch(r"([\w-]+) (?:(\w+) )?feature", use):
        kind: Any = feature[1]
        roles.kinds[column] = kind
        if group := feature[2]:
            roles.groups.setdefault(group, []).append(column)
    elif use in _LISTS:
        roles.separators[column] = _LISTS[use]
    elif use == "written without zeros":
        roles.without_zeros.append(column)
