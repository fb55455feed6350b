"""Draws negative items for samples."""

import dataclasses
import functools

import numpy as np

from keras_interest.data.random_bits import fractions, random_bits
from keras_interest.data.timeline import Timeline
from keras_interest.schema.features import PADDING, UNKNOWN

# For each negative. Without a bound, a user who has seen most items would cost their square.
_MOST_DRAWS = 128


@dataclasses.dataclass(frozen=True)
class NegativeSampler:
    """Draws distinct items from `pool`, never a row's own item.

    Each is as likely as its entry in `weights` says; by default all are equally likely.

    A row's draws depend on the row and the seed alone, not on the batch that it is in. So every
    model is measured against the same negatives, whatever its batch size or history length.
    """

    timeline: Timeline
    pool: np.ndarray
    exclude_seen: bool
    weights: np.ndarray | None = None

    def allowed(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each of `items` `(B, N)` may be a negative for its row."""
        allowed = items != self.timeline.items[rows][:, None]
        return allowed & ~self.timeline.has_seen(rows, items) if self.exclude_seen else allowed

    def draw(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return `(B, count)` items, padded where fewer are allowed."""
        draws = self._draws(rows, count + count // 2 + 8, seed)
        negatives = self.first_allowed(rows, draws, count)

        # Those who have seen much of the pool draw more: all of a small one, in a random order.
        short, most = negatives[:, -1] == PADDING, _MOST_DRAWS * count
        if short.any() and len(self.pool) > most:
            negatives[short] = self.first_allowed(
                rows[short], self._draws(rows[short], most, seed), count
            )
        elif short.any():
            keys = random_bits(seed, rows[short], len(self.pool))
            if self.weights is not None:
                keys = -np.log(fractions(keys)) / self.weights  # Heavy items tend to come first.
            indices = np.argsort(keys, axis=1)
            negatives[short] = self.first_allowed(rows[short], self.pool[indices], count)
        return negatives

    def _draws(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        bits = random_bits(seed, rows, count)
        if self.weights is None:
            return self.pool[bits % np.uint64(len(self.pool))]
        return self.pool[np.searchsorted(self._edges, fractions(bits))]

    def draw_for_all(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Return `count` sorted items for a whole batch to share, or all that there are."""
        random = np.random.default_rng([seed, rows[0]])
        shares = None if self.weights is None else self.weights / self.weights.sum()
        return np.sort(random.choice(self.pool, min(count, len(self.pool)), False, shares))

    def allowed_among(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each row may take each of the same sorted `items` as a negative."""
        allowed = items != self.timeline.items[rows][:, None]
        if self.exclude_seen:
            # Each row looks the fewer up among the more: its user's items, or the given ones.
            users, offsets = self.timeline.users_of(rows), self.timeline.offsets
            heavy = offsets[users + 1] - offsets[users] > len(items)
            light = np.flatnonzero(~heavy)
            allowed[heavy] = self.allowed(rows[heavy], items[None])
            indices, seen = self.timeline.seen_items(rows[light])
            columns = np.minimum(np.searchsorted(items, seen), len(items) - 1)
            found = items[columns] == seen
            allowed[light[indices[found]], columns[found]] = False
        return allowed

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        """Where one item's share of (0, 1) ends and the next one's starts."""
        totals = np.cumsum(np.asarray(self.weights, np.float64))
        return totals[:-1] / totals[-1]

    def first_allowed(self, rows: np.ndarray, draws: np.ndarray, count: int) -> np.ndarray:
        """Return each row's first `count` distinct `draws` that are allowed, padded."""
        order = np.argsort(draws, axis=1, kind="stable")
        fresh = np.diff(np.take_along_axis(draws, order, axis=1), axis=1, prepend=-1) != 0
        usable = np.empty_like(fresh)
        np.put_along_axis(usable, order, fresh, axis=1)
        usable &= self.allowed(rows, draws)

        slots = np.cumsum(usable, axis=1) - 1
        usable &= slots < count
        negatives = np.full((len(rows), count), PADDING, np.int32)
        negatives[np.nonzero(usable)[0], slots[usable]] = draws[usable]
        return negatives


@dataclasses.dataclass(frozen=True)
class MatchedSampler(NegativeSampler):
    """For evaluation: draws negatives that training knew as well as it knew the row's own item.

    Otherwise a model would gain, or lose, by merely telling trained items from cold-start ones. A
    cold-start item meets the others of the pool, and trained ones where those are too few. An
    unknown item meets unknown ones, and so ties with them.

    Attributes:
        trained: Whether each item index occurs in training.
    """

    trained: np.ndarray = dataclasses.field(kw_only=True)

    def draw(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        items, (warm, cold) = self.timeline.items[rows], self._samplers
        negatives = warm.draw(rows, count, seed)
        is_cold = ~self.trained[items] & (items != UNKNOWN)
        if is_cold.any():
            both = np.hstack([cold.draw(rows[is_cold], count, seed), negatives[is_cold]])
            first = np.argsort(both == PADDING, axis=1, kind="stable")[:, :count]
            negatives[is_cold] = np.take_along_axis(both, first, axis=1)
        return np.where((items == UNKNOWN)[:, None] & (negatives != PADDING), UNKNOWN, negatives)

    @functools.cached_property
    def _samplers(self) -> list[NegativeSampler]:
        pools = (self.pool[self.trained[self.pool] == warm] for warm in (True, False))
        return [NegativeSampler(self.timeline, pool, self.exclude_seen) for pool in pools]
