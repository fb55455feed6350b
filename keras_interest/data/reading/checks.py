"""Refuses settings that don't suit the log, and labels from which nothing could be learned."""

from collections.abc import Collection, Mapping

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import LogKind
from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.rows import Rows
from keras_interest.errors import InputError
from keras_interest.settings.sections import Reading

# The settings that take several names end so.
_LISTS = ("_features", "_columns", "_names", "target_events")
# The roles whose columns may be event features too. Only an offset may be any other feature.
_ALSO_EVENT_FEATURES = ("rating", "type", "position", "weight")


def check_arguments(reading: Reading, sides: Mapping[str, Source]) -> None:
    """Refuse text in place of a list, and a wrong path to a table, before a long read."""
    for setting, names in reading.flat().items():
        if setting.endswith(_LISTS) and isinstance(names, str):
            raise InputError(f"Give names as a list, such as {names.split(',')}, not as {names!r}.")
    for source in filter(is_on_disk, sides.values()):
        files_of(source)


def check_settings(
    table: Table,
    kind: LogKind,
    features: Mapping[str, list[str]],
    sides: Collection[str],
    reading: Reading,
) -> None:
    """Refuse settings, side tables and feature columns that this log has no place for."""
    roles = table.roles.column_of
    if reading.time_format and "time" not in roles and reading.time_column is None:
        raise table.error("The setting time_format needs a time_column. Name it.")
    if "user" in sides and "user" not in roles:
        raise table.error("There is no user column, so a user table can't be joined. Leave it out.")
    for role in ("item", "user"):
        if getattr(reading, f"{role}_features") and role not in sides:
            raise table.error(f"The setting {role}_features needs a table of {role}s. Give one.")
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
    for group, columns in features.items():
        allowed = ("offset", *(_ALSO_EVENT_FEATURES if group == "event" else ()))
        for role, column in roles.items():
            if column in columns and role not in allowed:
                hint = " With history_events=all, histories hold it." * role.startswith("label")
                raise table.error(
                    f"The column {column!r} is the {role.partition(' ')[0]}, so it can't be a "
                    f"feature.{hint}"
                )


def check_classes(rows: Rows, like_threshold: float | None, continues: bool) -> None:
    """Raise unless each label has both classes, or some rating is a like."""
    columns = [rows.labels] if rows.outcomes is None else rows.outcomes.T
    # One day may well be without a rare outcome, and late rows may all be positives.
    for name, values in zip(() if continues else rows.table.roles.labels, columns, strict=False):
        if not {0, 1} <= set(blocks.apply(np.unique, blocks.take(values, rows.kept))):
            raise rows.table.error(
                f"The label in column {name!r} lacks a class, and learning needs both classes. "
                "Add rows of the other, or leave it out of label_column. With that setting empty, "
                "every row is an event to learn from."
            )
    if like_threshold is not None and not blocks.take(rows.labels, rows.kept).any():
        raise rows.table.error(
            f"No rating reaches {like_threshold}. Lower the setting like_threshold."
        )
