"""Reads a log, with its item and user tables, into an `EventLog`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from keras_interest.data.columns import Column, Kind
from keras_interest.data.log import EventLog
from keras_interest.data.reading.diagnostics import doubts_about
from keras_interest.data.reading.duplicates import treat_duplicates
from keras_interest.data.reading.files.delimited import Dialect
from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.files.tables import Table, connect
from keras_interest.data.reading.leaks import without_leaks
from keras_interest.data.reading.names import plain
from keras_interest.data.reading.ordering import TieOrder, sort_rows
from keras_interest.data.reading.roles.assigning import find_column, load_by_role
from keras_interest.data.reading.rows import Rows, read_rows
from keras_interest.data.reading.side_tables import check_coverage, open_side_table, read_side_table
from keras_interest.data.reading.values.features import infer_kind, read_column
from keras_interest.data.reading.values.times import read_times
from keras_interest.data.reading.vectors import ITEM_VECTORS, read_vectors
from keras_interest.errors import InputError
from keras_interest.settings.types import File, PositiveInt


def read_events(
    events: Source,
    items: Source | None = None,
    users: Source | None = None,
    *,
    user_column: str | None = None,
    item_column: str | None = None,
    time_column: str | None = None,
    offset_column: str | None = None,
    session_column: str | None = None,
    label_column: str | None = None,
    impression_column: str | None = None,
    rating_column: str | None = None,
    like_threshold: float | None = None,
    type_column: str | None = None,
    target_events: Sequence[str] = (),
    event_features: Sequence[str] = (),
    context_features: Sequence[str] = (),
    item_features: Sequence[str] | None = None,
    user_features: Sequence[str] | None = None,
    feature_kinds: Mapping[str, Kind] | None = None,
    text: bool | None = None,
    review_column: str | None = None,
    item_vectors: File | None = None,
    teacher_vectors: File | None = None,
    image_vectors: File | None = None,
    min_user_events: PositiveInt = 1,
    min_item_events: PositiveInt = 1,
    drop_duplicates: bool | None = None,
    tie_order: TieOrder | None = None,
    ignored_columns: Sequence[str] = (),
    time_format: str | None = None,
    day_first: bool | None = None,
    header: bool | None = None,
    column_names: Sequence[str] = (),
    separator: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8",
) -> EventLog:
    """Read a log from CSV, TSV, Parquet or JSON Lines, gzipped or not, or from a DataFrame.

    Each `*_column` is found by its usual names, or by its values, unless you name it; `""` means
    that there is none. Reading stops where an unused column could be the time or the label.
    `EventLog.summary()` says which columns were taken, and which rows were dropped.

    Args:
        events: One row for each event. Each of the three tables may be a file, a folder, a glob, a
            list of those, or a DataFrame.
        items: One row for each item. Its columns become features.
        users: One row for each user. Its columns become features.
        user_column: Who acted.
        item_column: On what.
        time_column: When. Without one, events are in file order.
        offset_column: A time of day, or milliseconds, to add to each time.
        session_column: Takes the user's place in a log that has no user.
        label_column: Whether a shown item was clicked. Makes this a log of impressions.
        impression_column: Which rows were shown together.
        rating_column: Read only with `like_threshold`.
        like_threshold: Ratings from this value up are the events to predict.
        type_column: What kind of event each row is. Read only with `target_events`.
        target_events: The types of event to predict. Histories keep all events, with their type.
        event_features: Columns of the log that describe each past event.
        context_features: Columns of the log that describe the request.
        item_features: The item table's columns to use. By default, all but free text and those
            that were computed from the log's own events.
        user_features: The same for the user table, less those that nearly identify a user.
        feature_kinds: The kind of a feature column, where the guess is wrong.
        text: Whether the tables' free text is a feature. By default, only where one of the last
            three settings names it, or for `teacher_vectors` or `image_vectors`.
        review_column: Text in the log, to gather by item and by user. Never found by its name.
        item_vectors: A file with a vector for each item, to use as a feature: an `.npz` with `ids`
            and `vectors`, or a table of ids and their numbers.
        teacher_vectors: Such a file from a language model, for the text encoder to imitate.
        image_vectors: Such a file of the items' pictures, for their text to be aligned with.
        min_user_events: Users with fewer events are dropped.
        min_item_events: Items with fewer events are dropped. Both filters repeat until both hold.
        drop_duplicates: By default, a row that repeats another's user, item and time is dropped,
            and one that may be a copy isn't predicted. True drops both, and False keeps both.
        tie_order: The order of a user's events of equal time: `"file"`, `"reversed"` or
            `"random"`. By default the file's, unless that runs backwards or isn't one of time.
        ignored_columns: Columns of the log that can't be taken for any role.
        time_format: A `strptime` format, for times that aren't read without one.
        day_first: Whether 01/02/2024 is in February. Needed only where both orders fit all dates.
        header: Whether the log's first line names its columns. By default it is detected.
        column_names: A name for each of the log's columns, in order, in place of any header.
        separator: Of the CSV files. Commas, tabs, semicolons, bars, `::` and spaces are found.
        quoted: Whether `"` quotes a cell in the CSV files, or is an ordinary character. By default
            it quotes, and reading stops where a quoted cell seems to hold whole rows.
        encoding: Of the CSV files: any that Python knows, such as `"utf-16"` or `"cp1252"`.

    Raises:
        InputError: When a file can't be used. The message says why, and what to do.
    """
    named = {
        "user": user_column,
        "item": item_column,
        "time": time_column,
        "offset": offset_column,
        "session": session_column,
        "label": label_column,
        "impression": impression_column,
        "rating": rating_column,
        "type": type_column,
    }
    kinds = feature_kinds or {}
    targets = {"teacher_vectors": teacher_vectors, "image_vectors": image_vectors}
    if text is None and any(targets.values()):
        text = True
    sides = {role: s for role, s in (("item", items), ("user", users)) if s is not None}
    wanted = {"item": item_features, "user": user_features}
    lists = target_events, event_features, context_features, column_names, ignored_columns
    for names in (*lists, *wanted.values()):
        if isinstance(names, str):
            raise InputError(f"Give names as a list, such as {names.split(',')}, not as {names!r}.")
    for source in filter(is_on_disk, sides.values()):
        files_of(source)  # Learn of a wrong path before a long read.
    dialect = Dialect(separator, quoted, encoding)
    warnings: list[str] = []
    with connect() as database:
        own = dataclasses.replace(dialect, header=header, column_names=column_names)
        table = Table(database, events, own, warnings)
        if like_threshold is not None and target_events:
            raise table.error("Give either of like_threshold and target_events, not both.")
        picking = "rating" if like_threshold is not None else "type" if target_events else None
        events_of, contexts, reviews, ignored = (
            list(dict.fromkeys(find_column(table, name) for name in names if name))
            for names in (event_features, context_features, [review_column or ""], ignored_columns)
        )
        times_in = functools.partial(
            read_times, table, time_format=time_format, day_first=day_first
        )
        loaded = [*events_of, *contexts, *reviews]
        kind, roles = load_by_role(table, named, picking, loaded, ignored, times_in)
        if time_format and "time" not in roles and time_column is None:
            raise table.error("The setting time_format needs a time_column. Name it.")
        _check_sides(table, roles, sides, wanted)
        _check_features(table, events_of, roles, "rating", "type", "offset")
        _check_features(table, contexts + reviews, roles, "offset")
        typed = [roles["type"]] if target_events else []
        features = {"event": list(dict.fromkeys(typed + events_of)), "context": contexts}

        rows = read_rows(table, roles, times_in, like_threshold, target_events)
        sort_rows(rows, tie_order)
        treat_duplicates(rows, drop_duplicates)
        rows.drop_rare(min_user_events, min_item_events)
        _check_classes(rows, like_threshold)
        kept = rows.kept
        kept_users, user_codes = _renumbered(rows.users[kept])
        kept_items, item_codes = _renumbered(rows.items[kept])
        ids = {"user": rows.user_ids[kept_users], "item": rows.item_ids[kept_items]}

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
        known = {*rows.item_ids, *(tables["item"].ids if "item" in tables else ())}
        vectors = {
            name: read_vectors(database, file, name, roles["item"], known, warnings)
            for name, file in ({ITEM_VECTORS: item_vectors} | targets).items()
            if file
        }
        for name, found in vectors.items():
            if lacking := int((found.rows_of(ids["item"]) < 0).sum()):
                table.warn(f"{lacking:,} of its items have no vector in the file of {name}.")
        kinds = {**dict.fromkeys(typed, "categorical"), **kinds}
        columns = {
            group: [_read_feature(table, name, kinds).take(kept) for name in names]
            for group, names in features.items()
        }
        log = EventLog(
            source=table.name,
            kind=kind,
            user_ids=ids["user"],
            item_ids=ids["item"],
            users=user_codes,
            items=item_codes,
            nanoseconds=rows.times[kept],
            has_times="time" in roles,
            labels=rows.labels[kept] > 0,
            repeats=rows.repeats[kept],
            impressions=None if rows.impressions is None else rows.impressions[kept],
            event_columns=columns["event"],
            context_columns=columns["context"],
            item_table=tables.get("item"),
            user_table=tables.get("user"),
            roles=_describe(table, roles, columns) | dict.fromkeys(reviews, "review text"),
            dropped=table.dropped.counts,
            dropped_examples=table.dropped.examples,
            warnings=warnings,
            reviews=read_column(table, reviews[0], "text").take(kept) if reviews else None,
            item_vectors=vectors,
        )
    for doubt in doubts_about(log):
        table.warn(doubt)
    chosen = {plain(name) for names in (kinds, *wanted.values()) for name in names or ()}
    return without_leaks(log, chosen, warnings)


def _check_features(
    table: Table, columns: Sequence[str], roles: Mapping[str, str], *allowed: str
) -> None:
    for role, column in roles.items():
        if column in columns and role not in allowed:
            raise table.error(f"The column {column!r} is the {role}, so it can't be a feature.")


def _check_sides(
    table: Table,
    roles: Mapping[str, str],
    sides: Mapping[str, Source],
    features: Mapping[str, Sequence[str] | None],
) -> None:
    """Refuse tables and settings that would otherwise do nothing."""
    if "user" in sides and "user" not in roles:
        raise table.error("There is no user column, so a user table can't be joined. Leave it out.")
    for role, names in features.items():
        if names and role not in sides:
            raise table.error(f"The setting {role}_features needs a table of {role}s. Give one.")


def _renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, in a fifth of the memory."""
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]


