"""Refuses settings and labels that don't suit the log, and warns of what would spoil a model."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import DAY, YEAR_1973, EventLog, LogKind, iso
from keras_interest.data.reading.features import feature_columns
from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.rows import Rows
from keras_interest.errors import InputError
from keras_interest.settings.sections import Reading

# The settings that take several names end so.
_LISTS = ("_features", "_columns", "_names", "target_events")
_OF_TABLES = {"item_features": "item", "rule_columns": "item", "user_features": "user"}
# The roles whose columns may be event features too. Only an offset may be any other feature.
_ALSO_EVENT_FEATURES = ("rating", "type", "position", "weight")
# Fewer rows than `_FEW` prove nothing, and a sample of `_ENOUGH` suffices.
_FEW, _ENOUGH = 100, 200_000


def check_arguments(reading: Reading, sides: Mapping[str, Source]) -> None:
    """Refuse text in place of a list, and a wrong path to a table, before a long read."""
    for setting, names in reading.flat().items():
        if setting.endswith(_LISTS) and isinstance(names, str):
            raise InputError(f"Give names as a list, such as {names.split(',')}, not as {names!r}.")
    for source in filter(is_on_disk, sides.values()):
        files_of(source)


def check_settings(table: Table, kind: LogKind, sides: Collection[str]) -> None:
    """Refuse settings, side tables and feature columns that this log has no place for."""
    roles, reading = table.roles.column_of, table.reading
    if reading.time_format and "time" not in roles and reading.time_column is None:
        raise table.error("The setting time_format needs a time_column. Name it.")
    if "user" in sides and "user" not in roles:
        raise table.error("There is no user column, so a user table can't be joined. Leave it out.")
    for name, role in _OF_TABLES.items():
        if getattr(reading, name) and role not in sides:
            raise table.error(f"The setting {name} needs a table of {role}s. Give one.")
    if kind != "impressions" and (reading.candidate_features or reading.negatives_kept < 1):
        name = "candidate_features" if reading.candidate_features else "negatives_kept"
        raise table.error(
            f"The setting {name} needs a log of impressions, and this one has no labels. Name them "
            "with label_column."
        )
    for name in ("event_features", "target_events", "like_threshold", "review_column"):
        if "history" in roles and getattr(reading, name) not in (None, "", (), []):
            raise table.error(
                f"The setting {name} describes past events, and the histories in column "
                f"{roles['history']!r} have ids alone. Leave it out, or leave history_column empty."
            )
    for group, columns in feature_columns(table).items():
        allowed = ("offset", *(_ALSO_EVENT_FEATURES if group == "event" else ()))
        for role, column in roles.items():
            if column in columns and role not in allowed:
                hint = " With history_events=all, histories hold it." * role.startswith("label")
                raise table.error(
                    f"The column {column!r} is the {role.partition(' ')[0]}, so it can't be a "
                    f"feature.{hint}"
                )


def check_classes(rows: Rows) -> None:
    """Raise unless each label has both classes, or some rating is a like."""
    table, like_threshold = rows.table, rows.table.reading.like_threshold
    columns = [rows.labels] if rows.outcomes is None else rows.outcomes.T
    # One day may well be without a rare outcome, and late rows may all be positives.
    for name, values in zip(() if table.earlier else table.roles.labels, columns, strict=False):
        if not {0, 1} <= set(blocks.apply(np.unique, blocks.take(values, rows.kept))):
            raise table.error(
                f"The label in column {name!r} lacks a class, and learning needs both classes. "
                "Add rows of the other, or leave it out of label_column. With that setting empty, "
                "every row is an event to learn from."
            )
    if like_threshold is not None and not blocks.take(rows.labels, rows.kept).any():
        raise table.error(f"No rating reaches {like_threshold}. Lower the setting like_threshold.")


def diagnose(log: EventLog) -> list[str]:
    """Return a sentence or two for each oddity of the log's users and times."""
    return [*_about_users(log), *(_about_times(log) if log.has_times else ())]


def _about_users(log: EventLog) -> Iterator[str]:
    actor = log.roles.actor
    column, missing = log.roles.column_of[actor], log.dropped.get(f"missing {actor}", 0)
    if missing >= (rows := len(log) + sum(log.dropped.values())) / 2:
        yield (
            f"The {actor} column {column!r} is mostly empty: {missing:,} of {rows:,} rows were "
            f"dropped for it. Name another with {actor}_column. For anonymous visits, name a "
            "session_column and leave user_column empty."
        )
    counts = np.diff(log.offsets)
    if len(counts) >= _FEW and counts.max() > len(log) / 4:
        yield (
            f"One {actor}, {log.user_ids[counts.argmax()]!r:.40}, has {counts.max():,} of the "
            f"{len(log):,} events. If it stands for strangers, or is a robot, remove its rows."
        )


def _about_times(log: EventLog) -> Iterator[str]:
    column, times = log.roles.column_of["time"], log.nanoseconds
    if times.max() < YEAR_1973:
        yield (
            f"Every time in column {column!r} is before 1974, so it counts steps, and events "
            "are sorted by it. If it isn't a time, name another column with time_column."
        )
        return
    if len(log) >= _FEW and times.min() == times.max():
        yield (
            f"Every time in column {column!r} is the same, so events stay in file order. Name "
            "another column with time_column."
        )
    early, late = np.quantile(times[:: 1 + len(log) // _ENOUGH], [0.01, 0.99])
    reach = max(3 * (late - early), 365 * DAY)
    if len(far := blocks.apply(lambda t: t[(t < early - reach) | (t > late + reach)], times)):
        yield (
            f"{len(far):,} times in column {column!r} are years from all others, such as "
            f"{iso(far[0])}. If they are wrong, correct or remove those rows."
        )
