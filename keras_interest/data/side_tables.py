"""Reads an item or a user table."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from keras_interest.data.column_kinds import FREE_TEXT, infer_kind, read_column
from keras_interest.data.columns import Kind
from keras_interest.data.log import SideTable
from keras_interest.data.roles import find_column, plain, usual_columns
from keras_interest.data.tables import Table

_TITLES = ("title", "name", "itemname", "productname", "movietitle", "headline")


def read_side_table(
    table: Table,
    role: str,
    log_column: str,
    log_ids: np.ndarray,
    features: Sequence[str] | None,
    kinds: Mapping[str, Kind],
    text: bool | None = None,
) -> SideTable:
    """Read the table's ids and features, and check its ids against the log's.

    Args:
        table: The source.
        role: `"item"` or `"user"`.
        log_column: The name of the log's column for that role.
        log_ids: The distinct ids in that column.
        features: The columns to use, or None for all that suit.
        kinds: The user's choice of kind, by column.
        text: Whether free text is a feature. By default, only where it is asked for by name.
    """
    key = id_column(table, role, log_column)
    named = [find_column(table, name) for name in features or ()]
    chosen = without_index(table) if features is None else named
    table.load(table.columns)

    values, codes = table.ids(key)
    rows = np.unique(codes, return_index=True)[1][values != ""]
    if skipped := len(codes) - len(rows) + table.malformed:
        table.warn(
            f"{skipped:,} rows were left out: they are malformed, have no id, or "
            "repeat an earlier row's id."
        )

    roles, columns = dict.fromkeys(table.columns, "ignored") | {key: role}, []
    for column in (c for c in table.columns if c in chosen and c != key):
        kind = roles[column] = kinds.get(column) or infer_kind(table, column, one_row_each=True)
        if kind in (FREE_TEXT, "text"):
            wanted = (kind == "text" or column in named) if text is None else text
            kind = roles[column] = "text" if wanted else FREE_TEXT
        if not kind.startswith("ignored"):
            roles[column] = f"{kind} feature"
            columns.append(read_column(table, column, cast(Kind, kind)).take(np.append(rows, -1)))

    titled = [c for name in _TITLES for c in table.columns if role == "item" and plain(c) == name]
    titles = table.array(f"coalesce({table.ref(titled[0])}, '')")[rows] if titled else None
    result = SideTable(values[codes[rows]], columns, roles, titles)

    absent = log_ids[result.rows_of(log_ids) < 0]
    if len(absent) == len(log_ids) > 0:
        raise table.error(
            f"Its column {key!r} holds none of the log's {role}s, such as {log_ids[0]!r}. Name "
            f"the table's id column {log_column!r}, and write ids as the log does."
        )
    if len(absent):
        table.warn(
            f"{len(absent):,} of the log's {len(log_ids):,} {role}s, such as {absent[0]!r}, aren't "
            "in this table, so their features count as missing."
        )
    return result


def id_column(table: Table, role: str, log_column: str) -> str:
    """The table's column of ids."""
    alike = [c for c in table.columns if table.has_header and plain(c) == plain(log_column)]
    bare = [c for c in table.columns if plain(c) == "id"]
    if found := [*alike, *usual_columns(table.columns, role), *bare]:
        return found[0]
    first = without_index(table)[0]
    table.warn(
        f"No column is named {log_column!r}, so the first one, {first!r}, was taken as the "
        f"{role}. If that is wrong, give the table a header with that name."
    )
    return first


def without_index(table: Table) -> list[str]:
    """The columns, less the unnamed row numbers that pandas writes first."""
    indexed = table.has_header and plain(table.columns[0]) in ("column0", "unnamed0")
    return table.columns[indexed:] or table.columns
