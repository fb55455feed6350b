"""Fits a schema to a log's training split, and encodes the log with it."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import Column
from keras_interest.data.histories import keeps_every_impression
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.reading.vectors import ITEM_VECTORS
from keras_interest.data.schema_growing import (
    counted_items,
    event_values,
    profile_values,
    rule_fields,
    with_rows,
)
from keras_interest.data.texts import fit_texts, gather_reviews
from keras_interest.errors import InputError
from keras_interest.schema.features import FIRST_ID, HashedVocabulary, Numeric, Vocabulary
from keras_interest.schema.inputs import candidate_input, event_input
from keras_interest.schema.schema import Schema, taken_names
from keras_interest.schema.tasks import NEXT_ITEM, OTHER_OUTPUTS, Task
from keras_interest.settings.sections import Splitting

# Excluding seen items may cost at most this share of the events to predict.
_RARE_REPEATS = 0.01


def fit_schema(
    log: EventLog, training: np.ndarray, splitting: Splitting
) -> tuple[Schema, list[str], np.ndarray]:
    """Fit a schema to the `training` rows and the side tables.

    Returns:
        The schema; the log's user ids, then the user table's others; and the rows whose reviews
        went into the schema's tables.
    """
    items, item_counts = counted_items(Vocabulary(()), np.zeros(0, np.int64), log, training)
    if np.count_nonzero(item_counts) < 2:
        raise InputError(
            f"{log.source}: The training split has only one item, so there is nothing to rank. "
            "Check which column is the item, with the setting item_column."
        )
    user_ids, anonymous = list(log.user_ids), log.roles.actor != "user"
    if log.user_table:
        user_ids += sorted(set(log.user_table.ids) - set(user_ids))

    item_columns, targets = _joined(log.item_table, items.values), list[Column]()
    for name, table in log.item_vectors.items():
        (item_columns if name == ITEM_VECTORS else targets).extend(_joined(table, items.values))
    user_columns, reviewed = _joined(log.user_table, user_ids), [np.zeros(0, int)]
    if log.reviews is not None:
        sides = [(item_columns, "item", items.values), (user_columns, "user", tuple(user_ids))]
        for columns, role, ids in sides[: 1 if anonymous else 2]:
            column, rows = gather_reviews(log, role, ids, training, splitting.review_tokens)
            columns.append(column)
            reviewed.append(rows)
    _check_columns(item_columns, targets)
    _check_buckets(splitting, log, item_columns, user_columns)

    profiles = [column for column in user_columns if column.kind != "text"]
    user_texts = [column for column in user_columns if column.kind == "text"]
    users, user_fields = np.zeros(0, int), dict[str, Any]()
    if not anonymous:
        counts = blocks.counts(log.users, len(log.user_ids), training)
        users, user_fields = _users(user_ids, counts, bool(user_texts), splitting)
    schema = Schema(
        items=items,
        item_counts=item_counts,
        **user_fields,
        **_table_fields(item_columns, targets, [c.take(users) for c in user_texts], splitting),
        **_request_fields(log, training, profiles, splitting),
        max_history=splitting.max_history,
        has_times=log.has_times,
        ready_histories=log.history_lengths is not None,
        min_count=splitting.min_count,
        item_buckets=_buckets(splitting, "item"),
    )
    schema = dataclasses.replace(schema, **rule_fields(schema, items, log.item_table))
    return with_rows(schema), user_ids, np.concatenate(reviewed)


def encoded(schema: Schema, log: EventLog, user_ids: list[str]) -> dict[str, Any]:
    """Return the attributes of the log's `Timeline` that depend on the schema."""
    profiles = profile_values(schema, {}, user_ids, log.user_table)
    return {
        "items": blocks.take(schema.items.encode(log.item_ids), log.items),
        "user_indices": schema.users.encode(user_ids) if schema.users else np.zeros(0, np.int32),
        "features": event_values(schema, log) | profiles,
    }


