"""Finds events' ranks among many items, without sorting those."""

from typing import NamedTuple

import numpy as np

from keras_interest.evaluation.ranking import COVERED, Places


class FixedOrder:
    """One score for each item, as a baseline has, sorted once."""

    def __init__(self, scores: np.ndarray) -> None:
        self.scores, self.order = scores, np.argsort(-scores, kind="stable")
        self.negated = -scores[self.order]


class PoolScores(NamedTuple):
    """Some events, with a score for each item of the pool.

    Attributes:
        scores: `(B, N)`: −∞ for an item that is barred, and ∞ for one that has none.
        barred: The rows and the columns of those.
        own: Each event's column, or −1 where its item is never recommended.
    """

    rows: np.ndarray
    inputs: dict[str, np.ndarray]
    pool: np.ndarray
    scores: np.ndarray
    barred: tuple[np.ndarray, np.ndarray]
    own: np.ndarray

    @property
    def allowed(self) -> np.ndarray:
        """How many items each event is ranked among."""
        return len(self.pool) - np.bincount(self.barred[0], minlength=len(self.rows))

    def places(self, best: np.ndarray) -> Places:
        """Where the scores put each event. `best` are the columns that come first."""
        own = np.take_along_axis(self.scores, self.own[:, None], axis=1)
        ahead, tied = (np.count_nonzero(x, axis=1) for x in (self.scores > own, self.scores == own))
        found = (self.own >= 0) & np.isfinite(own[:, 0])
        return self._placed(ahead, tied, found, best)

    def reranked(
        self, places: Places, columns: np.ndarray, rough: np.ndarray, fine: np.ndarray
    ) -> Places:
        """Those places, once the first `columns` go by their `fine` scores and not the `rough`."""
        fine = np.where(np.isneginf(rough), -np.inf, np.where(np.isnan(fine), np.inf, fine))
        is_own = columns == self.own[:, None]
        listed = is_own.any(axis=1)
        own = np.take_along_axis(fine, is_own.argmax(axis=1)[:, None], axis=1)
        behind = np.maximum(places.ahead, columns.shape[1])
        ahead = np.where(listed, np.sum(fine > own, axis=1), behind)
        tied = np.where(listed, np.sum(fine == own, axis=1), places.ahead + places.tied - behind)
        found = (self.own >= 0) & np.where(listed, np.isfinite(own[:, 0]), places.found)
        order = np.argsort(-fine, axis=1, kind="stable")
        return self._placed(ahead, tied, found, np.take_along_axis(columns, order, axis=1))

    def by(self, fixed: FixedOrder) -> Places:
        """The places under scores that are the same for every event."""
        scores, (rows, columns), count = fixed.scores, self.barred, len(self.rows)
        own = scores[self.own]
        ahead = np.searchsorted(fixed.negated, -own, "left")
        tied = np.searchsorted(fixed.negated, -own, "right") - ahead
        ahead -= np.bincount(rows[scores[columns] > own[rows]], minlength=count)
        tied -= np.bincount(rows[scores[columns] == own[rows]], minlength=count)
        first = fixed.order[: COVERED + len(scores) - self.allowed.min()]
        kept = np.argsort(np.isneginf(self.scores[:, first]), axis=1, kind="stable")
        return self._placed(ahead, tied, self.own >= 0, first[kept])

    def _placed(
        self, ahead: np.ndarray, tied: np.ndarray, found: np.ndarray, best: np.ndarray
    ) -> Places:
        best = best[:, :COVERED]
        shown = np.isfinite(np.take_along_axis(self.scores, best, axis=1))
        has_rivals = self.allowed > (self.own >= 0)
        first = self.pool[best][shown]
        return Places(self.rows, has_rivals, ahead * found, np.where(found, tied, 1), found, first)
