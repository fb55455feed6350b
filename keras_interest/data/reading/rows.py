"""Turns a loaded log into arrays of the rows that can be used, and accounts for the others."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.clocks import last_true_time
from keras_interest.data.columns import Column
from keras_interest.data.log import SECOND, YEAR_1973
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import listed
from keras_interest.data.reading.values.ids import read_ids, read_numbered_ids
from keras_interest.data.reading.values.labels import read_labels, read_ratings, read_weights
from keras_interest.data.reading.values.times import NO_TIME, read_moments

_BY_ROW: tuple[str, ...] = ("users", "items", "times", "labels", "impressions", "repeats")
_BY_ROW += ("numbers", "types", "outcomes", "weights")


@dataclasses.dataclass
class Rows:
    """A log's parsed columns, with a value for every row of its table, and the rows that are kept.

    The rows are in blocks of whole users, and within one in the table's order.

    Attributes:
        table: The log. Its `dropped` gets the rows that aren't kept.
        roles: The column of each role.
        user_ids: The distinct users, or sessions; `item_ids` likewise.
        users: Each row's index among them; `items` likewise.
        times: Unix time in nanoseconds, or the place in the file.
        labels: Whether each row was clicked, liked, or of a type to predict.
        impressions: A number for each row's impression or order, where a column gives one.
        repeats: Whether each row may be a copy of an earlier one.
        kept: The indices of the rows that are kept, in their present order.
        numbers: Each row's number in the table.
        regrouping: What moved the table's rows into their blocks.
        types: Each row's type of event, where a column gives one.
        outcomes: All labels `(N, K)`, if there are several: 1, 0, or −1 where one is missing.
        weights: Each row's weight, where a column gives one.
    """

    table: Table
    roles: Mapping[str, str]
    user_ids: np.ndarray
    users: np.ndarray
    item_ids: np.ndarray
    items: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    repeats: np.ndarray
    kept: np.ndarray
    numbers: np.ndarray
    regrouping: blocks.Regrouping
    impressions: np.ndarray | None = None
    types: np.ndarray | None = None
    outcomes: np.ndarray | None = None
    weights: np.ndarray | None = None

    def by_block(self) -> Iterator[tuple[int, "Rows"]]:
        """Yield the first row and a view of each block that has kept rows."""
        for span in self.regrouping.spans:
            views = {n: v[span] for n in _BY_ROW if (v := getattr(self, n)) is not None}
            first, end = np.searchsorted(self.kept, [span.start, span.stop])
            if end > first:
                kept = self.kept[first:end] - span.start
                yield span.start, dataclasses.replace(self, **views, kept=kept)

    def files(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of the file that each of these rows came from."""
        return self.table.files(self.numbers[rows])

    def of_kept(self, values: Any) -> Any:
        """Return the kept rows of an array or a `Column` that is in the table's order."""
        if isinstance(values, Column):
            return dataclasses.replace(values, codes=self.of_kept(values.codes))
        return blocks.take(self.regrouping(values), self.kept)

    def drop(self, reason: str, faulty: np.ndarray) -> None:
        """Leave out the kept rows for which `faulty` holds."""
        if faulty.any():
            rows = blocks.apply(lambda kept, bad: self.numbers[kept[bad]], self.kept, faulty)
            columns = list(self.roles.values())
            cells = zip(columns, self.table.cells(rows.min(), columns), strict=True)
            shown = ", ".join(f"{column} {cell!r:.40}" for column, cell in cells)
            self.table.dropped.add(
                reason, len(rows), f"{self.table.where(rows.min())}, with {shown}"
            )
            self.kept = blocks.apply(lambda kept, bad: kept[~bad], self.kept, faulty)
        if not len(self.kept):
            why = self.table.dropped.listed()
            raise self.table.error(f"Every row was dropped ({why}). Check the columns.")