def _users(
    ids: list[str], counts: np.ndarray, have_text: bool, splitting: Splitting
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the numbers of the users who get an index, and the schema's fields for them."""
    buckets = _buckets(splitting, "user")
    chosen = np.flatnonzero(counts >= (1 if buckets else splitting.min_count))
    counts, indices = counts[chosen], FIRST_ID + np.arange(len(chosen))
    if have_text:  # Text is joined by id inside the model, so then every user needs an index.
        chosen = np.r_[chosen, np.setdiff1d(np.arange(len(ids)), chosen)]
    ids = [ids[number] for number in chosen]
    users = HashedVocabulary(buckets) if buckets else Vocabulary(ids)
    totals = np.bincount(users.encode(ids) if buckets else indices, counts, users.size)
    fields = {"users": users, "user_counts": totals[FIRST_ID:].astype(np.int64)}
    return chosen, fields if users else {}


def _table_fields(
    columns: list[Column], targets: list[Column], user_texts: list[Column], splitting: Splitting
) -> dict[str, Any]:
    """Return the schema's fields for the features that a model looks up by item or user id."""
    item_texts = [column for column in columns if column.kind == "text"]
    texts = fit_texts(item_texts + user_texts, splitting)
    of_items = [_fitted(c, _buckets(splitting, c.name)) for c in columns if c.kind != "text"]
    of_items += texts[: len(item_texts)]
    of_users, of_targets = texts[len(item_texts) :], list(map(_fitted, targets))
    return {
        "item_features": [feature for feature, _ in of_items],
        "item_targets": [feature for feature, _ in of_targets],
        "item_table": {feature.name: cells for feature, cells in of_items + of_targets},
        "user_texts": [feature for feature, _ in of_users],
        "user_table": {feature.name: cells for feature, cells in of_users},
    }


def _request_fields(
    log: EventLog, training: np.ndarray, profiles: list[Column], splitting: Splitting
) -> dict[str, Any]:
    """Return the schema's fields for the tasks, and for the features that a request carries."""
    tasks, every = _tasks(log), keeps_every_impression(log, splitting.history_events)
    history_labels = list(_history_labels(log, tasks, training)) if every else []
    # With a mean of 1, an event counts as liked where a request doesn't say.
    liked = [Numeric("liked", mean=1.0)] if log.kind == "ratings" else []
    names = {event_input(feature.name) for feature in (*liked, *history_labels)}

    def fit(column: Column, rows: Any, input_name: Callable[[str], str] = str) -> Any:
        """Fit a feature to the column's rows, under an input name that isn't taken."""
        name = _tensor_name(column.name, len(names))
        while input_name(name) in {*taken_names(), *names}:
            name += "_feature"
        names.add(input_name(name))
        feature = column.take(rows).fit(splitting.min_count, _buckets(splitting, column.name))
        return dataclasses.replace(feature, name=name)

    requests = training if log.history_lengths is None else training[log.logged[training]]
    trained_users = np.flatnonzero(blocks.counts(log.users, len(log.user_ids), training))
    slots = np.zeros(0)
    if log.positions is not None:
        slots = np.unique(blocks.apply(np.unique, blocks.take(log.positions, requests)))
    exclude_seen = splitting.exclude_seen
    return {
        "tasks": tasks,
        "history_labels": history_labels,
        "event_features": liked + [fit(c, training, event_input) for c in log.event_columns],
        "user_features": [fit(c, trained_users) for c in profiles],
        "context_features": [fit(c, requests) for c in log.context_columns],
        "candidate_features": [fit(c, requests, candidate_input) for c in log.candidate_columns],
        "positions": [int(slot) for slot in slots[np.isfinite(slots)]],
        "exclude_seen": _are_new(log, training, every) if exclude_seen is None else exclude_seen,
    }


def _tasks(log: EventLog) -> tuple[Task, ...]:
    tasks: list[Task] = []
    for column in log.label_columns():
        name = _tensor_name(column, len(tasks))
        taken = {*OTHER_OUTPUTS, *(task.name for task in tasks)}
        while name in taken or event_input(name) in taken_names():
            name += "_label"
        kept = 1.0 if tasks else log.negatives_kept
        tasks.append(Task(name, column, link="sigmoid", negatives_kept=kept))
    return tuple(tasks) or (NEXT_ITEM,)


def _history_labels(log: EventLog, tasks: Sequence[Task], rows: np.ndarray) -> Iterator[Numeric]:
    for task, labels in zip(tasks, log.label_columns().values(), strict=True):
        labels = blocks.take(labels, rows)
        rate = (np.count_nonzero(labels > 0) + 1) / (np.count_nonzero(labels >= 0) + 2)
        yield Numeric(task.name, float(np.float32(rate)), 0.5)


def _joined(table: SideTable | None, ids: Sequence[str]) -> list[Column]:
    """Return the table's columns, with a row for each of these ids."""
    if table is None:
        return []
    rows = table.rows_of(ids)
    return [column.take(rows) for column in table.columns]


def _buckets(splitting: Splitting, name: str) -> int:
    """Return the number of buckets that an id or a feature is hashed into, or 0."""
    return (splitting.hash_buckets or {}).get(name, 0)


def _check_buckets(
    splitting: Splitting, log: EventLog, of_items: list[Column], of_users: list[Column]
) -> None:
    """Raise if the setting `hash_buckets` names something that can't be hashed."""
    by_id = log.roles.actor == "user" and all(column.kind != "text" for column in of_users)
    columns = of_items + log.event_columns + log.context_columns + log.candidate_columns + of_users
    listed = (c.name for c in columns if c.kind in ("categorical", "multi-valued"))
    offered = dict.fromkeys(["item", *["user"] * by_id, *listed])
    for name in (splitting.hash_buckets or {}).keys() - offered.keys():
        why = " Hashed users need a user column, and can't have text." * (name == "user")
        raise InputError(
            f"The setting hash_buckets names {name!r}. Choose among: {', '.join(offered)}.{why}"
        )


def _fitted(column: Column, buckets: int = 0) -> tuple[Any, np.ndarray]:
    feature = column.fit(buckets=buckets)
    return feature, column.encode(feature)


def _check_columns(item_columns: list[Column], targets: list[Column]) -> None:
    names = [column.name for column in item_columns + targets]
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"The item table's column {name!r} has a name that is taken. Rename it."
            )
    if targets and not any(column.kind == "text" for column in item_columns):
        raise InputError(
            f"The setting {targets[0].name} trains the items' text encoder, and no text was read. "
            "Give an item table that has some, or use the vectors as item_vectors."
        )


def _tensor_name(column: str, number: int) -> str:
    """Return the column's name in the few characters that a SavedModel allows."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", column).strip("_")
    return name if name[:1].isalpha() else f"feature_{name or number}"


def _are_new(log: EventLog, training: np.ndarray, every_impression: bool) -> bool:
    """Return whether users seldom come back to an item, so that seen items can be excluded."""
    training = training[: blocks.ROWS]
    whole = every_impression or log.kind != "impressions"
    rows = training if whole else training[log.labels[training]]
    pairs = (log.users[rows].astype(np.int64) << 32) + log.items[rows]
    seen = np.ones(len(rows), bool)
    seen[np.unique(pairs, return_index=True)[1]] = False
    return bool(seen[log.labels[rows] & ~log.repeats[rows]].mean() < _RARE_REPEATS)
