"""Holds a column of raw feature values, and fits a feature to it."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

import numpy as np

from keras_interest.data import blocks
from keras_interest.schema.features import (
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Numeric,
    Vector,
    Vocabulary,
)
from keras_interest.schema.normalisation import SEPARATOR
from keras_interest.settings.types import Kind

MAX_VALUES = 64

# A number is an outlier if it is this many typical distances from the median.
_OUTLYING = 100


@dataclasses.dataclass(frozen=True)
class Column:
    """A feature's raw values. Row `i` holds `values[codes[i]]`, so repeated text is kept once."""

    name: str
    kind: Kind
    values: np.ndarray
    codes: np.ndarray
    separator: str = SEPARATOR

    def take(self, rows: np.ndarray | slice) -> "Column":
        """Return a column of only these rows."""
        codes = self.codes[rows] if isinstance(rows, slice) else blocks.take(self.codes, rows)
        return dataclasses.replace(self, codes=codes)

    def fit(
        self, rows: np.ndarray | slice = slice(None), min_count: int = 1, buckets: int = 0
    ) -> Feature:
        """Return a feature whose vocabulary or scale comes from these rows alone.

        A vocabulary has the values of `min_count` rows or more, or else so many `buckets`.
        Columns of text share a vocabulary, so `fit_texts` fits those.
        """
        if self.kind in ("categorical", "multi-valued"):
            return self._fit_vocabulary(self.take(rows).counts(), min_count, buckets)
        values = self.values[blocks.thinned(self.take(rows).codes)]
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        if self.kind == "vector":
            size = np.sqrt(np.mean(np.square(_ordinary(finite), dtype=np.float64)))
            return Vector(self.name, self.values.shape[1], float(size) or 1.0)
        finite = _ordinary(finite)
        mean, deviation = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
        return Numeric(self.name, float(np.float32(mean)), float(deviation) or 1.0)

    def counts(self) -> dict[str, int]:
        """Return the number of rows that hold each distinct cell."""
        counts = blocks.counts(self.codes, len(self.values))
        return dict(zip(self.values[counts > 0], counts[counts > 0].tolist(), strict=True))

    def _fit_vocabulary(self, counts: dict[str, int], min_count: int, buckets: int) -> Feature:
        listed = self.kind == "multi-valued"
        cells = [MultiValued.split(text)[:MAX_VALUES] if listed else [text] for text in counts]
        values = common_values(cells, counts.values(), min_count)
        vocabulary = Vocabulary(sorted(values) if listed else values)
        vocabulary = HashedVocabulary(buckets) if buckets else vocabulary
        if not listed:
            return Categorical(self.name, vocabulary)
        return MultiValued(self.name, vocabulary, max([1, *map(len, cells)]), self.separator)

    def encode(self, feature: Feature) -> np.ndarray:
        """Return every row's value, encoded as the model takes it."""
        return blocks.take(blocks.apply(feature.encode, self.values), self.codes)


def common_values(cells: Iterable[list[str]], counts: Iterable[int], min_count: int) -> list[str]:
    """Return the values that are in `min_count` rows or more. `counts` are each cell's rows."""
    totals: Counter[str] = Counter()
    for cell, count in zip(cells, counts, strict=True):
        for value in dict.fromkeys(cell):
            totals[value] += count
    return [value for value, total in totals.items() if value and total >= min_count]


def _ordinary(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers without outliers, such as a price of 9999999999, to fit a scale to."""
    step = 1 + len(numbers) // 1_000_000
    distances = np.abs(numbers - np.median(numbers[::step]), dtype=np.float64)
    apart = distances[distances > 0][::step]
    if not len(apart):
        return numbers
    return numbers[distances <= _OUTLYING * np.quantile(apart, 0.5, method="lower")]
