"""Reads a log, with its item and user tables, into an `EventLog`."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.k_core import k_core, renumbered
from keras_interest.data.log import EventLog, LogKind
from keras_interest.data.reading import checks, features
from keras_interest.data.reading.duplicates import treat_duplicates, warn_of_repeats
from keras_interest.data.reading.files.sources import Source, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.histories import with_ready_histories
from keras_interest.data.reading.leaks import without_leaks
from keras_interest.data.reading.ordering import Sorter
from keras_interest.data.reading.roles.assigning import load_by_role
from keras_interest.data.reading.rows import Rows, read_rows
from keras_interest.data.reading.side_tables import read_side_table
from keras_interest.data.reading.unnesting import open_log
from keras_interest.data.reading.values.labels import read_positions
from keras_interest.data.reading.vectors import read_vector_files
from keras_interest.data.request_grouping import with_requests
from keras_interest.errors import InputError
from keras_interest.settings.declarations import takes
from keras_interest.settings.sections import Reading


@takes(Reading)
def read_events(
    events: Source, items: Source | None = None, users: Source | None = None, **settings: Any
) -> EventLog:
    """Read a log from CSV, TSV, Parquet or JSON Lines, gzipped or not, or from a DataFrame.

    Each `*_column` is found by its usual names, or by its values, unless you name it; `""` means
    that there is none. Reading stops where an unused column could be the time or the label.
    `EventLog.summary()` says which columns were taken, and which rows were dropped.

    Args:
        events: One row for each event, or lists of them. Each of the three tables may be a file, a
            folder, a glob, a list of those, or a DataFrame.
        items: One row for each item. Its columns become features.
        users: One row for each user. Its columns become features.
        **settings: The settings that control reading.

    Raises:
        InputError: When a file can't be used. The message says why, and what to do.
    """
    return read_log(events, items, users, Reading(**settings))


def read_log(
    events: Source,
    items: Source | None,
    users: Source | None,
    reading: Reading,
    earlier: ColumnRoles | None = None,
) -> EventLog:
    """Read a log as `read_events` does, with the settings given as one object.

    Give `earlier`, the roles of a run's own log, to read a log that continues it. Checks that one
    day of events can't be expected to pass are then skipped.
    """
    sides = {role: s for role, s in (("item", items), ("user", users)) if s is not None}
    checks.check_arguments(reading, sides)
    with open_log(events, reading, earlier) as table:
        kind = load_by_role(table, [*itertools.chain(*features.feature_columns(table).values())])
        checks.check_settings(table, kind, sides)
        rows = read_rows(table)
        _sort_and_treat_duplicates(rows)
        checks.check_classes(rows)
        log = with_ready_histories(_kept_events(rows, kind), rows)
        log = features.with_features(log, rows)
        roles = _with_types(log.roles, table, events)
    log = _with_side_tables(dataclasses.replace(log, roles=roles), sides, rows.item_ids, reading)
    log = with_requests(log, reading.request_gap)
    if earlier is None:  # A model that exists has its inputs, whatever one more day suggests.
        features.refuse_varying_contexts(log.first_block())
        features.refuse_outcomes(log.first_block(), reading.known_features)
    for warning in checks.diagnose(log):
        table.warn(warning)
    log = without_leaks(log, reading)
    return dataclasses.replace(k_core(log), unfiltered=log) if max(log.min_events) > 1 else log


def _with_types(roles: ColumnRoles, table: Table, events: Source) -> ColumnRoles:
    """Return the log's roles, with what results need to look like the log."""
    types = {role: table.type_of(roles.column_of[role]) for role in (roles.actor, "item")}
    library = None if is_on_disk(events) else type(events).__module__.partition(".")[0]
    return dataclasses.replace(
        roles, id_types={r: t for r, t in types.items() if t}, library=library
    )


def _sort_and_treat_duplicates(rows: Rows) -> None:
    """Sort the kept rows by user and time, and drop or mark those that were logged twice."""
    sort, repeated = Sorter(rows.table), []

    def treated() -> Iterator[np.ndarray]:
        for start, block in rows.by_block():
            sort(block)
            repeated.append(treat_duplicates(block))
            yield start + block.kept

    rows.kept = blocks.joined(treated())
    if when := next(filter(None, repeated), None):
        warn_of_repeats(rows, when)


def _kept_events(rows: Rows, kind: LogKind) -> EventLog:
    """Return the kept rows as a log that has no features or tables yet."""
    table, kept, reading = rows.table, rows.kept, rows.table.reading
    user_ids, users = renumbered(rows.user_ids, rows.users, kept)
    item_ids, items = renumbered(rows.item_ids, rows.items, kept)

    def taken(values: np.ndarray | None) -> Any:
        return None if values is None else blocks.take(values, kept)

    slots = rows.roles.get("position")
    return EventLog(
        source=table.name,
        kind=kind,
        user_ids=user_ids,
        item_ids=item_ids,
        users=users,
        items=items,
        nanoseconds=taken(rows.times),
        labels=blocks.apply(lambda some: rows.labels[some] > 0, kept),
        repeats=taken(rows.repeats),
        roles=table.roles,
        dropped=table.dropped,
        warnings=table.warnings,
        impressions=taken(rows.impressions),
        day_first=table.day_first.get(rows.roles.get("time", "")),
        outcomes=taken(rows.outcomes),
        weights=taken(rows.weights),
        positions=rows.of_kept(read_positions(table, slots)) if slots else None,
        negatives_kept=reading.negatives_kept,
        min_events=(reading.min_user_events, reading.min_item_events),
    )


def _with_side_tables(
    log: EventLog, sides: Mapping[str, Source], logged_items: np.ndarray, reading: Reading
) -> EventLog:
    """Return the log with its item table, user table and vector files, where they were given."""
    tables = {role: read_side_table(source, role, log, reading) for role, source in sides.items()}
    present = set(log.roles.columns).union(*(table.roles.columns for table in tables.values()))
    for name in (reading.feature_kinds or {}).keys() - present:
        raise InputError(
            f"{log.source}: The setting feature_kinds names {name!r}, which no table has."
        )
    items, users = tables.get("item"), tables.get("user")
    known = logged_items, log.item_ids, items.ids if items else ()
    vectors = read_vector_files(reading, log.roles.column_of["item"], *known)
    log.warnings.extend(w for table in (tables | vectors).values() for w in table.warnings)
    for name, found in vectors.items():
        if lacking := int((found.rows_of(log.item_ids) < 0).sum()):
            log.warnings.append(
                f"{log.source}: {lacking:,} of its items have no vector in the file of {name}."
            )
    return dataclasses.replace(log, item_table=items, user_table=users, item_vectors=vectors)
