"""Reads a log, with its item and user tables, into an `EventLog`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from keras_interest.data import values
from keras_interest.data.column_kinds import infer_kind, read_column
from keras_interest.data.columns import Column, Kind
from keras_interest.data.log import EventLog, LogKind
from keras_interest.data.roles import find_column, find_roles
from keras_interest.data.side_tables import read_side_table
from keras_interest.data.tables import Dialect, Source, Table, connect
from keras_interest.data.vectors import ITEM_VECTORS, read_vectors
from keras_interest.options import File, PositiveInt

_UNUSED_WHEN = {
    "session": "beside a user column. To learn within sessions, leave user_column empty",
    "rating": "without like_threshold",
    "label": "with like_threshold",
    "impression": "in a log that has no labels",
}


def read_events(
    events: Source,
    items: Source | None = None,
    users: Source | None = None,
    *,
    user_column: str | None = None,
    item_column: str | None = None,
    time_column: str | None = None,
    session_column: str | None = None,
    label_column: str | None = None,
    impression_column: str | None = None,
    rating_column: str | None = None,
    like_threshold: float | None = None,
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
    time_format: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    quoted: bool = True,
    encoding: str = "utf-8",
) -> EventLog:
    """Read a log from CSV, TSV, Parquet or JSON Lines, gzipped or not, or from a DataFrame.

    Each `*_column` is found by its usual names unless you name it; `""` means that there is none.
    `EventLog.summary()` says which columns were taken, and which rows were dropped.

    Args:
        events: One row for each event.
        items: One row for each item. Its columns become features.
        users: One row for each user. Its columns become features.
        user_column: Who acted.
        item_column: On what.
        time_column: When. Without one, events are in file order.
        session_column: Takes the user's place in a log that has no user.
        label_column: Whether a shown item was clicked. Makes this a log of impressions.
        impression_column: Which rows were shown together.
        rating_column: Read only with `like_threshold`.
        like_threshold: Ratings from this value up are the events to predict.
        event_features: Columns of the log that describe each past event.
        context_features: Columns of the log that describe the request.
        item_features: The item table's columns to use. By default, all but free text.
        user_features: The user table's columns to use. By default, all but free text.
        feature_kinds: The kind of a feature column, where the guess is wrong.
        text: Whether the tables' free text is a feature. By default, only where one of the last
            three arguments names it, or for `teacher_vectors` or `image_vectors`.
        review_column: Text in the log, to gather by item and by user. Never found by its name.
        item_vectors: A file with a vector for each item, to use as a feature: an `.npz` with `ids`
            and `vectors`, or a table of ids and their numbers.
        teacher_vectors: Such a file from a language model, for the text encoder to imitate.
        image_vectors: Such a file of the items' pictures, for their text to be aligned with.
        min_user_events: Users with fewer events are dropped.
        min_item_events: Items with fewer events are dropped. Both filters repeat until both hold.
        time_format: A `strptime` format, for times that are neither Unix nor ISO 8601.
        header: Whether the log's first line names its columns. By default it is detected.
        separator: Of the CSV files, such as `"::"`. Commas, tabs, semicolons and bars are detected.
        quoted: Whether `"` quotes a cell in the CSV files, or is an ordinary character.
        encoding: Of the CSV files: `"utf-8"`, `"utf-16"` or `"latin-1"`.

    Raises:
        InputError: When a file can't be used. The message says why, and what to do.
    """
    named = {
        "user": user_column,
        "item": item_column,
        "time": time_column,
        "session": session_column,
        "label": label_column,
        "impression": impression_column,
        "rating": rating_column,
    }
    kinds = feature_kinds or {}
    targets = {"teacher_vectors": teacher_vectors, "image_vectors": image_vectors}
    if text is None and any(targets.values()):
        text = True
    warnings: list[str] = []
    with connect() as database:
        table = Table(database, events, Dialect(header, separator, quoted, encoding), warnings)
        kind, roles = _kind_of_log(table, find_roles(table, named), like_threshold)
        for role in (role for role, name in named.items() if name and role not in roles):
            table.warn(f"The setting {role}_column has no effect {_UNUSED_WHEN[role]}.")
        features = {
            "event": _feature_columns(table, event_features, roles, allowed="rating"),
            "context": _feature_columns(table, context_features, roles),
        }
        reviews = _feature_columns(table, [review_column] if review_column else [], roles)
        sides = {
            role: Table(database, source, Dialect(None, separator, quoted, encoding), warnings)
            for role, source in (("item", items), ("user", users))
            if source is not None
        }
        _check_settings(table, sides, roles, kinds, item=item_features, user=user_features)
        table.load([*roles.values(), *features["event"], *features["context"], *reviews])

        user_ids, user_codes = table.ids(roles.get("user") or roles["session"])
        item_ids, item_codes = table.ids(roles["item"])
        times = np.arange(len(item_codes), dtype=np.float64)
        labels: np.ndarray = np.ones(len(item_codes), np.float16)
        if "time" in roles:
            times = values.read_times(table, roles["time"], time_format)
        if "label" in roles:
            labels = values.read_labels(table, roles["label"])
        if "rating" in roles:
            ratings = values.read_ratings(table, roles["rating"])
            labels = np.where(np.isnan(ratings), np.nan, ratings >= cast(float, like_threshold))

        faults = {
            "repeated header": (item_ids == roles["item"])[item_codes],
            f"missing {'user' if 'user' in roles else 'session'}": (user_ids == "")[user_codes],
            "missing item": (item_ids == "")[item_codes],
            "unreadable time": np.isnan(times),
            f"unreadable {'rating' if 'rating' in roles else 'label'}": np.isnan(labels),
        }
        minimums = {"user": (user_codes, min_user_events), "item": (item_codes, min_item_events)}
        rows, dropped = _usable_rows(table, faults, minimums)
        rows = rows[np.lexsort((times[rows], user_codes[rows]))]  # Stable: ties keep file order.
        _check_classes(table, roles, labels[rows], like_threshold)

        kept_users, user_codes = _renumbered(user_codes[rows])
        kept_items, item_codes = _renumbered(item_codes[rows])
        ids = {"user": user_ids[kept_users], "item": item_ids[kept_items]}
        wanted = {"user": user_features, "item": item_features}
        side_tables = {
            role: read_side_table(side, role, roles[role], ids[role], wanted[role], kinds, text)
            for role, side in sides.items()
        }
        known = {*item_ids, *(side_tables["item"].ids if "item" in sides else ())}
        vectors = {
            name: read_vectors(database, file, name, roles["item"], known, warnings)
            for name, file in ({ITEM_VECTORS: item_vectors} | targets).items()
            if file
        }
        for name, found in vectors.items():
            if lacking := int((found.rows_of(ids["item"]) < 0).sum()):
                table.warn(f"{lacking:,} of its items have no vector in the file of {name}.")
        columns = {
            group: [_read_feature(table, name, kinds).take(rows) for name in names]
            for group, names in features.items()
        }
        return EventLog(
            source=table.name,
            kind=kind,
            user_ids=ids["user"],
            item_ids=ids["item"],
            users=user_codes,
            items=item_codes,
            times=times[rows],
            has_times="time" in roles,
            labels=labels[rows] > 0,
            impressions=_impressions(table, roles["impression"])[rows]
            if "impression" in roles
            else None,
            event_columns=columns["event"],
            context_columns=columns["context"],
            item_table=side_tables.get("item"),
            user_table=side_tables.get("user"),
            roles=_describe(table, roles, columns) | dict.fromkeys(reviews, "review text"),
            dropped=dropped,
            warnings=warnings,
            reviews=read_column(table, reviews[0], "text").take(rows) if reviews else None,
            item_vectors=vectors,
        )


def _kind_of_log(
    table: Table, roles: dict[str, str], like_threshold: float | None
) -> tuple[LogKind, dict[str, str]]:
    """The kind of log, and those of the roles that this kind uses."""
    kind: LogKind = "events" if "user" in roles else "sessions"
    used = {"user" if "user" in roles else "session", "item", "time"}
    if like_threshold is not None:
        if "rating" not in roles:
            raise table.error(
                "The setting like_threshold needs a rating column. Name it with rating_column."
            )
        kind, used = "ratings", used | {"rating"}
    elif "label" in roles:
        kind, used = "impressions", used | {"label", "impression"}
    return kind, {role: column for role, column in roles.items() if role in used}


def _feature_columns(
    table: Table, names: Sequence[str], roles: Mapping[str, str], allowed: str = ""
) -> list[str]:
    columns = list(dict.fromkeys(find_column(table, name) for name in names))
    for role, column in roles.items():
        if column in columns and role != allowed:
            raise table.error(f"The column {column!r} is the {role}, so it can't be a feature.")
    return columns


def _check_settings(
    table: Table,
    sides: Mapping[str, Table],
    roles: Mapping[str, str],
    kinds: Mapping[str, Kind],
    **features: Sequence[str] | None,
) -> None:
    """Refuse settings that would otherwise do nothing."""
    if "user" in sides and "user" not in roles:
        raise table.error("There is no user column, so a user table can't be joined. Leave it out.")
    for role, names in features.items():
        if names and role not in sides:
            raise table.error(f"The setting {role}_features needs a table of {role}s. Give one.")
    for name in kinds:
        if not any(name in source.columns for source in (table, *sides.values())):
            raise table.error(f"The setting feature_kinds names {name!r}, which no table has.")


def _usable_rows(
    table: Table, faults: Mapping[str, np.ndarray], minimums: Mapping[str, tuple[np.ndarray, int]]
) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that have no fault and meet the minimum counts, and how many fell to each reason."""
    dropped = Counter({"malformed line": table.malformed})
    keep = np.ones(len(faults["missing item"]), bool)
    for reason, faulty in faults.items():
        dropped[reason] = int((keep & faulty).sum())
        keep &= ~faulty

    rows, before = np.flatnonzero(keep), -1
    while len(rows) != before:
        before = len(rows)
        for role, (codes, minimum) in minimums.items():
            enough = (np.bincount(codes[rows]) >= minimum)[codes[rows]]
            dropped[f"{role} with under {minimum} events"] += int((~enough).sum())
            rows = rows[enough]

    reasons = dict(+dropped)
    if not len(rows):
        why = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
        raise table.error(
            f"Every row was dropped ({why}). Check the columns, or lower the settings "
            "min_user_events and min_item_events."
        )
    return rows, reasons


def _renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, in a fifth of the memory."""
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]


def _check_classes(
    table: Table, roles: Mapping[str, str], labels: np.ndarray, like_threshold: float | None
) -> None:
    if "label" in roles and labels.min() == labels.max():
        raise table.error(
            f"Every label in column {roles['label']!r} is {labels[0]:.0f}, and learning from "
            "labels needs both classes. Add rows of the other class, or leave the setting "
            "label_column empty to learn from events alone."
        )
    if not labels.any():
        raise table.error(f"No rating reaches {like_threshold}. Lower the setting like_threshold.")


def _impressions(table: Table, column: str) -> np.ndarray:
    """A number for each row's impression. A row without an impression id is on its own."""
    ids, codes = table.coded(table.ref(column))
    return np.where((ids == "")[codes], len(ids) + np.arange(len(codes)), codes)


def _read_feature(table: Table, column: str, kinds: Mapping[str, Kind]) -> Column:
    kind = kinds.get(column) or infer_kind(table, column, one_row_each=False)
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
