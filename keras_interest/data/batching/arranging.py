"""Deals an epoch's samples into batches."""

from collections.abc import Iterator

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.random_bits import random_bits


class Arrangement:
    """Batches of samples of like width, in a random order if there is a generator.

    Samples of one group, which are neighbours, stay together. More than a block of them are first
    dealt into blocks at random, so that each block is a fair sample of the whole.

    Args:
        widths: Each sample's padded history length.
        groups: Each sample's group, as a rising number. By default each sample is alone.
        size: Samples in a batch.
        random: The generator that shuffles, or None to keep the order.
    """

    def __init__(
        self,
        widths: np.ndarray,
        groups: np.ndarray | None,
        size: int,
        random: np.random.Generator | None,
    ) -> None:
        self._widths, self._groups, self._size, self._random = widths, groups, size, random
        self._order = blocks.joined(s[np.argsort(widths[s], kind="stable")] for s in self._dealt())
        self.negatives_seed = 0 if random is None else int(random.integers(1, 2**63))
        # On TensorFlow, Keras fixes every dimension that the first two batches agree on. So the
        # widest, which is also the one that may be short of rows, and the narrowest go first.
        count = max(1, -(-len(widths) // size))
        rest = np.arange(1, count - 1)
        rest = rest if random is None else rest[random.permutation(len(rest))]
        self._places = np.r_[count - 1, 0, rest][:count]

    def _dealt(self) -> Iterator[np.ndarray]:
        samples, count = blocks.numbers(len(self._widths)), len(blocks.spans(len(self._widths)))
        if self._random is None:
            return blocks.each(np.asarray, samples)
        if count == 1:
            return iter([self._shuffled(samples, self._random)])
        random, seed = self._random, int(self._random.integers(2**63))
        groups = samples if self._groups is None else self._groups
        lots = blocks.apply(lambda g: (random_bits(seed, g, 1)[:, 0] % count).astype("u2"), groups)
        regrouping = blocks.Regrouping(lots, count)
        samples = regrouping(samples)
        return (self._shuffled(samples[span], random) for span in regrouping.spans)

    def _shuffled(self, samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self._groups is None:
            return random.permutation(samples)
        met, groups = np.unique(self._groups[samples], return_inverse=True)
        return samples[np.argsort(random.permutation(len(met))[groups], kind="stable")]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> np.ndarray:
        start = self._places[index] * self._size
        return self._order[start : start + self._size]