def _check_classes(rows: Rows, like_threshold: float | None) -> None:
    labels = rows.labels[rows.kept]
    if "label" in rows.roles and labels.min() == labels.max():
        raise rows.table.error(
            f"Every label in column {rows.roles['label']!r} is {labels[0]:.0f}, and learning from "
            "labels needs both classes. Add rows of the other class, or leave the setting "
            "label_column empty to learn from events alone."
        )
    if like_threshold is not None and not labels.any():
        raise rows.table.error(
            f"No rating reaches {like_threshold}. Lower the setting like_threshold."
        )


def _read_feature(table: Table, column: str, kinds: Mapping[str, Kind]) -> Column:
    kind = kinds.get(column) or infer_kind(table, column)
    if kind == "text":
        raise table.error(
            f"The column {column!r} can't be a text feature, since a request can't carry text. "
            "Give it as the setting review_column."
        )
    if kind.startswith("ignored"):
        raise table.error(
            f"The column {column!r} can't be a feature: it is {kind}. Leave it out, or give its "
            "kind with the setting feature_kinds. Reviews go in the setting review_column."
        )
    return read_column(table, column, cast(Kind, kind))


def _describe(
    table: Table, roles: Mapping[str, str], features: Mapping[str, list[Column]]
) -> dict[str, str]:
    uses: dict[str, list[str]] = {column: [] for column in table.columns}
    for role, name in roles.items():
        uses[name].append(role)
    for group, columns in features.items():
        for column in columns:
            uses[column.name].append(f"{column.kind} {group} feature")
    return {column: ", ".join(found) or "ignored" for column, found in uses.items()}
