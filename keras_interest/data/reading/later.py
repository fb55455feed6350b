"""Reads later files as a run's own were read: the same columns, in the same roles and kinds."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from typing import Any

from keras_interest.data.log import EventLog, SideTable, label_role
from keras_interest.data.reading.events import read_log
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, plain
from keras_interest.data.reading.opening import dialect_of, open_log
from keras_interest.data.reading.roles.assigning import ROLES, find_column, named_roles
from keras_interest.data.reading.side_tables import open_side_table, read_side_table
from keras_interest.data.reading.vectors import VECTOR_FILES, read_vectors
from keras_interest.errors import InputError
from keras_interest.schema.schema import Schema
from keras_interest.settings.sections import Reading


def role_columns(uses: Mapping[str, str]) -> dict[str, str]:
    """The column of each role, from what a log's summary says of each column."""
    pairs = ((role, column) for column, text in uses.items() for role in text.split(", "))
    return {role: column for role, column in pairs if re.sub(r" \d+$", "", role) in ROLES}


def feature_kinds(uses: Mapping[str, str]) -> dict[str, Any]:
    """The kind of each column that such a summary calls a feature."""
    found = {
        c: re.search(r"([\w-]+)( event| context| candidate)? feature", text)
        for c, text in uses.items()
    }
    return {column: match[1] for column, match in found.items() if match}


def as_before(reading: Reading, roles: Mapping[str, str]) -> Reading:
    """The settings, with the columns that decide how lists are read as an earlier log had them."""
    return reading.updated({f"{role}_column": roles.get(role, "") for role in ("item", "history")})


def read_later_log(
    events: Source, uses: Mapping[str, str], reading: Reading, renamed: Mapping[str, Any]
) -> EventLog:
    """A log without its tables. Nothing is guessed, and no rare user or item is dropped.

    Args:
        events: The log.
        uses: The earlier log's columns, as its summary describes them.
        reading: The earlier log's settings.
        renamed: The column of each role that has another name now.
    """
    roles, kinds = role_columns(uses), feature_kinds(uses)
    count = sum(role.startswith("label") for role in roles)
    if "label" in renamed:
        labels = named_roles(reading, uses).items()
        renamed = {**renamed, **{role: name for role, name in labels if role.startswith("label")}}
    for role in (role for role, column in renamed.items() if bool(column) != (role in roles)):
        setting = f"{role.partition(' ')[0]}_column"
        raise InputError(f"The setting {setting} can only rename a column that the run used.")
    names = {roles[role]: column for role, column in renamed.items() if column}
    roles = {role: names.get(column, column) for role, column in roles.items()}
    kinds = {names.get(column, column): kind for column, kind in kinds.items()}
    with connect() as database:
        table, _ = open_log(database, events, as_before(reading, roles), uses, [])
        used = list(dict.fromkeys([*roles.values(), *kinds]))
        notes = _compare_columns(table, uses, used)
    pinned: dict[str, Any] = {f"{role}_column": roles.get(role, "") for role in ROLES}
    pinned["label_column"] = [roles[label_role(number)] for number in range(count)]
    pinned |= dict.fromkeys(["item_features", "user_features", "review_column", *VECTOR_FILES])
    pinned |= {
        "feature_kinds": {find_column(table, name): kind for name, kind in kinds.items()},
        "ignored_columns": [c for c in table.columns if plain(c) not in map(plain, used)],
        "event_features": [names.get(name, name) for name in reading.event_features],
        "min_user_events": 1,
        "min_item_events": 1,
    }
    log = read_log(events, None, None, reading.updated(pinned), uses)
    log.warnings.extend(notes)
    return log


def _compare_columns(table: Table, earlier: Collection[str], used: list[str]) -> list[str]:
    """Raise if a column that is used is absent. Otherwise, any warning of other differences."""

    def lacking(columns: Collection[str], among: Collection[str]) -> list[str]:
        alike = {*among, *filter(None, map(plain, among))}
        return [column for column in columns if not alike & {column, plain(column)}]

    new, gone = lacking(table.columns, [*earlier, *used]), lacking(earlier, table.columns)
    if not table.has_header and (new or gone):
        raise table.error(
            f"It has {len(table.columns)} columns and no header, and the run's log had "
            f"{listed(list(earlier))}. Give the same columns, or name them with column_names."
        )
    if absent := lacking(used, table.columns):
        instead = f", and has {listed(new)}, which the run's log didn't" if new else ""
        raise table.error(
            f"It lacks {listed(absent)}, which the run uses{instead}. Give the run's columns. A "
            "setting such as item_column can name one that was renamed."
        )
    sides = {"It has new columns, which are ignored": new, "It lacks unused columns": gone}
    return [
        f"{table.name}: {what}: {listed(columns)}." for what, columns in sides.items() if columns
    ]


def read_newer_table(
    source: Source,
    role: str,
    id_column: str,
    known: Collection[str],
    kinds: Mapping[str, Any],
    reading: Reading,
    warnings: list[str],
    optional: Collection[str] = (),
) -> SideTable:
    """An item or a user table, with the columns of `kinds`, in that order and of those names."""
    with connect() as database:
        table = open_side_table(database, source, dialect_of(reading), known, warnings)
        wanted = [name for name in kinds if name in table.columns or name not in optional]
        absent = [name for name in wanted if plain(name) not in map(plain, table.columns)]
        if absent:
            raise table.error(
                f"There is no column {listed(absent)}, which the model uses. It has "
                f"{listed(table.columns)}."
            )
        names = {name: find_column(table, name) for name in wanted}
        own_kinds = {column: kinds[name] for name, column in names.items()}
        found = read_side_table(table, role, id_column, known, list(own_kinds), own_kinds)
    columns = {column.name: column for column in found.columns}
    renamed = [dataclasses.replace(columns[column], name=name) for name, column in names.items()]
    return dataclasses.replace(found, columns=renamed)


def read_newer_vectors(
    schema: Schema, id_column: str, known: Collection[str], reading: Reading, warnings: list[str]
) -> dict[str, SideTable]:
    """A table for each file of vectors that the settings name."""
    files = {name: getattr(reading, name) for name in VECTOR_FILES if getattr(reading, name)}
    for name in files.keys() - schema.item_table.keys():
        raise InputError(f"The model wasn't trained with {name}. Leave them out.")
    with connect() as database:
        return {
            name: read_vectors(database, file, name, id_column, known, warnings)
            for name, file in files.items()
        }
