"""Grows a fitted schema with later events and newer tables. No index changes its meaning.

Scales, text's subwords and the number of values in a request's lists stay as they were fitted.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import MAX_VALUES, Column, common_values
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.timeline import LENGTHS, OUTCOMES, POSITIONS, WEIGHTS
from keras_interest.errors import InputError
from keras_interest.schema.features import (
    FIRST_ID,
    UNKNOWN,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Vocabulary,
    all_missing,
)
from keras_interest.schema.inputs import candidate_input, event_input
from keras_interest.schema.normalisation import normalised, normalised_list
from keras_interest.schema.schema import Schema

_INPUTS: dict[str, Callable[[str], str]] = {
    "event_features": event_input,
    "context_features": str,
    "candidate_features": candidate_input,
}
# Two ways to write the same two values.
_FLAGS = (("1", "0"), ("true", "false"))


def grown(schema: Schema, log: EventLog, rows: np.ndarray) -> Schema:
    """Return the schema with the ids, values and counts of these rows, and of the log's tables."""
    tables = [table for table in (log.item_table, *log.item_vectors.values()) if table]
    listed = log.item_table.ids if log.item_table else ()
    items, counts = _counted(
        schema.items, schema.item_counts, log.item_ids, blocks.take(log.items, rows), listed
    )
    schema = with_items(dataclasses.replace(schema, **_grown_features(schema, log, rows)), items)
    schema = with_rows(dataclasses.replace(with_item_values(schema, tables), item_counts=counts))
    if schema.users is None:
        return schema
    # Text is joined by id inside the model, so then users without events need an index too.
    listed = log.user_table.ids if log.user_table and schema.user_texts else ()
    users, counts = _counted(
        schema.users,
        schema.user_counts,
        log.user_ids,
        blocks.take(log.users, rows),
        listed,
        schema.min_count,
    )
    texts = _padded(schema.user_table, schema.user_texts, len(users))
    texts |= _overwritten(texts, schema.user_texts, users.values, log.user_table)
    return dataclasses.replace(schema, users=users, user_counts=counts, user_table=texts)


def with_items(schema: Schema, items: Vocabulary) -> Schema:
    """Return the schema with a longer catalogue, whose new items have no events and no values."""
    counts = np.ones(len(schema.items), int) if schema.item_counts is None else schema.item_counts
    rows, added = schema.item_rows, (0, len(items) - len(counts))
    return dataclasses.replace(
        schema,
        items=items,
        item_table=_padded(schema.item_table, _tabled(schema), len(items)),
        item_counts=np.pad(counts, added),
        item_rows=rows if rows is None else np.pad(rows, added, constant_values=UNKNOWN),
    )


def with_rows(schema: Schema) -> Schema:
    """Give an embedding row to each item that now has enough events. Earlier rows don't move."""
    if schema.min_count == 1 and not schema.item_buckets:
        return schema
    earlier = schema.item_rows
    rows = np.full(len(schema.items), UNKNOWN) if earlier is None else earlier.copy()
    due = np.flatnonzero((rows == UNKNOWN) & (np.asarray(schema.item_counts) >= schema.min_count))
    if schema.item_buckets:
        ids = schema.items.decode(FIRST_ID + due)
        rows[due] = HashedVocabulary(schema.item_buckets).encode(ids)
    else:
        rows[due] = rows.max() + 1 + np.arange(len(due))
    return dataclasses.replace(schema, item_rows=rows)


def with_item_values(schema: Schema, tables: Iterable[SideTable]) -> Schema:
    """Return the schema with these tables' values, for the items and features that they have."""
    values = dict(schema.item_table)
    for table in tables:
        values |= _overwritten(values, _tabled(schema), schema.items.values, table)
    return dataclasses.replace(schema, item_table=values)


