"""A column of raw feature values, and the feature that is fitted to it."""

import dataclasses

import numpy as np

from keras_interest.schema.features import (
    Categorical,
    Feature,
    MultiValued,
    Numeric,
    Vector,
    Vocabulary,
)
from keras_interest.schema.spelling import SEPARATOR
from keras_interest.settings.types import Kind

MAX_VALUES = 64

# In typical distances from the median.
_OUTLYING = 100


@dataclasses.dataclass(frozen=True)
class Column:
    """Row `i` holds `values[codes[i]]`, so that repeated text is kept, and encoded, once."""

    name: str
    kind: Kind
    values: np.ndarray
    codes: np.ndarray
    separator: str = SEPARATOR

    def take(self, rows: np.ndarray) -> "Column":
        """The column of these rows."""
        return dataclasses.replace(self, codes=self.codes[rows])

    def fit(self, rows: np.ndarray | slice = slice(None)) -> Feature:
        """The feature, with a vocabulary or a scale that comes from these rows alone.

        Columns of text share a vocabulary, so `fit_texts` fits those.
        """
        if self.kind in ("categorical", "multi-valued"):
            return self._fit_vocabulary(self.values[np.unique(self.codes[rows])])
        values = self.values[self.codes[rows]]
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        if self.kind == "vector":
            size = np.sqrt(np.mean(np.square(_ordinary(finite), dtype=np.float64)))
            return Vector(self.name, self.values.shape[1], float(size) or 1.0)
        finite = _ordinary(finite)
        mean, deviation = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
        return Numeric(self.name, float(np.float32(mean)), float(deviation) or 1.0)

    def _fit_vocabulary(self, texts: np.ndarray) -> Feature:
        if self.kind == "categorical":
            return Categorical(self.name, Vocabulary(text for text in texts if text))
        cells = [MultiValued.split(text)[:MAX_VALUES] for text in texts]
        values = sorted({value for cell in cells for value in cell if value})
        return MultiValued(
            self.name, Vocabulary(values), max([1, *map(len, cells)]), self.separator
        )

    def encode(self, feature: Feature) -> np.ndarray:
        """Every row, as the model takes it."""
        return feature.encode(self.values)[self.codes]


def _ordinary(numbers: np.ndarray) -> np.ndarray:
    """The numbers without outliers, such as a price of 9999999999, which would set the scale."""
    step = 1 + len(numbers) // 1_000_000
    distances = np.abs(numbers - np.median(numbers[::step]), dtype=np.float64)
    apart = distances[distances > 0][::step]
    if not len(apart):
        return numbers
    return numbers[distances <= _OUTLYING * np.quantile(apart, 0.5, method="lower")]
