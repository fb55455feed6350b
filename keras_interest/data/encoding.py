"""Fits a schema to a log's training split, and encodes the log with it."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import Column
from keras_interest.data.histories import keeps_every_impression
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.reading.vectors import ITEM_VECTORS
from keras_interest.data.schema_growing import event_values, with_rows
from keras_interest.data.texts import REVIEWS, fit_texts, gather_reviews
from keras_interest.errors import InputError
from keras_interest.schema.features import FIRST_ID, Feature, HashedVocabulary, Numeric, Vocabulary
from keras_interest.schema.inputs import candidate_input, event_input
from keras_interest.schema.schema import Schema, taken_names
from keras_interest.schema.tasks import NEXT_ITEM, OTHER_OUTPUTS, Task
from keras_interest.settings.sections import Splitting

# Excluding seen items may cost at most this share of the events to predict.
_RARE_REPEATS = 0.01


@dataclasses.dataclass(frozen=True)
class Encoded:
    """A log's schema and feature values.

    Attributes:
        schema: Fitted to the training split.
        user_ids: The log's users, then the user table's others.
        features: Encoded values by input name.
        reviewed: The rows whose reviews are in the schema's tables.
    """

    schema: Schema
    user_ids: list[str]
    features: dict[str, np.ndarray]
    reviewed: np.ndarray


def encode(log: EventLog, training: np.ndarray, splitting: Splitting) -> Encoded:
    """Vocabularies, counts and scales come from the `training` rows and the side tables only."""
    items, counts = _catalogue(log, training)
    item_columns = _joined(log.item_table, items.values)
    targets: list[Column] = []
    for name, table in log.item_vectors.items():
        (item_columns if name == ITEM_VECTORS else targets).extend(_joined(table, items.values))

    user_ids = list(log.user_ids)
    if log.user_table:
        user_ids += sorted(set(log.user_table.ids) - set(user_ids))
    user_columns = _joined(log.user_table, user_ids)
    user_counts = blocks.counts(log.users, len(log.user_ids), training)
    trained_users, user_counts = np.flatnonzero(user_counts), user_counts[user_counts > 0]

    anonymous, reviewed = log.roles.actor != "user", [np.zeros(0, int)]
    if log.reviews is not None:
        sides = [(item_columns, log.items, log.item_ids, items.values)]
        sides += [] if anonymous else [(user_columns, log.users, log.user_ids, tuple(user_ids))]
        for columns, owners, owner_ids, ids in sides:
            texts, rows = gather_reviews(log, owners, training, splitting.review_tokens)
            by_id = {owner_ids[owner]: joined for owner, joined in texts.items()}
            cells = np.array([by_id.get(id_, "") for id_ in ids], object)
            columns.append(Column(REVIEWS, "text", cells, np.arange(len(ids))))
            reviewed.append(rows)
    _check_columns(item_columns, targets)
    of_rows = [*log.event_columns, *log.context_columns, *log.candidate_columns]
    buckets = _buckets(splitting, item_columns + of_rows, user_columns, anonymous)

    # Text is joined by id inside the model, so then users without events need an index too.
    common = user_counts >= (1 if "user" in buckets else splitting.min_count)
    users, user_counts = trained_users[common], user_counts[common]
    user_texts = [c for c in user_columns if c.kind == "text"]
    if user_texts:
        users = np.r_[users, np.setdiff1d(np.arange(len(user_ids)), users)]
    item_texts = [c for c in item_columns if c.kind == "text"]
    fitted = fit_texts(item_texts + [column.take(users) for column in user_texts], splitting)
    of_users = fitted[len(item_texts) :]
    of_items = [_fitted(c, buckets.get(c.name, 0)) for c in item_columns if c.kind != "text"]
    of_items += fitted[: len(item_texts)]
    of_targets = list(map(_fitted, targets))

    tasks, every = _tasks(log), keeps_every_impression(log, splitting.history_events)
    history_labels = list(_history_labels(log, tasks, training)) if every else []
    # With a mean of 1, an event counts as liked where a request doesn't say.
    event_features: list[Feature] = [Numeric("liked", mean=1.0)] if log.kind == "ratings" else []
    names = {event_input(feature.name) for feature in (*event_features, *history_labels)}
    fit = functools.partial(_fit, names, splitting.min_count, buckets)
    event_features += fit(log.event_columns, training, event_input)
    profiles = [column for column in user_columns if column.kind != "text"]
    user_features = fit(profiles, trained_users)
    requests = training if log.history_lengths is None else training[log.logged[training]]
    shown_in = np.zeros(0)
    if log.positions is not None:
        shown_in = np.unique(blocks.apply(np.unique, blocks.take(log.positions, requests)))

    exclude_seen = splitting.exclude_seen
    schema = Schema(
        items=items,
        item_features=[feature for feature, _ in of_items],
        item_table={feature.name: cells for feature, cells in of_items + of_targets},
        item_counts=counts,
        **({} if anonymous else _users([user_ids[u] for u in users], user_counts, buckets)),
        user_features=user_features,
        context_features=fit(log.context_columns, requests),
        event_features=event_features,
        max_history=splitting.max_history,
        has_times=log.has_times,
        exclude_seen=_are_new(log, training, every) if exclude_seen is None else exclude_seen,
        item_targets=[feature for feature, _ in of_targets],
        user_texts=[feature for feature, _ in of_users],
        user_table={feature.name: cells for feature, cells in of_users},
        tasks=tasks,
        candidate_features=fit(log.candidate_columns, requests, candidate_input),
        history_labels=history_labels,
        positions=[int(position) for position in shown_in[np.isfinite(shown_in)]],
        ready_histories=log.history_lengths is not None,
        min_count=splitting.min_count,
        item_buckets=buckets.get("item", 0),
    )
    schema = with_rows(schema)
    values = event_values(schema, log)
    values |= {f.name: column.encode(f) for f, column in zip(user_features, profiles, strict=True)}
    return Encoded(schema, user_ids, values, np.concatenate(reviewed))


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
    """The table's columns, with a row for each of these ids."""
    if table is None:
        return []
    rows = table.rows_of(ids)
    return [column.take(rows) for column in table.columns]


