"""Grows a fitted schema with later events and newer tables. No index changes its meaning.

Scales, text's subwords and the number of values in a request's lists stay as they were fitted.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import Column, extended
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.rule_columns import columns_for_rules, rule_feature
from keras_interest.data.timeline import LENGTHS, OUTCOMES, POSITIONS, WEIGHTS, Timeline
from keras_interest.schema.features import (
    FIRST_ID,
    UNKNOWN,
    Feature,
    HashedVocabulary,
    Vocabulary,
    all_missing,
)
from keras_interest.schema.inputs import candidate_input, event_input
from keras_interest.schema.schema import Schema

_INPUTS: dict[str, Callable[[str], str]] = {
    "event_features": event_input,
    "context_features": str,
    "candidate_features": candidate_input,
}


def grown(schema: Schema, log: EventLog, rows: np.ndarray) -> Schema:
    """Return the schema with the ids, values and counts of these rows, and of the log's tables."""
    schema = dataclasses.replace(schema, **_grown_features(schema, log, rows))
    items, counts = counted_items(schema.items, schema.item_counts, log, rows)
    schema = with_items(schema, items, log.item_table, *log.item_vectors.values())
    schema = with_rows(dataclasses.replace(schema, item_counts=counts))
    if schema.users is None:
        return schema
    # Text is joined by id inside the model, so then users without events need an index too.
    listed = log.user_table.ids if log.user_table and schema.user_texts else ()
    added = blocks.counts(log.users, len(log.user_ids), rows)
    users, counts = _counted(
        schema.users, schema.user_counts, log.user_ids, added, listed, schema.min_count
    )
    texts = _updated(schema.user_table, schema.user_texts, users.values, log.user_table)
    return dataclasses.replace(schema, users=users, user_counts=counts, user_table=texts)


def counted_items(
    items: Vocabulary, counts: np.ndarray | None, log: EventLog, rows: np.ndarray
) -> tuple[Vocabulary, np.ndarray]:
    """Add these rows' items, and then the item table's. Return the counts too."""
    added = blocks.counts(log.items, len(log.item_ids), rows)
    listed = log.item_table.ids if log.item_table else ()
    return _counted(items, counts, log.item_ids, added, listed)


def counting(schema: Schema, timeline: Timeline, rows: np.ndarray, sign: int = 1) -> Schema:
    """Return the schema with these rows added to its counts, or with `sign=-1` taken from them."""

    def added(counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return counts + sign * blocks.counts(indices, FIRST_ID + len(counts))[FIRST_ID:]

    assert schema.item_counts is not None
    counts = {"item_counts": added(schema.item_counts, blocks.take(timeline.items, rows))}
    if schema.user_counts is not None:
        users = blocks.take(timeline.user_indices, blocks.apply(timeline.users_of, rows))
        counts["user_counts"] = added(schema.user_counts, users)
    return dataclasses.replace(schema, **counts)  # type: ignore[arg-type]


def with_items(schema: Schema, items: Vocabulary, *tables: SideTable | None) -> Schema:
    """Return the schema with a longer catalogue and with the values that these tables give."""
    counts = np.ones(len(schema.items), int) if schema.item_counts is None else schema.item_counts
    rows, added = schema.item_rows, (0, len(items) - len(counts))
    features = [*schema.item_features, *schema.item_targets]
    return dataclasses.replace(
        schema,
        items=items,
        **rule_fields(schema, items, *tables),
        item_table=_updated(schema.item_table, features, items.values, *tables),
        item_counts=np.pad(counts, added),
        item_rows=rows if rows is None else np.pad(rows, added, constant_values=UNKNOWN),
    )


def rule_fields(schema: Schema, items: Vocabulary, *tables: SideTable | None) -> dict[str, Any]:
    """Return the schema's `rule_features` and `rule_table`, with these items and tables' values."""
    earlier, features = schema.rule_columns, {f.name: f for f in schema.rule_features}
    given = [dataclasses.replace(t, columns=columns_for_rules(schema, t)) for t in tables if t]
    for column in (column for table in given for column in table.columns):
        features[column.name] = rule_feature(column, earlier.get(column.name, [None])[0])
    values = {name: cells for name, (_, cells) in earlier.items()}
    table = _updated(values, [*features.values()], items.values, *given)
    return {"rule_features": [*features.values()], "rule_table": table}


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


def event_values(schema: Schema, log: EventLog) -> dict[str, np.ndarray]:
    """Return the features that a timeline holds for each of the log's events, by name."""
    values: dict[str, np.ndarray] = {}
    for group, pairs in _of_rows(schema, log).items():
        values |= {_INPUTS[group](f.name): column.encode(f) for f, column in pairs}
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
    return _updated(earlier, schema.user_features, ids, _profiles(schema, table))


def _counted(
    vocabulary: Vocabulary,
    counts: np.ndarray | None,
    ids: np.ndarray,
    added: np.ndarray,
    others: Iterable[str],
    min_count: int = 1,
) -> tuple[Vocabulary, np.ndarray]:
    """Return the vocabulary and its counts, with each id's `added` events and the `others`."""
    assert counts is not None
    # The first ids go commonest first. Ties go by index, which for later ids would tell the future.
    order = np.argsort(-added if len(vocabulary) == 0 else added == 0, kind="stable")
    met = order[: np.count_nonzero(added)]
    vocabulary = extended(vocabulary, [*ids[met[added[met] >= min_count]], *sorted(others)])
    counts = np.pad(counts, (FIRST_ID, len(vocabulary) - len(counts)))
    np.add.at(counts, vocabulary.encode(ids[met]), added[met])
    return vocabulary, counts[FIRST_ID:]


def _grown_features(schema: Schema, log: EventLog, rows: np.ndarray) -> dict[str, Any]:
    """Return each group of features, with the values of these rows and of the log's tables."""
    least = schema.min_count
    groups = {
        group: [column.take(rows).grown(feature, least) for feature, column in pairs]
        for group, pairs in _of_rows(schema, log).items()
    }
    groups["event_features"][:0] = schema.event_features[: log.kind == "ratings"]
    if profiles := _profiles(schema, log.user_table):
        met = profiles.rows_of(log.user_ids[blocks.counts(log.users, len(log.user_ids), rows) > 0])
        pairs = zip(schema.user_features, profiles.columns, strict=True)
        groups["user_features"] = [column.take(met).grown(f, least) for f, column in pairs]
    given = {column.name: column for column in log.item_table.columns} if log.item_table else {}
    groups["item_features"] = [
        given[f.name].grown(f, widen=True) if f.name in given else f for f in schema.item_features
    ]
    return groups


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


def _updated(
    values: Mapping[str, np.ndarray],
    features: Sequence[Feature],
    ids: Sequence[str],
    *tables: SideTable | None,
) -> dict[str, np.ndarray]:
    """Return the features' values for each of `ids`: a table's, or else the earlier `values`."""
    updated = {feature.name: all_missing(feature, len(ids)) for feature in features}
    for name in updated.keys() & values.keys():
        updated[name][tuple(map(slice, values[name].shape))] = values[name]
    for table in filter(None, tables):
        rows, columns = table.rows_of(ids), {column.name: column for column in table.columns}
        for feature in (feature for feature in features if feature.name in columns):
            column = columns[feature.name].take(rows[rows >= 0])
            updated[feature.name][rows >= 0] = column.encode(feature)
    return updated
