"""The events that signals count, and the interface of what counts them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

Tables = Mapping[str, np.ndarray]


class Events(NamedTuple):
    """A log's rows, sorted by user and time, with what is known of its items.

    Attributes:
        offsets: User `u` owns the rows from `offsets[u]` to `offsets[u + 1]`.
        items: Each row's item index, or 0 for a row that is never counted.
        seconds: Each row's Unix time, or None if the log has no times.
        requests: The first row of each row's request, such as an order.
        learned: For each item index, the number of events that the ranker has learned.
        texts: The text of each item, from index 2 up.
        item_table: Each item feature's encoded values, from index 2 up.
        outcomes: In a log of impressions, each row's labels `(N, K)`: 1, 0, or −1 if missing.
        weights: Each row's weight there, if rows have any.
    """

    offsets: np.ndarray
    items: np.ndarray
    seconds: np.ndarray | None
    requests: np.ndarray
    learned: np.ndarray
    texts: Sequence[str] = ()
    item_table: Tables = MappingProxyType({})
    outcomes: np.ndarray | None = None
    weights: np.ndarray | None = None

    def positives(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the rows that a user chose. In a log without labels, that is all."""
        return rows if self.outcomes is None else rows[self.outcomes[rows, 0] > 0]

    def impressions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' labels `(N, K)` and weights."""
        labels = np.ones((len(rows), 1)) if self.outcomes is None else self.outcomes[rows]
        return labels, np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def times(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows' times. In a log without any, every row has the time 0."""
        return np.zeros(len(rows), np.int64) if self.seconds is None else self.seconds[rows]

    def users_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of each row's user."""
        return np.searchsorted(self.offsets, rows, side="right") - 1


class Counter:
    """Counts events a few rows at a time, and gives a signal's tables for those counted so far.

    This base class counts nothing, and gives fixed tables once.
    """

    def __init__(self, tables: Tables | None = None) -> None:
        self._fixed = tables or {}

    def add(self, rows: np.ndarray) -> None:
        """Count these sorted rows too. Their users' earlier rows have been counted."""

    def advance(self, now: int) -> None:
        """Move on to this time, before the events up to it are added. It never goes back."""

    def tables(self) -> Tables:
        """Return, by name, each table that has changed since the last call."""
        changed, self._fixed = self._fixed, {}
        return changed
