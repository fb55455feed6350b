"""Reads a log, with its item and user tables, into an `EventLog`."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import Column
from keras_interest.data.grouping import with_requests
from keras_interest.data.k_core import k_core, renumbered
from keras_interest.data.log import EventLog
from keras_interest.data.reading.checks import check_classes, check_layout, check_sides
from keras_interest.data.reading.diagnostics import diagnose
from keras_interest.data.reading.duplicates import treat_duplicates, warn_of_repeats
from keras_interest.data.reading.features import (
    read_feature,
    refuse_outcomes,
    refuse_roles,
    refuse_varying_contexts,
)
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.histories import read_histories, refuse_own_items
from keras_interest.data.reading.leaks import without_leaks
from keras_interest.data.reading.names import plain
from keras_interest.data.reading.opening import dialect_of, open_log
from keras_interest.data.reading.ordering import Sorter
from keras_interest.data.reading.roles.assigning import find_column, load_by_role
from keras_interest.data.reading.rows import Rows, check_types, read_rows
from keras_interest.data.reading.side_tables import check_coverage, open_side_table, read_side_table
from keras_interest.data.reading.values.features import read_column
from keras_interest.data.reading.values.labels import read_positions
from keras_interest.data.reading.values.times import read_times
from keras_interest.data.reading.vectors import ITEM_VECTORS, read_vectors
from keras_interest.errors import InputError
from keras_interest.settings.declarations import takes
from keras_interest.settings.sections import Reading

# The settings that take several names end so.
_LISTS = ("_features", "_columns", "_names", "target_events")
_OPTIONAL = ("impressions", "outcomes", "weights")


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
        **settings: Those of reading.

    Raises:
        InputError: When a file can't be used. The message says why, and what to do.
    """
    return read_log(events, items, users, Reading(**settings))


