"""Reads later files as a run's own were read: the same columns, in the same roles and kinds."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any

from keras_interest.data.column_roles import ROLES, ColumnRoles
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.reading.events import read_log
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, plain
from keras_interest.data.reading.roles.assigning import named_roles
from keras_interest.data.reading.unnesting import open_log
from keras_interest.data.reading.vectors import VECTOR_FILES, read_vector_files
from keras_interest.errors import InputError
from keras_interest.schema.schema import Schema
from keras_interest.settings.sections import Reading


def open_later_log(
    source: Source, reading: Reading, earlier: ColumnRoles, column_of: Mapping[str, str]
) -> AbstractContextManager[Table]:
    """Open a later file, and unnest it by the same item and history columns as the run's log."""
    same = {f"{role}_column": column_of.get(role, "") for role in ("item", "history")}
    return open_log(source, reading.updated(same), earlier)


def read_later_log(
    events: Source, earlier: ColumnRoles, reading: Reading, renamed: Mapping[str, Any]
) -> EventLog:
    """Read a later log, without side tables. No column is guessed, and no rare id is dropped.

    Args:
        events: The log.
        earlier: How the run's own log was read.
        reading: The run's settings.
        renamed: The column of each role that has another name now.
    """
    names = _new_names(earlier, reading, renamed)
    roles = {role: names.get(column, column) for role, column in earlier.column_of.items()}
    kinds = {names.get(column, column): kind for column, kind in earlier.kinds.items()}
    used = list(dict.fromkeys([*roles.values(), *kinds]))
    with open_later_log(events, reading, earlier, roles) as table:
        notes = _compare_columns(table, earlier.columns, used)
    pinned: dict[str, Any] = {f"{role}_column": roles.get(role, "") for role in ROLES}
    pinned |= dict.fromkeys(["item_features", "user_features", "review_column", *VECTOR_FILES])
    pinned["rule_columns"] = ()
    pinned |= {
        "label_column": [names.get(column, column) for column in earlier.labels],
        "feature_kinds": {table.column(name): kind for name, kind in kinds.items()},
        "ignored_columns": [c for c in table.columns if plain(c) not in map(plain, used)],
        "event_features": [names.get(name, name) for name in reading.event_features],
        "min_user_events": 1,
        "min_item_events": 1,
    }
    log = read_log(events, None, None, reading.updated(pinned), earlier)
    log.warnings.extend(notes)
    return log


def _new_names(
    earlier: ColumnRoles, reading: Reading, renamed: Mapping[str, Any]
) -> dict[str, str]:
    """Return the new name of each renamed column, by its name in the run's log."""
    if "label" in renamed:
        labels = named_roles(reading, earlier.columns).items()
        renamed = {**renamed, **{role: name for role, name in labels if role.startswith("label")}}
    for role, column in renamed.items():
        if bool(column) != (role in earlier.column_of):
            setting = f"{role.partition(' ')[0]}_column"
            raise InputError(f"The setting {setting} can only rename a column that the run used.")
    return {earlier.column_of[role]: column for role, column in renamed.items() if column}


def _compare_columns(table: Table, earlier: Collection[str], used: list[str]) -> list[str]:
    """Raise if a column that the run uses is absent, and return warnings of other differences."""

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


def read_newer_vectors(
    schema: Schema, id_column: str, known: Collection[str], reading: Reading
) -> dict[str, SideTable]:
    """Read the vector files that the settings name, for a model that was trained with such."""
    for name in VECTOR_FILES:
        if getattr(reading, name) and name not in schema.item_table:
            raise InputError(f"The model wasn't trained with {name}. Leave them out.")
    return read_vector_files(reading, id_column, known)