def event_values(schema: Schema, log: EventLog) -> dict[str, np.ndarray]:
    """Return the features that a timeline holds for each of the log's events, by name."""
    values: dict[str, np.ndarray] = {}
    for group, pairs in _of_rows(schema, log).items():
        values |= {_INPUTS[group](f.name): encoded(column, f) for f, column in pairs}
    parts = (_outcome_values(schema, some) for _, some in log.by_block())
    first = next(parts)
    joined = blocks.each_joined([*part.values()] for part in itertools.chain([first], parts))
    return values | dict(zip(first, joined, strict=True))


def _outcome_values(schema: Schema, log: EventLog) -> dict[str, np.ndarray]:
    values = {event_input("liked"): log.labels.astype(np.float32)} if log.kind == "ratings" else {}
    for feature, labels in zip(schema.history_labels, log.label_columns().values(), strict=False):
        values[event_input(feature.name)] = feature.encode(np.where(labels < 0, np.nan, labels))
    if log.positions is not None and schema.positions:
        # A slot that training never saw counts as the one before it.
        slots = np.maximum(np.searchsorted(schema.positions, log.positions, "right") - 1, 0)
        slots[np.isnan(log.positions)] = len(schema.positions)
        values[POSITIONS] = slots.astype(np.int32)
    if log.weights is not None or log.negatives_kept < 1:
        main = log.labels if log.outcomes is None else log.outcomes[:, 0]
        weights = np.where(main == 0, np.float32(1 / log.negatives_kept), np.float32(1))
        values[WEIGHTS] = weights if log.weights is None else weights * log.weights
    as_given = {OUTCOMES: log.outcomes, LENGTHS: log.history_lengths}
    return values | {name: cells for name, cells in as_given.items() if cells is not None}


def profile_values(
    schema: Schema, earlier: Mapping[str, np.ndarray], ids: Sequence[str], table: SideTable | None
) -> dict[str, np.ndarray]:
    """Return these users' encoded features: from the table, or else the `earlier` ones."""
    values = _padded(earlier, schema.user_features, len(ids))
    return values | _overwritten(values, schema.user_features, ids, _profiles(schema, table))


def encoded(column: Column, feature: Feature) -> np.ndarray:
    """Encode a column with a feature that was fitted to another file."""
    if column.kind == "vector" and column.values.shape[1:] != feature.shape:
        raise InputError(
            f"The vectors in column {column.name!r} have {column.values.shape[1]} numbers, and the "
            f"model was trained on {feature.shape[0]}."
        )
    return _with_fitted_flags(column, feature).encode(feature)


def _with_fitted_flags(column: Column, feature: Feature) -> Column:
    """Return the column with its flags as the feature has them: `1`/`0` or `true`/`false`."""
    if not isinstance(feature, Categorical):
        return column
    for given, fitted in itertools.permutations(_FLAGS):
        has_given, has_fitted = (any(v in feature.vocabulary for v in s) for s in (given, fitted))
        if has_fitted and not has_given:
            rewritten = dict(zip(given, fitted, strict=True))
            values = np.array([rewritten.get(value, value) for value in column.values], object)
            return dataclasses.replace(column, values=values)
    return column


def _counted(
    vocabulary: Vocabulary,
    counts: np.ndarray | None,
    ids: np.ndarray,
    events: np.ndarray,
    others: Iterable[str],
    min_count: int = 1,
) -> tuple[Vocabulary, np.ndarray]:
    """Return the vocabulary with the events' ids and the `others` added, and its new counts."""
    assert counts is not None
    added = blocks.counts(events, len(ids))
    met = np.argsort(-added, kind="stable")[: np.count_nonzero(added)]
    vocabulary = _extended(vocabulary, [*ids[met[added[met] >= min_count]], *sorted(others)])
    counts = np.pad(counts, (FIRST_ID, len(vocabulary) - len(counts)))
    np.add.at(counts, vocabulary.encode(ids[met]), added[met])
    return vocabulary, counts[FIRST_ID:]


