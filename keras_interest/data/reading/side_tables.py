"""Reads an item or a user table."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import cast

import duckdb
import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import SideTable
from keras_interest.data.reading.files.delimited import Dialect
from keras_interest.data.reading.files.sources import Source, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, plain, usual_columns
from keras_interest.data.reading.roles.assigning import find_column
from keras_interest.data.reading.values.features import FREE_TEXT, infer_kind, read_column
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.patterns import FEW
from keras_interest.schema.spelling import standard
from keras_interest.settings.types import Kind

_TITLES = ("title", "name", "itemname", "productname", "movietitle", "headline")
# As pandas, R and Arrow name the row numbers that they write.
_INDEX = re.compile(r"column0|Unnamed: 0(\.\d+)?|level_0|index|__index_level_\d+__|\.\.\.1")
_TOTALS = ("total", "totals", "grandtotal", "sum", "summe", "gesamt", "合计", "总计")
_FEW_ITEMS, _FEW_USERS = 32, 8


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
    log_ids: Collection[str],
    features: Sequence[str] | None,
    kinds: Mapping[str, Kind],
    text: bool | None = None,
) -> SideTable:
    """Read the table's ids and features.

    Args:
        table: The source.
        role: `"item"` or `"user"`.
        log_column: The name of the log's column for that role.
        log_ids: The distinct ids in that column.
        features: The columns to use, or None for all that suit.
        kinds: The user's choice of kind, by column.
        text: Whether free text is a feature. By default, only where it is asked for by name.
    """
    named = [find_column(table, name) for name in features or ()]
    chosen = without_index(table) if features is None else named
    table.load(table.columns, strict=False)  # A column of pictures is no reason to stop.
    key = id_column(table, role, log_column, log_ids)
    table.require([key, *chosen])
    (last,) = table.one(f"arg_max({table.ref(key)}, rowid)")
    if last and plain(last) in _TOTALS and last not in log_ids:
        table.delete("a spreadsheet's total", f"{table.ref(key)} = $total", total=last)

    values, codes = read_ids(table, key)
    rows = np.unique(codes, return_index=True)[1][values != ""]
    _report_left_out(table, values, codes)

    roles, columns = dict.fromkeys(table.columns, "ignored") | {key: role}, []
    for column in (c for c in table.columns if c in chosen and c != key):
        asked = column in named or column in kinds
        kind = kinds.get(column) or infer_kind(table, column)
        if kind in (FREE_TEXT, "text"):
            kind = "text" if (kind == "text" or asked if text is None else text) else FREE_TEXT
        if not kind.startswith("ignored"):
            read = read_column(table, column, cast(Kind, kind)).take(np.append(rows, -1))
            if asked or not (unsuited := _unsuited(read, role)):
                columns.append(read)
            kind = f"{kind} feature" if asked or not unsuited else f"ignored ({unsuited})"
        roles[column] = kind

    titled = [c for name in _TITLES for c in table.columns if role == "item" and plain(c) == name]
    if role == "item" and not table.has_header:
        uses = {c: infer_kind(table, c) if use == "ignored" else use for c, use in roles.items()}
        titled = [column for column, use in uses.items() if use in (FREE_TEXT, "text feature")]
    titles = table.array(f"coalesce({table.ref(titled[0])}, '')")[rows] if titled else None
    return SideTable(values[codes[rows]], columns, roles, titles)


def check_coverage(
    table: Table, read: SideTable, role: str, log_column: str, log_ids: np.ndarray
) -> None:
    """Tell of the log's ids that the table lacks. Raises if it has none of them."""
    absent = log_ids[read.rows_of(log_ids) < 0]
    if len(absent) == len(log_ids):
        key = next(column for column, use in read.roles.items() if use == role)
        raise table.error(
            f"Its column {key!r} holds none of the log's {role}s, such as {log_ids[0]!r:.40}, but "
            f"ids such as {''.join(read.ids[-1:])!r:.40}. Name the table's id column "
            f"{log_column!r}, and write ids as the log does."
        )
    if len(absent):
        table.warn(
            f"{len(absent):,} of the log's {len(log_ids):,} {role}s, such as {absent[0]!r}, aren't "
            "in this table, so their features count as missing."
        )


def _unsuited(column: Column, role: str) -> str | None:
    """Why a column that nobody asked for is no feature.

    A vocabulary goes into the model and its exports, so users' must not tell who they are.
    """
    if column.kind == "vector":
        return None
    if column.kind == "numeric":
        cells = column.values[:-1]
        counting = len(cells) > _FEW_ITEMS and cells[0] in (0, 1) and (np.diff(cells) == 1).all()
        return "row numbers" if counting else None
    cells = column.values[column.codes[:-1]]
    cells = cells[cells != ""]
    if role == "item":
        unique = len(set(cells)) > max(0.9 * len(cells), _FEW_ITEMS)
        return "different in almost every row" if unique and column.kind == "categorical" else None
    values = cells if column.kind != "multi-valued" else "|".join(cells).split("|")
    counts = np.array(list(Counter(values).values()))
    varied = len(counts) > 0.45 * len(values) or np.count_nonzero(counts == 1) > 0.8 * len(counts)
    unique = len(counts) > max(0.8 * len(values), _FEW_USERS)
    # An age, say, tells few people apart, however small the table.
    rare = (unique or (varied and len(counts) > FEW)) and max(map(len, values)) > 3
    mailed = any(re.fullmatch(r"[^@\s]+@[^@\s]+\.\w+", value[:320]) for value in values[:1000])
    return "nearly identifies a user" if mailed or rare else None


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


def id_column(table: Table, role: str, log_column: str, known: Collection[str]) -> str:
    """A loaded table's column of ids: named as the log's, or else the one that holds its ids."""
    for column in table.columns if table.has_header else ():
        if plain(column) == plain(log_column):
            return column
    usual = [*usual_columns(table.columns, role), *(c for c in table.columns if plain(c) == "id")]
    if len(usual) == 1 and plain(usual[0]) != "id":
        return usual[0]
    known, others = set(known), without_index(table)

    def found_in(column: str) -> int:
        values, codes = table.coded(table.ref(column))
        unique = len(values) > 0.9 * len(codes)
        return unique * len(known.intersection(map(standard, values)))

    index = [column for column in table.columns if column not in others]
    for columns in (list(dict.fromkeys(usual + others[:_FEW_ITEMS])), index):
        counts = {column: found_in(column) for column in columns if table.has_header}
        fitting = [c for c, count in counts.items() if count > 0.9 * max(counts.values())]
        if len(fitting) > 1:
            raise table.error(
                f"The columns {listed(fitting)} could each be the {role}. Name the right one "
                f"{log_column!r}, as in the log."
            )
        if fitting:
            return fitting[0]
    if not table.has_header:
        table.warn(f"There is no header, so the first column was taken as the {role}.")
    return (usual or others)[0]


def without_index(table: Table) -> list[str]:
    """The columns, less the row numbers that a DataFrame writes."""
    kept = [c for c in table.columns if not (table.has_header and _INDEX.fullmatch(c))]
    return kept or table.columns
