"""Finds events' ranks among many items, without sorting those."""

from typing import NamedTuple

import numpy as np

from keras_interest.evaluation.ranking import COVERED, Places
from keras_interest.recommending.scoring import score_slates
from keras_interest.recommending.searching import Search, highest
from keras_interest.recommending.two_stage import Ranking
from keras_interest.schema.features import PADDING


class FixedOrder:
    """One score for each item, as a baseline has, sorted once."""

    def __init__(self, scores: np.ndarray) -> None:
        self.scores, self.order = scores, np.argsort(-scores, kind="stable")
        self.negated = -scores[self.order]


class PoolScores(NamedTuple):
    """Some events, with a score for each item of the pool.

    The events of one request, such as an order's lines, share their inputs and are scored once.

    Attributes:
        firsts: The first event of each request. `inputs` has a row for each of these.
        requests: Each event's index among those.
        scores: `(B, N)`: −∞ for an item that is barred, and ∞ for one that has none.
        barred: The rows and the columns of the barred items.
        own: Each event's column, or −1 where the first stage never gives its item.
        targets: Each event's item, which may be one that only signals know.
    """

    rows: np.ndarray
    firsts: np.ndarray
    requests: np.ndarray
    inputs: dict[str, np.ndarray]
    pool: np.ndarray
    scores: np.ndarray
    barred: tuple[np.ndarray, np.ndarray]
    own: np.ndarray
    targets: np.ndarray

    @property
    def allowed(self) -> np.ndarray:
        """How many items each event is ranked among."""
        return len(self.pool) - np.bincount(self.barred[0], minlength=len(self.rows))

    def places(self, best: Ranking) -> Places:
        """Return where the scores put each event. `best` are the items that come first by them."""
        own = np.take_along_axis(self.scores, self.own[:, None], axis=1)
        ahead, tied = (np.count_nonzero(x, axis=1) for x in (self.scores > own, self.scores == own))
        found = (self.own >= 0) & np.isfinite(own[:, 0])
        return self._placed(ahead, tied, found, best)

    def is_own(self, items: np.ndarray) -> np.ndarray:
        """Return whether each of a row's `items` is its event's own."""
        return items == self.targets[:, None]

    def best(self, count: int) -> Ranking:
        """Return the first stage's `count` best items for each event."""
        found = highest(self.scores[self.firsts], self.pool, count)
        return Ranking(*(values[self.requests] for values in found))

    def scored(self, search: Search, items: np.ndarray, every: bool = True) -> list[np.ndarray]:
        """Return `score_slates` of each event's `items`.

        No order of a list moves an item that isn't on it. So unless `every` list is wanted, those
        that hold no event's own item get zeros.
        """
        wanted = np.unique(self.requests[self.is_own(items).any(axis=1) | every])
        wanted = wanted if len(wanted) else self.requests[:1]
        inputs = {name: values[wanted] for name, values in self.inputs.items()}
        found = score_slates(search.model, search.schema, inputs, items[self.firsts[wanted]])
        logits = np.zeros((len(found), len(self.firsts), *found[0].shape[1:]), np.float32)
        logits[:, wanted] = found
        return list(logits[:, self.requests])

    def listed(self, items: np.ndarray) -> Places:
        """Return the places in lists that are best first. An item on no list has none."""
        is_own, ranking = self.is_own(items), Ranking(np.zeros(items.shape), items)
        found = is_own.sum(axis=1) > 0
        return self._placed(is_own.argmax(axis=1), np.ones_like(self.own), found, ranking)

    def reranked(self, places: Places, shortlist: Ranking) -> Places:
        """Change those places to the shortlist's new order. Other items keep theirs, behind it."""
        logits, is_own = shortlist.logits, self.is_own(shortlist.items)
        listed = is_own.any(axis=1)
        own = np.take_along_axis(logits, is_own.argmax(axis=1)[:, None], axis=1)
        behind = np.maximum(places.ahead, logits.shape[1])
        ahead = np.where(listed, np.sum(logits > own, axis=1), behind)
        left = np.maximum(places.ahead + places.tied - behind, 1)
        tied = np.where(listed, np.sum(logits == own, axis=1), left)
        found = np.where(listed, np.isfinite(own[:, 0]), places.found)
        return self._placed(ahead, tied, found, shortlist)

    def by(self, fixed: FixedOrder) -> Places:
        """Return the places under scores that are the same for every event."""
        scores, (rows, columns), count = fixed.scores, self.barred, len(self.rows)
        own = scores[self.own]
        ahead = np.searchsorted(fixed.negated, -own, "left")
        tied = np.searchsorted(fixed.negated, -own, "right") - ahead
        ahead -= np.bincount(rows[scores[columns] > own[rows]], minlength=count)
        tied -= np.bincount(rows[scores[columns] == own[rows]], minlength=count)
        first = fixed.order[: COVERED + len(scores) - self.allowed.min()]
        kept = np.argsort(np.isneginf(self.scores[:, first]), axis=1, kind="stable")
        best = Ranking(np.take_along_axis(self.scores, first[kept], 1), self.pool[first[kept]])
        return self._placed(ahead, tied, self.own >= 0, best)

    def _placed(
        self, ahead: np.ndarray, tied: np.ndarray, found: np.ndarray, best: Ranking
    ) -> Places:
        logits, items = (values[:, :COVERED] for values in best)
        first = items[np.isfinite(logits) & (items != PADDING)]
        has_rivals = self.allowed > (self.own >= 0)
        return Places(self.rows, has_rivals, ahead * found, np.where(found, tied, 1), found, first)