def _extended(vocabulary: Vocabulary, values: Iterable[str]) -> Vocabulary:
    values = [] if isinstance(vocabulary, HashedVocabulary) else list(dict.fromkeys(values))
    new = [
        v for v, index in zip(values, vocabulary.encode(values), strict=True) if index == UNKNOWN
    ]
    return Vocabulary([*vocabulary.values, *new]) if new else vocabulary


def _grown_features(schema: Schema, log: EventLog, rows: np.ndarray) -> dict[str, Any]:
    profiles = _profiles(schema, log.user_table)
    columns = {
        "item_features": {c.name: c for c in log.item_table.columns} if log.item_table else {}
    }
    if profiles:
        met = profiles.rows_of(log.user_ids[blocks.counts(log.users, len(log.user_ids), rows) > 0])
        columns["user_features"] = {column.name: column.take(met) for column in profiles.columns}
    for group, pairs in _of_rows(schema, log).items():
        columns[group] = {feature.name: column.take(rows) for feature, column in pairs}
    return {
        group: [
            _grown_feature(f, given.get(f.name), group == "item_features", schema.min_count)
            for f in getattr(schema, group)
        ]
        for group, given in columns.items()
    }


def _grown_feature(
    feature: Feature, column: Column | None, of_items: bool, min_count: int
) -> Feature:
    if column is None or not isinstance(feature, Categorical | MultiValued):
        return feature
    counts = _with_fitted_flags(column, feature).counts()
    cells = [[text] for text in counts]
    if isinstance(feature, MultiValued):
        cells = [feature.split(normalised_list(text, feature.separator)) for text in counts]
        if of_items:
            most = min(max([feature.max_values, *map(len, cells)]), MAX_VALUES)
            feature = dataclasses.replace(feature, max_values=max(most, feature.max_values))
        cells = [list(map(normalised, cell[: feature.max_values])) for cell in cells]
    values = common_values(cells, counts.values(), 1 if of_items else min_count)
    return dataclasses.replace(feature, vocabulary=_extended(feature.vocabulary, sorted(values)))


def _of_rows(schema: Schema, log: EventLog) -> dict[str, Iterable[tuple[Feature, Column]]]:
    """Pair each group's features with the log's columns: by order, since their names may differ."""
    groups = {
        "event_features": (schema.event_features[log.kind == "ratings" :], log.event_columns),
        "context_features": (schema.context_features, log.context_columns),
        "candidate_features": (schema.candidate_features, log.candidate_columns),
    }
    return {group: zip(*both, strict=True) for group, both in groups.items()}


def _profiles(schema: Schema, table: SideTable | None) -> SideTable | None:
    """Return the user table without its text, and with its columns named as the features are."""
    if table is None:
        return None
    pairs = zip(schema.user_features, (c for c in table.columns if c.kind != "text"), strict=True)
    return dataclasses.replace(
        table, columns=[dataclasses.replace(c, name=f.name) for f, c in pairs]
    )


def _tabled(schema: Schema) -> list[Feature]:
    return [*schema.item_features, *schema.item_targets]


def _padded(
    values: Mapping[str, np.ndarray], features: Iterable[Feature], size: int
) -> dict[str, np.ndarray]:
    padded = {feature.name: all_missing(feature, size) for feature in features}
    for name, cells in padded.items():
        cells[tuple(map(slice, values[name].shape))] = values[name]
    return padded


def _overwritten(
    values: Mapping[str, np.ndarray],
    features: Iterable[Feature],
    ids: Sequence[str],
    table: SideTable | None,
) -> dict[str, np.ndarray]:
    """Return the features' `values`, a row for each of `ids`, updated from the table's columns."""
    if table is None:
        return {}
    rows, columns, changed = table.rows_of(ids), {c.name: c for c in table.columns}, {}
    for feature in (feature for feature in features if feature.name in columns):
        changed[feature.name] = values[feature.name].copy()
        changed[feature.name][rows >= 0] = encoded(
            columns[feature.name].take(rows[rows >= 0]), feature
        )
    return changed