def _buckets(
    splitting: Splitting, columns: list[Column], of_users: list[Column], anonymous: bool
) -> Mapping[str, int]:
    """The setting, checked."""
    buckets = splitting.hash_buckets or {}
    by_id = [] if anonymous or any(column.kind == "text" for column in of_users) else ["user"]
    listed = (c.name for c in columns + of_users if c.kind in ("categorical", "multi-valued"))
    offered = dict.fromkeys(["item", *by_id, *listed])
    for name in buckets.keys() - offered.keys():
        why = " Hashed users need a user column, and can't have text." * (name == "user")
        raise InputError(
            f"The setting hash_buckets names {name!r}. Choose among: {', '.join(offered)}.{why}"
        )
    return buckets


def _users(ids: list[str], counts: np.ndarray, buckets: Mapping[str, int]) -> dict[str, Any]:
    """A schema's fields for these users, of whom the first have `counts`."""
    users = HashedVocabulary(buckets["user"]) if "user" in buckets else Vocabulary(ids)
    indices = (
        users.encode(ids[: len(counts)]) if "user" in buckets else FIRST_ID + np.arange(len(counts))
    )
    totals = np.bincount(indices, counts, users.size)[FIRST_ID:].astype(np.int64)
    return {"users": users, "user_counts": totals} if users else {}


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


def _catalogue(log: EventLog, training: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Training's items, commonest first, then the item table's others; and their counts."""
    counts = blocks.counts(log.items, len(log.item_ids), training)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(order) < 2:
        raise InputError(
            f"{log.source}: The training split has only one item, so there is nothing to rank. "
            "Check which column is the item, with the setting item_column."
        )
    trained = list(log.item_ids[order])
    others = sorted(set(log.item_table.ids) - set(trained)) if log.item_table else []
    return Vocabulary(trained + others), np.pad(counts[order], (0, len(others)))


def _fit(
    names: set[str],
    min_count: int,
    buckets: Mapping[str, int],
    columns: list[Column],
    rows: np.ndarray,
    input_name: Callable[[str], str] = str,
) -> list[Feature]:
    """Fit a feature to each column's `rows`, and add its input's name to the others' `names`."""
    features = []
    for column in columns:
        name = _tensor_name(column.name, len(names))
        while input_name(name) in {*taken_names(), *names}:
            name += "_feature"
        names.add(input_name(name))
        renamed = dataclasses.replace(column, name=name)
        features.append(renamed.fit(rows, min_count, buckets.get(column.name, 0)))
    return features


def _tensor_name(column: str, number: int) -> str:
    """A SavedModel allows few characters in one."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", column).strip("_")
    return name if name[:1].isalpha() else f"feature_{name or number}"


def _are_new(log: EventLog, training: np.ndarray, every_impression: bool) -> bool:
    """Whether the positives to predict are seldom of an item that their history has."""
    training = training[: blocks.ROWS]
    whole = every_impression or log.kind != "impressions"
    rows = training if whole else training[log.labels[training]]
    pairs = (log.users[rows].astype(np.int64) << 32) + log.items[rows]
    seen = np.ones(len(rows), bool)
    seen[np.unique(pairs, return_index=True)[1]] = False
    return bool(seen[log.labels[rows] & ~log.repeats[rows]].mean() < _RARE_REPEATS)
