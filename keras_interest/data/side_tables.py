"""Reads an item or a user table."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import cast

import duckdb
import numpy as np

from keras_interest.data.column_kinds import FREE_TEXT, infer_kind, read_column
from keras_interest.data.columns import Kind
from keras_interest.data.delimited import Dialect
from keras_interest.data.log import SideTable
from keras_interest.data.names import listed, plain, usual_columns
from keras_interest.data.roles import find_column
from keras_interest.data.sources import Source, is_on_disk
from keras_interest.data.tables import Table

_TITLES = ("title", "name", "itemname", "productname", "movietitle", "headline")


def open_side_table(
    database: duckdb.DuckDBPyConnection,
    source: Source,
    dialect: Dialect,
    known: Collection[str],
    warnings: list[str],
) -> Table:
    """The table. A first line that starts with a `known` id is a row, though it be all text."""
    table = Table(database, source, dialect, warnings)
    if table.has_header and is_on_disk(source) and table.columns[0] in known:
        return Table(database, source, dataclasses.replace(dialect, header=False), warnings)
    return table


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
    _report_left_out(table, values, codes)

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
    if role == "item" and not table.has_header:
        titled = [column for column, use in roles.items() if use in (FREE_TEXT, "text feature")]
    titles = table.array(f"coalesce({table.ref(titled[0])}, '')")[rows] if titled else None
    result = SideTable(values[codes[rows]], columns, roles, titles)

    absent = log_ids[result.rows_of(log_ids) < 0]
    if len(absent) == len(log_ids) > 0:
        raise table.error(
            f"Its column {key!r} holds none of the log's {role}s, such as {log_ids[0]!r:.40}, but "
            f"ids such as {values[-1]!r:.40}. Name the table's id column {log_column!r}, and write "
            "ids as the log does."
        )
    if len(absent):
        table.warn(
            f"{len(absent):,} of the log's {len(log_ids):,} {role}s, such as {absent[0]!r}, aren't "
            "in this table, so their features count as missing."
        )
    return result


def _report_left_out(table: Table, ids: np.ndarray, codes: np.ndarray) -> None:
    counts, dropped = np.bincount(codes), table.dropped
    unnamed = (ids == "")[codes]
    dropped.add("missing id", unnamed.sum(), table.where(int(unnamed.argmax())))
    repeats = (counts - 1) * (ids != "")
    dropped.add("repeated id", repeats.sum(), f"{ids[repeats.argmax()]!r:.40}")
    for reason, count in dropped.counts.items():
        remedy = " Give each id one row, with lists as a|b." * (reason == "repeated id")
        example = dropped.examples[reason]
        table.warn(f"{count:,} rows were left out: {reason}, such as {example}.{remedy}")


def id_column(table: Table, role: str, log_column: str) -> str:
    """The table's column of ids."""
    alike = [c for c in table.columns if table.has_header and plain(c) == plain(log_column)]
    bare = [c for c in table.columns if plain(c) == "id"]
    if found := list(dict.fromkeys([*alike, *usual_columns(table.columns, role), *bare])):
        if len(found) > 1 and not alike:
            table.warn(
                f"The columns {listed(found)} could each be the {role}; {found[0]!r} was taken. To "
                f"choose, name one {log_column!r}, as in the log."
            )
        return found[0]
    first = without_index(table)[0]
    if not table.has_header:
        table.warn(f"There is no header, so the first column was taken as the {role}.")
        return first
    table.warn(
        f"No column is named {log_column!r}, so the first one, {first!r}, was taken as the "
        f"{role}. If that is wrong, give the table a header with that name."
    )
    return first


def without_index(table: Table) -> list[str]:
    """The columns, less the unnamed row numbers that pandas writes first."""
    indexed = table.has_header and plain(table.columns[0]) in ("column0", "unnamed0")
    return table.columns[indexed:] or table.columns
