"""How well predicted probabilities match what happened, in NumPy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Reliability(NamedTuple):
    """Predicted and observed rates, for rows in bins of rising probability.

    Attributes:
        predicted: Each bin's mean probability.
        observed: Its share of positives.
        shares: Its share of the rows' weight.
    """

    predicted: np.ndarray
    observed: np.ndarray
    shares: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error: the mean distance of predicted from observed."""
        distances = np.abs(self.predicted - self.observed)
        return float(self.shares @ distances) if len(distances) else math.nan

    @property
    def predicted_over_observed(self) -> float:
        """The mean probability divided by the share of positives, or NaN without a positive."""
        observed = self.shares @ self.observed
        return float(self.shares @ self.predicted / observed) if observed else math.nan


def reliability(
    labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None, bins: int = 10
) -> Reliability:
    """Compare probabilities with labels, in bins of equal weight. Equal ones share a bin.

    Args:
        labels: 1 for a positive, 0 for a negative, and −1 for padding.
        probabilities: One for each label.
        weights: How many rows each stands for. By default one.
        bins: The largest number of bins.

    Examples:
        >>> found = reliability([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5])
        >>> found.predicted_over_observed, found.error
        (0.75, 0.375)
    """
    weights = np.ones(np.shape(labels)) if weights is None else np.asarray(weights, np.float64)
    real = (np.asarray(labels) >= 0) & (weights > 0)
    y, p, w = np.asarray(labels)[real], np.asarray(probabilities, np.float64)[real], weights[real]
    if not len(y):
        return Reliability(p, p, p)
    edges = np.quantile(p, np.arange(1, bins) / bins, weights=w, method="inverted_cdf")
    chosen = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
    sizes, predicted, observed = (np.bincount(chosen, values) for values in (w, w * p, w * y))
    return Reliability(predicted / sizes, observed / sizes, sizes / sizes.sum())