def read_rows(table: Table) -> Rows:
    """Parse each role's column, and keep the rows in which all of them can be read."""
    roles = table.roles.column_of
    user_ids, users = read_ids(table, roles[table.roles.actor])
    item_ids, items = read_ids(table, roles["item"])
    count = len(items)
    given = {"users": users, "items": items, "numbers": blocks.numbers(count)}
    if "time" in roles:
        given["times"] = read_moments(table, roles["time"], roles.get("offset"))
    else:
        given["times"] = blocks.numbers(count)
    if len(labels := table.roles.labels) > 1:
        columns = [read_labels(table, column, optional=True) for column in labels]
        given["labels"], given["outcomes"] = blocks.each_joined(blocks.each(_outcomes, *columns))
    else:
        given["labels"] = _labels(table)
    if request := roles.get("impression") or roles.get("order"):
        given["impressions"] = read_numbered_ids(table, request)
    if "type" in roles:
        given["types"] = table.codes(f"lower({table.ref(roles['type'])})")
    if "weight" in roles:
        weights = read_weights(table, roles["weight"])
        given["weights"] = blocks.apply(lambda some: some.astype(np.float32), weights)

    regrouping = _by_user(users, len(user_ids))
    arrays: dict[str, Any] = {name: regrouping(values) for name, values in given.items()}
    arrays |= {"repeats": np.zeros(count, bool), "kept": blocks.numbers(count)}
    rows = Rows(table, roles, user_ids=user_ids, item_ids=item_ids, regrouping=regrouping, **arrays)
    _drop_faulty(rows)
    return rows


def _drop_faulty(rows: Rows) -> None:
    """Drop the rows that lack an id, have an unreadable value, or come from a wrong clock."""
    faults: dict[str, tuple[Callable[[np.ndarray], np.ndarray], np.ndarray | None]] = {
        f"missing {rows.table.roles.actor}": ((rows.user_ids == "").__getitem__, rows.users),
        "missing item": ((rows.item_ids == "").__getitem__, rows.items),
        "unreadable time": (lambda some: some == NO_TIME, rows.times),
        f"unreadable {'rating' if 'rating' in rows.roles else 'label'}": (np.isnan, rows.labels),
        "unreadable weight": (np.isnan, rows.weights),
    }
    for reason, (is_faulty, values) in faults.items():
        if values is not None and (faulty := blocks.apply(is_faulty, values)).any():
            rows.drop(reason, blocks.take(faulty, rows.kept))
    if "time" in rows.roles and rows.times.max() >= YEAR_1973:
        some = blocks.thinned(rows.kept)
        last = last_true_time(rows.times[some] // SECOND, rows.users[some])
        rows.drop("wrong clock", blocks.apply(lambda r: rows.times[r] // SECOND > last, rows.kept))


def _by_user(users: np.ndarray, count: int) -> blocks.Regrouping:
    offsets = np.r_[0, np.cumsum(blocks.counts(users, count))]
    ends = [span.stop for span in blocks.whole_spans(offsets)]
    block_of_user = np.searchsorted(ends, offsets[:-1], "right").astype(np.uint16)
    return blocks.Regrouping(blocks.take(block_of_user, users), len(ends))


def _outcomes(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the main label, which is NaN in a row that can't be used, and all labels `(N, K)`."""
    outcomes = np.stack(columns, axis=1)
    unread = np.isnan(outcomes).any(axis=1) | (outcomes < 0).all(axis=1)
    return np.where(unread, np.nan, outcomes[:, 0] > 0), np.nan_to_num(outcomes).astype(np.int8)


def _labels(table: Table) -> np.ndarray:
    roles, threshold = table.roles.column_of, table.reading.like_threshold
    if "label" in roles:
        return read_labels(table, roles["label"])
    if threshold is not None:
        ratings = read_ratings(table, roles["rating"])
        return blocks.apply(lambda r: np.where(np.isnan(r), np.nan, r >= threshold), ratings)
    if not (wanted := [name.lower() for name in table.reading.target_events]):
        return blocks.apply(np.copy, np.broadcast_to(np.float16(1), len(table)))
    types, codes = table.coded(f"lower({table.ref(roles['type'])})")
    # An absent type was misspelt, but a later log may well lack one.
    for name in (name for name in wanted if name not in types and not table.earlier):
        raise table.error(
            f"No event in column {roles['type']!r} is of the type {name!r}. Choose target_events "
            f"among {listed(types[types != ''].tolist())}."
        )
    return blocks.take(np.isin(types, wanted).astype(np.float16), codes)
