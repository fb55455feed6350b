"""Reads an item or a user table."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np

from keras_interest.data.column_roles import FREE_TEXT
from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.sources import Source, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed, plain, usual_columns
from keras_interest.data.reading.values.features import infer_kind, read_column
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.patterns import FEW
from keras_interest.schema.normalisation import normalised
from keras_interest.settings.sections import Reading
from keras_interest.settings.types import Kind

_TITLES = ("title", "name", "itemname", "productname", "movietitle", "headline")
# As pandas, R and Arrow name the row numbers that they write.
_INDEX = re.compile(r"column0|Unnamed: 0(\.\d+)?|level_0|index|__index_level_\d+__|\.\.\.1")
_TOTALS = ("total", "totals", "grandtotal", "sum", "summe", "gesamt", "合计", "总计")
_FEW_ITEMS, _FEW_USERS = 32, 8
# Items are compared by this much of each text.
_CHARACTERS = 200


def read_side_table(source: Source, role: str, log: EventLog, reading: Reading) -> SideTable:
    """Read the log's table of items or of users, as `role` says, and choose its features."""
    log_column, known = log.roles.column_of[role], getattr(log, f"{role}_ids")
    features, kinds = getattr(reading, f"{role}_features"), reading.feature_kinds or {}
    trains_text = reading.teacher_vectors or reading.image_vectors
    text = True if reading.text is None and trains_text else reading.text
    with _opened(source, known, reading) as table:
        named = table.named_columns(features or ())
        chosen = without_index(table) if features is None else named
        ids, rows = _load(table, role, log_column, known, chosen)
        columns = []
        for name in (c for c in table.columns if c in chosen and c != table.roles.column_of[role]):
            kind = kinds.get(name) or infer_kind(table, name)
            if column := _feature(table, name, kind, rows, name in named or name in kinds, text):
                columns.append(column)
        of_items = _texts(table, rows, table.roles.prose) if role == "item" else []
        of_items += [_for_rules(table, rows, reading, table.roles.kinds)] if of_items else []
    found = SideTable(ids, columns, table.roles, table.warnings, *of_items)
    _check_coverage(table, found, role, log_column, known)
    return found


def read_newer_table(
    source: Source,
    role: str,
    id_column: str,
    known: Collection[str],
    kinds: Mapping[str, Any],
    reading: Reading,
    optional: Collection[str] = (),
    prose: Sequence[str] = (),
    rule_kinds: Mapping[str, Any] = MappingProxyType({}),
) -> SideTable:
    """Read a newer item or user table for a trained model, which has the features in `kinds`.

    The result has those columns, in that order and under those names. Only the `optional` ones may
    be absent. `prose` names the columns that held free text in the earlier table, and
    `rule_kinds` has the kinds of those that rules read.
    """
    with _opened(source, known, reading) as table:
        wanted = [name for name in kinds if name in table.columns or name not in optional]
        if absent := [name for name in wanted if not table.find(name)]:
            raise table.error(
                f"There is no column {listed(absent)}, which the model uses. It has "
                f"{listed(table.columns)}."
            )
        ids, rows = _load(table, role, id_column, known, table.named_columns(wanted))
        read = {name: read_column(table, table.column(name), kinds[name]) for name in wanted}
        table.roles.kinds.update({column.name: column.kind for column in read.values()})
        prose = list(filter(None, map(table.find, prose)))
        of_items = _texts(table, rows, prose) if role == "item" else []
        of_items += [_for_rules(table, rows, reading, {**rule_kinds, **kinds})] if of_items else []
    columns = [dataclasses.replace(c.take(np.append(rows, -1)), name=n) for n, c in read.items()]
    return SideTable(ids, columns, table.roles, table.warnings, *of_items)


@contextmanager
def _opened(source: Source, known: Collection[str], reading: Reading) -> Iterator[Table]:
    """Open a table. A first line that starts with a `known` id is a row, even if it is all text."""
    dialect = Reading(separator=reading.separator, quoted=reading.quoted, encoding=reading.encoding)
    with connect() as database:
        table = Table(database, source, dialect)
        if table.has_header and is_on_disk(source) and table.columns[0] in known:
            table = Table(database, source, dataclasses.replace(dialect, header=False))
        yield table


