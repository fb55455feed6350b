"""Refuses settings and labels from which nothing could be learned."""

from collections.abc import Mapping, Sequence

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.log import LogKind, label_role
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.rows import Rows
from keras_interest.settings.sections import Reading


def check_layout(table: Table, kind: LogKind, roles: Mapping[str, str], reading: Reading) -> None:
    """Refuse settings that this kind of log has no place for."""
    of_impressions = {
        "candidate_features": reading.candidate_features,
        "negatives_kept": reading.negatives_kept < 1,
    }
    for name in (name for name, given in of_impressions.items() if given and kind != "impressions"):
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


def check_sides(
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


def check_classes(rows: Rows, like_threshold: float | None, continues: bool) -> None:
    """Raise unless each label has both classes, or some rating is a like."""
    columns = [rows.labels] if rows.outcomes is None else rows.outcomes.T
    # One day may well be without a rare outcome, and late rows may all be positives.
    for number, values in enumerate(() if continues or "label" not in rows.roles else columns):
        if not {0, 1} <= set(blocks.apply(np.unique, blocks.take(values, rows.kept))):
            raise rows.table.error(
                f"The label in column {rows.roles[label_role(number)]!r} lacks a class, and "
                "learning needs both classes. Add rows of the other, or leave it out of "
                "label_column. With that setting empty, every row is an event to learn from."
            )
    if like_threshold is not None and not blocks.take(rows.labels, rows.kept).any():
        raise rows.table.error(
            f"No rating reaches {like_threshold}. Lower the setting like_threshold."
        )
