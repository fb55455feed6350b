"""Counts pairs of items that are close together in one user's events, in bounded memory."""

from typing import Any

import numpy as np
from scipy import sparse

from keras_interest.schema.features import FIRST_ID, PADDING
from keras_interest.signals.events import Counter, Events, Tables

_DISTANCE = 10
# Past this many distinct pairs, each item keeps only its strongest ones. A pair takes 20 bytes.
_MOST_PAIRS = 20_000_000
# Only about this many of a log's latest events start pairs. More would mostly be dropped again.
_MOST_EVENTS = 10_000_000
_ROWS_AT_ONCE, _SORTED_AT_ONCE = 250_000, 1_000_000
# The counts are decayed once new pairs weigh the inverse of this, long before they would overflow.
_LEAST_DECAY = 1e-9


class PairCounter(Counter):
    """Keeps every pair's count, and renews the neighbours of only those items that have new pairs.

    A count is a complex number, so that one sparse matrix adds up both directions: the real part
    is for the column's item after the row's, and the imaginary part for the reverse.

    Args:
        events: The events.
        shape: The number of item indices, and of the neighbours that each keeps.
        half_life: The seconds in which a count halves, or None.
        within_requests: Whether to count pairs within one request, or else across requests.
    """

    def __init__(
        self, events: Events, shape: tuple[int, int], half_life: float | None, within_requests: bool
    ) -> None:
        self._events, self._within, self._rate = events, within_requests, 1 / (half_life or np.inf)
        self._square = shape[0], shape[0]
        self._start: Any = None
        # Adding to a sparse matrix copies it, so the latest counts gather in a small one first.
        self._counts, self._latest = self._empty(), self._empty()
        self._items = np.zeros(shape, np.int32)
        self._values = np.zeros((*shape, 1 if within_requests else 2), np.float32)
        self._changed, self._since = np.zeros(shape[0], bool), -np.inf
        if (count := np.count_nonzero(events.items)) > _MOST_EVENTS:
            some = np.random.default_rng(0).integers(len(events.items), size=_SORTED_AT_ONCE)
            some = some[events.items[some] != PADDING]
            self._since = np.quantile(self._recency(some), 1 - _MOST_EVENTS / count)

    def _recency(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' times, with a fraction that spreads those of one instant evenly."""
        return self._events.times(rows) + rows * 0.618034 % 1

    def advance(self, now: int) -> None:
        # Later pairs weigh more, which spares decaying all the earlier ones at each refresh.
        self._start = now if self._start is None else self._start
        self._now = now
        if self._decay < _LEAST_DECAY:
            self._counts, self._latest = self._counts * self._decay, self._latest * self._decay
            self._values, self._start = self._values * self._decay, now

    @property
    def _decay(self) -> float:
        return 2.0 ** ((self._start - self._now) * self._rate)

    def add(self, rows: np.ndarray) -> None:
        rows = self._events.positives(rows[self._recency(rows) >= self._since])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            pairs = self._pairs(rows[start : start + _ROWS_AT_ONCE])
            self._changed |= np.diff(pairs.indptr) > 0
            self._latest += pairs
            if self._latest.nnz > self._counts.nnz / 8:
                self._counts, self._latest = self._counts + self._latest, self._empty()
            most = max(_MOST_PAIRS // 2 // self._square[0], self._items.shape[1])
            if self._counts.nnz > max(_MOST_PAIRS, 1.25 * most * self._square[0]):
                every = self._in_parts(np.arange(self._square[0]))
                kept = [_pruned(self._counts[rows], most) for rows in every]
                self._counts = sparse.vstack(kept, format="csr")

    def tables(self) -> Tables:
        for changed in self._in_parts(np.flatnonzero(self._changed)):
            counts = (self._counts[changed] + self._latest[changed]).tocoo()
            kept, ranks = strongest(counts.row, _strength(counts.data), self._items.shape[1])
            self._items[changed], self._values[changed], self._changed[changed] = 0, 0, False
            places, data = (changed[counts.row[kept]], ranks), counts.data[kept]
            self._items[places] = counts.col[kept]
            self._values[places] = np.stack([data.real, data.imag], -1)[:, : self._values.shape[2]]
        return {"items": self._items, "values": self._values * self._decay}

    def _in_parts(self, items: np.ndarray) -> list[np.ndarray]:
        """Divide the items, so that sorting one part's pairs takes little memory."""
        parts = np.cumsum(np.diff(self._counts.indptr)[items]) // _SORTED_AT_ONCE
        return np.split(items, 1 + np.flatnonzero(np.diff(parts)))

    def _pairs(self, rows: np.ndarray) -> sparse.csr_array:
        events, distances = self._events, np.arange(1, _DISTANCE + 1)
        earlier = rows[:, None] - distances
        paired = earlier >= events.offsets[events.users_of(rows)][:, None]
        earlier = np.maximum(earlier, 0)
        paired &= (events.requests[earlier] == events.requests[rows][:, None]) == self._within
        firsts, seconds = events.items[earlier], events.items[rows][:, None]
        paired &= (firsts >= FIRST_ID) & (firsts != seconds)
        if events.outcomes is not None:
            paired &= events.outcomes[earlier, 0] > 0
        which, distance = np.nonzero(paired)
        # A clock that is far ahead gives its pairs no more than twice the weight of the latest.
        growth = np.minimum((events.times(rows) - self._now) * self._rate, 1)
        growth += (self._now - self._start) * self._rate
        weights = np.exp2(growth)[which] / np.sqrt(distances[distance])
        places = firsts[paired], seconds[which, 0]
        forward = sparse.csr_array((weights.astype(complex), places), self._square)
        return forward + forward.T * (1 if self._within else 1j)

    def _empty(self) -> sparse.csr_array:
        return sparse.csr_array(self._square, dtype=complex)


def _strength(counts: np.ndarray) -> np.ndarray:
    return counts.real + 0.5 * counts.imag


def _pruned(counts: sparse.csr_array, most: int) -> sparse.csr_array:
    pairs = counts.tocoo()
    kept = np.sort(strongest(pairs.row, _strength(pairs.data), most)[0])
    return sparse.csr_array((pairs.data[kept], (pairs.row[kept], pairs.col[kept])), pairs.shape)


def strongest(rows: np.ndarray, values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of each row's `most` largest positive values, and their ranks in the row.

    `rows` must be sorted. Of equal values, the first comes first.
    """
    # The bits of positive floats sort as the numbers do. The last few are only rounding.
    bits = (values.astype(np.float32).view(np.int32) + 128) >> 8
    order = np.argsort((rows.astype(np.int64) << 32) - bits, kind="stable")
    lengths = np.bincount(rows)
    ranks = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    return order[ranks < most], ranks[ranks < most]