def _load(
    table: Table, role: str, log_column: str, known: Collection[str], features: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Load the table and find its id column. Return the distinct ids, and the first row of each."""
    table.load(table.columns, strict=False)  # A column of pictures is no reason to stop.
    key = table.roles.column_of[role] = id_column(table, role, log_column, known)
    table.require([key, *features])
    (last,) = table.one(f"arg_max({table.ref(key)}, rowid)")
    if last and plain(last) in _TOTALS and last not in known:
        table.delete("a spreadsheet's total", f"{table.ref(key)} = $total", total=last)
    ids, codes = read_ids(table, key)
    _report_left_out(table, ids, codes)
    return ids[ids != ""], np.unique(codes, return_index=True)[1][ids != ""]


def _feature(
    table: Table, name: str, kind: Kind | None, rows: np.ndarray, asked: bool, text: bool | None
) -> Column | None:
    """Return the column as a feature, or record why it isn't one and return None.

    A column that the user `asked` for is always used, unless it is text and `text` is False.
    """
    if kind is None or (kind == "text" and not (asked if text is None else text)):
        table.roles.ignored[name] = FREE_TEXT if kind else "empty"
        return None
    column = read_column(table, name, kind).take(np.append(rows, -1))
    if not asked and (reason := _unsuited(column, "item" in table.roles.column_of)):
        table.roles.ignored[name] = reason
        return None
    table.roles.kinds[name] = kind
    return column


def _texts(table: Table, rows: np.ndarray, prose: Sequence[str]) -> list[Any]:
    """Return the items' titles, and those joined with the start of each column of `prose`.

    The titles are a column of such a name or, without a header, of free text.
    """
    titled = [c for name in _TITLES for c in table.columns if plain(c) == name]
    if not table.has_header:
        others = (c for c in table.columns if c != table.roles.column_of["item"])
        titled = [c for c in others if (table.roles.kinds.get(c) or infer_kind(table, c)) == "text"]
    titles = table.array(f"coalesce({table.ref(titled[0])}, '')")[rows] if titled else None
    cells = [f"left({table.ref(c)}, {_CHARACTERS})" for c in dict.fromkeys([*titled[:1], *prose])]
    return [titles, table.array(f"concat_ws(' ', {', '.join(cells)})")[rows] if cells else None]


def _for_rules(
    table: Table, rows: np.ndarray, reading: Reading, kinds: Mapping[str, Any]
) -> list[Column]:
    """Read the columns of the setting `rule_columns`, as their known `kinds` if they have any."""
    columns, known = [], {plain(name): name for name in kinds}
    for own in table.named_columns(reading.rule_columns):
        name = own if own in kinds else known.get(plain(own), own)
        kind = kinds.get(name) or (reading.feature_kinds or {}).get(name) or infer_kind(table, own)
        if kind == "vector":
            raise table.error(f"The column {own!r} holds vectors, which no rule can compare.")
        column = read_column(table, own, kind if kind and kind != "text" else "categorical")
        columns.append(dataclasses.replace(column.take(np.append(rows, -1)), name=name))
    return columns


def _check_coverage(
    table: Table, read: SideTable, role: str, log_column: str, log_ids: np.ndarray
) -> None:
    """Warn of the log's ids that the table lacks, and raise if it has none of them."""
    absent = log_ids[read.rows_of(log_ids) < 0]
    if len(absent) == len(log_ids):
        raise table.error(
            f"Its column {read.roles.column_of[role]!r} holds none of the log's {role}s, such as "
            f"{log_ids[0]!r:.40}, but ids such as {''.join(read.ids[-1:])!r:.40}. Name the table's "
            f"id column {log_column!r}, and write ids as the log does."
        )
    if len(absent):
        table.warn(
            f"{len(absent):,} of the log's {len(log_ids):,} {role}s, such as {absent[0]!r}, aren't "
            "in this table, so their features count as missing."
        )


def _unsuited(column: Column, of_items: bool) -> str | None:
    """Return why a column that nobody asked for shouldn't be a feature, or None if it should.

    A feature's values end up in the model and its exports, so they must not identify users.
    """
    if column.kind == "vector":
        return None
    if column.kind == "numeric":
        cells = column.values[:-1]
        counting = len(cells) > _FEW_ITEMS and cells[0] in (0, 1) and (np.diff(cells) == 1).all()
        return "row numbers" if counting else None
    cells = column.values[column.codes[:-1]]
    cells = cells[cells != ""]
    if of_items:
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
    for reason, count in dropped.items():
        remedy = " Give each id one row, with lists as a|b." * (reason == "repeated id")
        example = dropped.examples[reason]
        table.warn(f"{count:,} rows were left out: {reason}, such as {example}.{remedy}")


def id_column(table: Table, role: str, log_column: str, known: Collection[str]) -> str:
    """Return a loaded table's id column: the one named as in the log, or that holds its ids."""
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
        return unique * len(known.intersection(map(normalised, values)))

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
    """Return the table's columns, except for the row numbers that a DataFrame writes."""
    kept = [c for c in table.columns if not (table.has_header and _INDEX.fullmatch(c))]
    return kept or table.columns
