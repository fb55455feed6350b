"""Draws negatives from an event's own category."""

import numpy as np

from keras_interest.data.batching.negatives import NegativeSampler
from keras_interest.data.random_bits import random_bits
from keras_interest.schema.features import FIRST_ID, PADDING

# A value that fewer items share would give the same few negatives each time.
_SMALLEST_GROUP = 10


class HardNegatives:
    """Draws `count` items of the same category, as far as `sampler` allows them.

    Of an item with several values, the rarest that ten items share is its category, as the
    narrowest step of a path such as `Beauty|Makeup|Lips` would be; or else its commonest.

    Args:
        sampler: Its pool is drawn from, uniformly.
        categories: The encoded feature, a row for each item of the catalogue.
        count: Negatives for each event.
    """

    def __init__(self, sampler: NegativeSampler, categories: np.ndarray, count: int) -> None:
        self.sampler = sampler
        self.count = count
        values = np.pad(categories.reshape(len(categories), -1), [(FIRST_ID, 0), (0, 0)])
        indices, columns = np.nonzero(values[sampler.pool] >= FIRST_ID)
        items = sampler.pool[indices]
        groups = values[items, columns]
        self._members = np.append(items[np.argsort(groups, kind="stable")], PADDING)
        self._sizes = np.bincount(groups, minlength=values.max() + 1)
        self._starts = np.cumsum(self._sizes) - self._sizes

        sizes = self._sizes[values]
        order = np.where(sizes >= _SMALLEST_GROUP, sizes, 2 * len(values) - sizes)
        self._groups = values[np.arange(len(values)), order.argmin(axis=1)]

    def draw(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """Return `(B, count)` distinct items, padded where the draws found fewer."""
        groups = self._groups[self.sampler.timeline.items[rows]][:, None]
        sizes = self._sizes[groups]
        bits = random_bits(seed + 1, rows, 3 * self.count + 8)
        indices = (bits % np.maximum(sizes, 1).astype(np.uint64)).astype(np.int64)
        draws = self._members[np.where(sizes > 0, self._starts[groups] + indices, -1)]
        return self.sampler.first_allowed(rows, draws, self.count)
