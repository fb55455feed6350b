"""Fits a schema to a log's training part, and encodes the log with it."""

import dataclasses
import re
from collections.abc import Callable

import numpy as np

from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog
from keras_interest.errors import InputError
from keras_interest.features import Feature, Numeric, Vocabulary
from keras_interest.schema import RESERVED_NAMES, Schema, event_input

# A log with fewer repeats than this is one where people don't come back to an item.
_RARE_REPEATS = 0.01


@dataclasses.dataclass(frozen=True)
class Encoded:
    """A schema, the users (the log's, then others from the user table) and feature values."""

    schema: Schema
    user_ids: list[str]
    features: dict[str, np.ndarray]


def encode(
    log: EventLog, training: np.ndarray, max_history: int, exclude_seen: bool | None
) -> Encoded:
    """Vocabularies, counts and scales come from the `training` rows and the item table only."""
    items, counts = _catalogue(log, training)
    item_columns = []
    if log.item_table:
        rows = log.item_table.rows_of(items.values)
        item_columns = [column.take(rows) for column in log.item_table.columns]
    item_features = [column.fit() for column in item_columns]

    user_ids, user_columns = list(log.user_ids), []
    if log.user_table:
        user_ids += sorted(set(log.user_table.ids) - set(user_ids))
        rows = log.user_table.rows_of(user_ids)
        user_columns = [column.take(rows) for column in log.user_table.columns]
    trained_users, user_counts = np.unique(log.users[training], return_counts=True)

    values: dict[str, np.ndarray] = {}
    event_features: list[Feature] = []
    if log.kind == "ratings":
        # With a mean of 1, an event counts as liked where a request doesn't say.
        event_features.append(Numeric("liked", mean=1.0))
        values[event_input("liked")] = log.labels.astype(np.float32)
    event_features += _fit(log.event_columns, training, values, event_input)

    anonymous = "user" not in log.roles.values()
    schema = Schema(
        items=items,
        item_features=item_features,
        item_table={f.name: c.encode(f) for c, f in zip(item_columns, item_features, strict=True)},
        item_counts=counts,
        users=None if anonymous else Vocabulary(log.user_ids[trained_users]),
        user_counts=None if anonymous else user_counts,
        user_features=_fit(user_columns, trained_users, values),
        context_features=_fit(log.context_columns, training, values),
        event_features=event_features,
        max_history=max_history,
        has_times=log.has_times,
        has_labels=log.kind == "impressions",
        exclude_seen=_repeats_are_rare(log, training) if exclude_seen is None else exclude_seen,
    )
    return Encoded(schema, user_ids, values)


def _catalogue(log: EventLog, training: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Training's items, commonest first, then the item table's others; and their counts."""
    counts = np.bincount(log.items[training], minlength=len(log.item_ids))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(order) < 2:
        raise InputError(
            f"{log.source}: The training part has only one item, so there is nothing to rank. "
            "Check which column is the item, with the setting item_column."
        )
    trained = list(log.item_ids[order])
    others = sorted(set(log.item_table.ids) - set(trained)) if log.item_table else []
    return Vocabulary(trained + others), np.pad(counts[order], (0, len(others)))


def _fit(
    columns: list[Column],
    rows: np.ndarray,
    values: dict[str, np.ndarray],
    input_name: Callable[[str], str] = str,
) -> list[Feature]:
    """Fit a feature to each column's `rows`, and add the encoded column to `values`."""
    features = []
    for column in columns:
        # The name becomes that of a tensor in the SavedModel, which allows few characters.
        name = re.sub(r"[^A-Za-z0-9_]+", "_", column.name).strip("_")
        name = name if name[:1].isalpha() else f"feature_{name or len(values)}"
        while input_name(name) in {*RESERVED_NAMES, *values}:
            name += "_feature"
        feature = dataclasses.replace(column, name=name).fit(rows)
        values[input_name(name)] = column.encode(feature)
        features.append(feature)
    return features


def _repeats_are_rare(log: EventLog, training: np.ndarray) -> bool:
    rows = training[log.labels[training]] if log.kind == "impressions" else training
    pairs = (log.users[rows].astype(np.int64) << 32) + log.items[rows]
    return len(pairs) - len(np.unique(pairs)) < _RARE_REPEATS * len(pairs)
