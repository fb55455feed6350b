"""Turns a loaded log into arrays of the rows that can be used, and accounts for the others."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from keras_interest.data import values
from keras_interest.data.names import listed
from keras_interest.data.tables import Table
from keras_interest.data.times import read_offsets, read_times


@dataclasses.dataclass
class Rows:
    """A log's roles, with a value for each row of its table, and the rows that are kept.

    Attributes:
        table: The log. Its `dropped` gets the rows that aren't kept.
        roles: The column of each role.
        user_ids: The distinct users, or sessions; `item_ids` likewise.
        users: Each row's index among them; `items` likewise.
        times: Unix seconds, or the place in the file.
        labels: Whether each row was clicked, liked, or of a type to predict.
        kept: Numbers of rows, sorted by user and time.
    """

    table: Table
    roles: Mapping[str, str]
    user_ids: np.ndarray
    users: np.ndarray
    item_ids: np.ndarray
    items: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    kept: np.ndarray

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

    def duplicates(self) -> np.ndarray:
        """Whether each kept row equals an earlier one in every role."""
        repeats = np.zeros(len(self.kept), bool)
        # Only rows that share a user's instant can, and most logs have few.
        tied = (np.diff(self.users[self.kept]) == 0) & (np.diff(self.times[self.kept]) == 0)
        if len(places := np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])):
            others = [self.roles[role] for role in ("type", "impression") if role in self.roles]
            keys = [self.labels, *(self.table.coded(self.table.ref(c))[1] for c in others)]
            keys = [key[self.kept[places]] for key in (*keys, self.items, self.times, self.users)]
            order = np.lexsort(keys)
            same = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
            repeats[places[order[1:][same]]] = True
        return repeats


def read_rows(
    table: Table,
    roles: Mapping[str, str],
    time_format: str | None,
    day_first: bool | None,
    like_threshold: float | None,
    target_events: Collection[str],
) -> Rows:
    """Parse each role's column, and keep the rows in which all of them can be read."""
    actor = "user" if "user" in roles else "session"
    _drop_repeated_headers(table, roles)
    user_ids, users = table.ids(roles[actor])
    item_ids, items = table.ids(roles["item"])
    times = np.arange(len(items), dtype=np.float64)
    if "time" in roles:
        times = read_times(table, roles["time"], time_format, day_first)
    if "offset" in roles:
        times += read_offsets(table, roles["offset"])
    labels = _labels(table, roles, like_threshold, target_events, len(items))

    rows = Rows(
        table, roles, user_ids, users, item_ids, items, times, labels, np.arange(len(items))
    )
    faults = {
        f"missing {actor}": (user_ids == "")[users],
        "missing item": (item_ids == "")[items],
        "unreadable time": np.isnan(times),
        f"unreadable {'rating' if 'rating' in roles else 'label'}": np.isnan(labels),
    }
    for reason, faulty in faults.items():
        rows.drop(reason, faulty[rows.kept])
    # The sort is stable, so ties keep file order.
    rows.kept = rows.kept[np.lexsort((times[rows.kept], users[rows.kept]))]
    return rows


def _drop_repeated_headers(table: Table, roles: Mapping[str, str]) -> None:
    """Files that were joined end to end have one for each."""
    names = {"item": roles["item"], "actor": roles.get("user") or roles["session"]}
    # Each file may have begun with a byte-order mark.
    header = " AND ".join(
        f"ltrim({table.ref(name)}, chr(65279)) IN (${key}, ${key} || ':token')"
        for key, name in names.items()
    )
    table.delete("repeated header", header, **names)


def _labels(
    table: Table,
    roles: Mapping[str, str],
    like_threshold: float | None,
    target_events: Collection[str],
    rows: int,
) -> np.ndarray:
    if "label" in roles:
        return values.read_labels(table, roles["label"])
    if like_threshold is not None:
        ratings = values.read_ratings(table, roles["rating"])
        return np.where(np.isnan(ratings), np.nan, ratings >= like_threshold)
    if not target_events:
        return np.ones(rows, np.float16)
    types, codes = table.coded(f"lower({table.ref(roles['type'])})")
    wanted = [name.lower() for name in target_events]
    for name in (name for name in wanted if name not in types):
        raise table.error(
            f"No event in column {roles['type']!r} is of the type {name!r}. Choose target_events "
            f"among {listed(list(filter(None, types)))}."
        )
    return np.isin(types, wanted).astype(np.float16)[codes]