def read_log(
    events: Source,
    items: Source | None,
    users: Source | None,
    reading: Reading,
    earlier: Mapping[str, str] | None = None,
) -> EventLog:
    """`read_events`, with its settings as a section.

    `earlier` is what the summary of a log that this one continues says of each column. This one may
    then lack a type of event.
    """
    kinds = reading.feature_kinds or {}
    targets = {"teacher_vectors": reading.teacher_vectors, "image_vectors": reading.image_vectors}
    text = True if reading.text is None and any(targets.values()) else reading.text
    sides = {role: s for role, s in (("item", items), ("user", users)) if s is not None}
    wanted = {"item": reading.item_features, "user": reading.user_features}
    for setting, names in reading.flat().items():
        if setting.endswith(_LISTS) and isinstance(names, str):
            raise InputError(f"Give names as a list, such as {names.split(',')}, not as {names!r}.")
    for source in filter(is_on_disk, sides.values()):
        files_of(source)  # Learn of a wrong path before a long read.
    dialect = dialect_of(reading)
    warnings: list[str] = []
    with connect() as database:
        table, named = open_log(database, events, reading, earlier or {}, warnings)
        if reading.like_threshold is not None and reading.target_events:
            raise table.error("Give either of like_threshold and target_events, not both.")
        picking = "type" if reading.target_events else None
        picking = picking if reading.like_threshold is None else "rating"
        events_of = _columns(table, reading.event_features)
        contexts = _columns(table, reading.context_features)
        candidates = _columns(table, reading.candidate_features)
        reviews = _columns(table, [reading.review_column or ""])
        ignored = _columns(table, reading.ignored_columns)
        times_in = functools.partial(
            read_times, table, time_format=reading.time_format, day_first=reading.day_first
        )
        loaded = [*events_of, *contexts, *candidates, *reviews]
        kind, roles = load_by_role(table, named, picking, loaded, ignored, times_in)
        if reading.time_format and "time" not in roles and reading.time_column is None:
            raise table.error("The setting time_format needs a time_column. Name it.")
        check_sides(table, roles, sides, wanted)
        check_layout(table, kind, roles, reading)
        refuse_roles(table, events_of, roles, "rating", "type", "offset", "position", "weight")
        refuse_roles(table, contexts + candidates + reviews, roles, "offset")
        typed = [roles["type"]] if reading.target_events else []
        features = {"event": list(dict.fromkeys(typed + events_of)), "context": contexts}
        features["candidate"] = candidates

        if reading.target_events and not earlier:
            check_types(table, roles["type"], reading.target_events)
        rows = read_rows(table, roles, times_in, reading, earlier)
        _put_in_order(rows, reading)
        check_classes(rows, reading.like_threshold, bool(earlier))
        ids, kept = {}, rows.kept
        ids["user"], user_codes = renumbered(rows.user_ids, rows.users, kept)
        ids["item"], item_codes = renumbered(rows.item_ids, rows.items, kept)
        labels = blocks.apply(lambda some: rows.labels[some] > 0, kept)
        optional: dict[str, Any] = {n: getattr(rows, n) for n in _OPTIONAL}
        optional = {n: blocks.take(v, kept) for n, v in optional.items() if v is not None}
        optional.setdefault("impressions", None)
        histories = None
        if "history" in roles:
            every, histories = read_histories(
                table, roles["history"], rows.numbers[kept], ids["item"]
            )
            item_codes = np.searchsorted(every, ids["item"]).astype(np.int32)[item_codes]
            ids["item"] = every
            refuse_own_items(table, roles["history"], histories, item_codes, labels)

        tables = {}
        for role, source in sides.items():
            side = open_side_table(database, source, dialect, ids[role], warnings)
            tables[role] = read_side_table(
                side, role, roles[role], ids[role], wanted[role], kinds, text
            )
            check_coverage(side, tables[role], role, roles[role], ids[role])
        present = {*table.columns, *(name for side in tables.values() for name in side.roles)}
        for name in kinds.keys() - present:
            raise table.error(f"The setting feature_kinds names {name!r}, which no table has.")
        known = rows.item_ids, ids["item"], tables["item"].ids if "item" in tables else ()
        vectors = {
            name: read_vectors(database, file, name, roles["item"], set().union(*known), warnings)
            for name, file in ({ITEM_VECTORS: reading.item_vectors} | targets).items()
            if file
        }
        for name, found in vectors.items():
            if lacking := int((found.rows_of(ids["item"]) < 0).sum()):
                table.warn(f"{lacking:,} of its items have no vector in the file of {name}.")
        kinds = {**dict.fromkeys(typed, "categorical"), **kinds}
        columns = {
            group: [rows.of_kept(read_feature(table, name, kinds)) for name in names]
            for group, names in features.items()
        }
        slots = roles.get("position")
        log = EventLog(
            source=table.name,
            kind=kind,
            user_ids=ids["user"],
            item_ids=ids["item"],
            users=user_codes,
            items=item_codes,
            nanoseconds=blocks.take(rows.times, kept),
            has_times="time" in roles,
            labels=labels,
            repeats=blocks.take(rows.repeats, kept),
            event_columns=columns["event"],
            context_columns=columns["context"],
            item_table=tables.get("item"),
            user_table=tables.get("user"),
            roles=_describe(table, roles, columns) | dict.fromkeys(reviews, "review text"),
            dropped=table.dropped.counts,
            dropped_examples=table.dropped.examples,
            warnings=warnings,
            reviews=rows.of_kept(read_column(table, reviews[0], "text")) if reviews else None,
            item_vectors=vectors,
            day_first=table.day_first.get(roles.get("time", "")),
            candidate_columns=columns["candidate"],
            **optional,
            positions=rows.of_kept(read_positions(table, slots)) if slots else None,
            negatives_kept=reading.negatives_kept,
            histories=histories,
            min_events=(reading.min_user_events, reading.min_item_events),
        )
    log = with_requests(log, reading.request_gap)
    if not earlier:  # A model that exists has its inputs, whatever one more day suggests.
        refuse_varying_contexts(log.first_block())
        refuse_outcomes(log.first_block(), reading.known_features)
    for warning in diagnose(log):
        table.warn(warning)
    chosen = {plain(name) for names in (kinds, *wanted.values()) for name in names or ()}
    log = without_leaks(log, chosen, warnings)
    return dataclasses.replace(k_core(log), unfiltered=log) if max(log.min_events) > 1 else log


def _columns(table: Table, names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(find_column(table, name) for name in names if name))


def _put_in_order(rows: Rows, reading: Reading) -> None:
    """Sort the kept rows, and treat their duplicates."""
    files = rows.table.files(np.array([len(rows.numbers) - 1]))[0] + 1
    sort, repeated = Sorter(reading.tie_order, files), []

    def treated() -> Iterator[np.ndarray]:
        for start, block in rows.by_block():
            sort(block)
            repeated.append(treat_duplicates(block, reading.drop_duplicates))
            yield start + block.kept

    rows.kept = blocks.joined(treated())
    if when := next(filter(None, repeated), None):
        warn_of_repeats(rows, when)


def _describe(
    table: Table, roles: Mapping[str, str], features: Mapping[str, list[Column]]
) -> dict[str, str]:
    uses: dict[str, list[str]] = {column: [] for column in table.columns}
    for role, name in roles.items():
        uses[name].append(role)
    for group, columns in features.items():
        for column in columns:
            uses[column.name].append(f"{column.kind} {group} feature")
    for name, note in table.notes.items():
        uses[name].append(note)
    return {column: ", ".join(found) or "ignored" for column, found in uses.items()}
