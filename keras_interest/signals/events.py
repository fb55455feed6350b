"""The events that signals count, and the interface of what counts them."""

from collections.abc import Mapping, Sequence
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
        vectors: The given vector of each item, from index 2 up, or None.
    """

    offsets: np.ndarray
    items: np.ndarray
    seconds: np.ndarray | None
    requests: np.ndarray
    learned: np.ndarray
    texts: Sequence[str] = ()
    vectors: np.ndarray | None = None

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
