"""Holds a column of raw feature values, and fits a feature to it or grows one with it."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable

import numpy as np

from keras_interest.data import blocks
from keras_interest.errors import InputError
from keras_interest.schema.features import (
    UNKNOWN,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Numeric,
    Vector,
    Vocabulary,
)
from keras_interest.schema.normalisation import SEPARATOR, normalised, normalised_list
from keras_interest.settings.types import Kind

MAX_VALUES = 64

# A number is an outlier if it is this many typical distances from the median.
_OUTLYING = 100
# Two ways to write the same two values.
_FLAGS = (("1", "0"), ("true", "false"))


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

    def fit(self, min_count: int = 1, buckets: int = 0) -> Feature:
        """Return a feature whose vocabulary or scale comes from this column.

        A vocabulary has the values of `min_count` rows or more, or else so many `buckets`.
        Columns of text share a vocabulary, so `fit_texts` fits those.
        """
        empty = HashedVocabulary(buckets) if buckets else Vocabulary(())
        if self.kind == "categorical":
            return self.grown(Categorical(self.name, empty), min_count)
        if self.kind == "multi-valued":
            return self.grown(MultiValued(self.name, empty, 1, self.separator), min_count, True)
        values = self.values[blocks.thinned(self.codes)]
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        if self.kind == "vector":
            size = np.sqrt(np.mean(np.square(_ordinary(finite), dtype=np.float64)))
            return Vector(self.name, self.values.shape[1], float(size) or 1.0)
        finite = _ordinary(finite)
        mean, deviation = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
        return Numeric(self.name, float(np.float32(mean)), float(deviation) or 1.0)

    def grown(self, feature: Feature, min_count: int = 1, widen: bool = False) -> Feature:
        """Return the feature, with the values of `min_count` rows or more in any vocabulary.

        With `widen`, a multi-valued feature also makes room for this column's longest list.
        """
        if not isinstance(feature, Categorical | MultiValued):
            return feature
        counts = blocks.counts(self.codes, len(self.values))
        cells = [[text] for text in self._with_flags_of(feature)[counts > 0]]
        if isinstance(feature, MultiValued):
            cells = [self._members(text, feature) for (text,) in cells]
            longest = min(max(map(len, cells), default=0), MAX_VALUES) if widen else 0
            feature = dataclasses.replace(feature, max_values=max(longest, feature.max_values))
            cells = [cell[: feature.max_values] for cell in cells]
        totals: Counter[str] = Counter()
        for cell, count in zip(cells, counts[counts > 0].tolist(), strict=True):
            totals.update(dict.fromkeys(cell, count))
        common = sorted(value for value, total in totals.items() if value and total >= min_count)
        return dataclasses.replace(feature, vocabulary=extended(feature.vocabulary, common))

    def encode(self, feature: Feature) -> np.ndarray:
        """Return every row's value as the model takes it. The feature may be of another file."""
        if self.kind == "vector" and self.values.shape[1:] != feature.shape:
            raise InputError(
                f"The vectors in column {self.name!r} have {self.values.shape[1]} numbers, and the "
                f"model was trained on {feature.shape[0]}."
            )
        return blocks.take(blocks.apply(feature.encode, self._with_flags_of(feature)), self.codes)

    def _members(self, text: str, feature: MultiValued) -> list[str]:
        """Split a cell as the feature does. A few rows may not have shown their separator."""
        if self.separator == feature.separator:
            return feature.split(text)
        return list(map(normalised, feature.split(normalised_list(text, feature.separator))))

    def _with_flags_of(self, feature: Feature) -> np.ndarray:
        """Return the values, with flags as the feature has them: `1`/`0` or `true`/`false`."""
        known = feature.vocabulary if isinstance(feature, Categorical) else ()
        for given, fitted in itertools.permutations(_FLAGS):
            if any(flag in known for flag in fitted) and not any(flag in known for flag in given):
                rewritten = dict(zip(given, fitted, strict=True))
                return np.array([rewritten.get(value, value) for value in self.values], object)
        return self.values


def extended(vocabulary: Vocabulary, values: Iterable[str]) -> Vocabulary:
    """Return the vocabulary with those of the values that it doesn't know at its end."""
    if isinstance(vocabulary, HashedVocabulary):
        return vocabulary
    new = np.array(list(dict.fromkeys(values)), object)
    if len(vocabulary):  # Looking up an unknown value is slow.
        new = new[vocabulary.encode(new) == UNKNOWN]
    return Vocabulary([*vocabulary.values, *new]) if len(new) else vocabulary


def _ordinary(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers without outliers, such as a price of 9999999999, to fit a scale to."""
    step = 1 + len(numbers) // 1_000_000
    distances = np.abs(numbers - np.median(numbers[::step]), dtype=np.float64)
    apart = distances[distances > 0][::step]
    if not len(apart):
        return numbers
    return numbers[distances <= _OUTLYING * np.quantile(apart, 0.5, method="lower")]
