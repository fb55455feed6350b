"""Turns a loaded log into arrays of the rows that can be used, and accounts for the others."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

import numpy as np

from keras_interest.data.log import label_role
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.data.reading.values.labels import (
    read_labels,
    read_optional_labels,
    read_ratings,
    read_weights,
)
from keras_interest.data.reading.values.times import NO_TIME, read_offsets


@dataclasses.dataclass
class Rows:
    """A log's roles, with a value for each row of its table, and the rows that are kept.

    Attributes:
        table: The log. Its `dropped` gets the rows that aren't kept.
        roles: The column of each role.
        user_ids: The distinct users, or sessions; `item_ids` likewise.
        users: Each row's index among them; `items` likewise.
        times: Unix time in nanoseconds, or the place in the file.
        labels: Whether each row was clicked, liked, or of a type to predict.
        impressions: A number for each row's impression, where a column gives one.
        repeats: Whether each row may be a copy of an earlier one.
        kept: Numbers of rows.
        outcomes: Of several labels, `(N, K)`: 1, 0, or −1 where one is missing.
        weights: Where a column gives them.
    """

    table: Table
    roles: Mapping[str, str]
    user_ids: np.ndarray
    users: np.ndarray
    item_ids: np.ndarray
    items: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    impressions: np.ndarray | None
    repeats: np.ndarray
    kept: np.ndarray
    outcomes: np.ndarray | None = None
    weights: np.ndarray | None = None

    def drop(self, reason: str, faulty: np.ndarray) -> None:
        """Leave out the kept rows for which `faulty` holds."""
        if faulty.any():
            rows, columns = self.kept[faulty], list(self.roles.values())
            cells = zip(columns, self.table.cells(rows.min(), columns), strict=True)
            shown = ", ".join(f"{column} {cell!r:.40}" for column, cell in cells)
            self.table.dropped.add(
                reason, len(rows), f"{self.table.where(rows.min())}, with {shown}"
            )
            self.kept = self.kept[~faulty]
        if not len(self.kept):
            why = "; ".join(f"{r}: {count:,}" for r, count in self.table.dropped.counts.items())
            raise self.table.error(
                f"Every row was dropped ({why}). Check the columns, or lower the settings "
                "min_user_events and min_item_events."
            )

    def drop_rare(self, min_user_events: int, min_item_events: int) -> None:
        """Leave out users and items with fewer events, until none is left that has."""
        minimums = {"user": (self.users, min_user_events), "item": (self.items, min_item_events)}
        before = -1
        while len(self.kept) != before:
            before = len(self.kept)
            for role, (codes, minimum) in minimums.items():
                rare = (np.bincount(codes[self.kept]) < minimum)[codes[self.kept]]
                self.drop(f"{role} with under {minimum} events", rare)


def read_rows(
    table: Table,
    roles: Mapping[str, str],
    read_times: Callable[[str], np.ndarray],
    like_threshold: float | None,
    target_events: Collection[str],
    earlier: Mapping[str, str] | None,
) -> Rows:
    """Parse each role's column, and keep the rows in which all of them can be read."""
    actor = "user" if "user" in roles else "session"
    user_ids, users = read_ids(table, roles[actor])
    item_ids, items = read_ids(table, roles["item"])
    everything = np.arange(len(items))
    times = read_times(roles["time"]) if "time" in roles else everything.copy()
    if "offset" in roles:
        offsets = read_offsets(table, roles["offset"])
        times = np.where((times == NO_TIME) | (offsets == NO_TIME), NO_TIME, times + offsets)
    outcomes = None
    if (count := sum(role.startswith("label") for role in roles)) > 1:
        columns = (roles[label_role(number)] for number in range(count))
        outcomes = np.stack(
            [read_optional_labels(table, column, earlier) for column in columns], axis=1
        )
        unread = np.isnan(outcomes).any(axis=1) | (outcomes < 0).all(axis=1)
        labels = np.where(unread, np.nan, outcomes[:, 0] > 0)
    else:
        labels = _labels(table, roles, like_threshold, target_events, len(items))
    shown = _impressions(table, roles["impression"]) if "impression" in roles else None

    arrays = user_ids, users, item_ids, items, times, labels, shown
    rows = Rows(table, roles, *arrays, repeats=np.zeros(len(items), bool), kept=everything)
    faults = {
        f"missing {actor}": (user_ids == "")[users],
        "missing item": (item_ids == "")[items],
        "unreadable time": times == NO_TIME,
        f"unreadable {'rating' if 'rating' in roles else 'label'}": np.isnan(labels),
    }
    if outcomes is not None:
        rows.outcomes = np.nan_to_num(outcomes).astype(np.int8)
    if "weight" in roles:
        rows.weights = read_weights(table, roles["weight"]).astype(np.float32)
        faults["unreadable weight"] = np.isnan(rows.weights)
    for reason, faulty in faults.items():
        rows.drop(reason, faulty[rows.kept])
    return rows


def _impressions(table: Table, column: str) -> np.ndarray:
    """A row without an impression id is on its own."""
    ids, codes = read_ids(table, column)
    return np.where((ids == "")[codes], len(ids) + np.arange(len(codes)), codes)


def _labels(
    table: Table,
    roles: Mapping[str, str],
    like_threshold: float | None,
    target_events: Collection[str],
    rows: int,
) -> np.ndarray:
    if "label" in roles:
        return read_labels(table, roles["label"])
    if like_threshold is not None:
        ratings = read_ratings(table, roles["rating"])
        return np.where(np.isnan(ratings), np.nan, ratings >= like_threshold)
    if not target_events:
        return np.ones(rows, np.float16)
    types, codes = table.coded(f"lower({table.ref(roles['type'])})")
    return np.isin(types, [name.lower() for name in target_events]).astype(np.float16)[codes]


def check_types(table: Table, column: str, target_events: Collection[str]) -> None:
    """Raise if a type to predict is absent, as a misspelt one is."""
    (types,) = table.one(f"list(DISTINCT lower({table.ref(column)}))")
    for name in (name.lower() for name in target_events if name.lower() not in types):
        raise table.error(
            f"No event in column {column!r} is of the type {name!r}. Choose target_events "
            f"among {listed(sorted(filter(None, types)))}."
        )
