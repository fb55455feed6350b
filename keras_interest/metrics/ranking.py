"""Metrics of the order within each row of candidates.

Labels are 1 for a positive, 0 for a negative and −1 for padding. A tie, or a NaN score, counts
against the model. Rows without a positive are left out.
"""

from abc import abstractmethod
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, check_positive, serializable

_LOWEST = -3e38


class _RankMetric(keras.metrics.Mean):
    """The mean over rows of a function of the ranks of a row's `k` best positives."""

    def __init__(self, k: int, name: str, dtype: str | None) -> None:
        super().__init__(name=name, dtype=dtype)
        check_positive(k=k)
        self.k = k
        self._direction = "up"  # Keras's callbacks and KerasTuner read this.

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        weights = ops.cast(ops.any(ops.greater(y_true, 0), axis=1), "float32")
        if sample_weight is not None:
            weights = weights * ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        super().update_state(self.by_row(y_true, y_pred), sample_weight=weights)

    def by_row(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Each row's value `(B,)`, which means nothing for a row without a positive."""
        labels, scores = ops.cast(y_true, "float32"), ops.cast(y_pred, "float32")
        count = ops.sum(ops.cast(labels > 0, "float32"), axis=1, keepdims=True)

        # The j-th best positive has rank j, plus one for each negative that it doesn't beat.
        usable = ops.logical_and(labels > 0, ops.logical_not(ops.isnan(scores)))
        best = -ops.sort(-ops.where(usable, scores, _LOWEST), axis=1)[:, : self.k]
        beaten = scores[:, None, :] < best[:, :, None]
        ahead = ops.logical_and(ops.equal(labels, 0)[:, None, :], ops.logical_not(beaten))
        places = ops.cumsum(ops.ones_like(best), axis=1)
        ranks = places + ops.sum(ops.cast(ahead, "float32"), axis=2)

        return self._row_values(ranks, places, ops.cast(places <= count, "float32"))

    def by_rank(self, ranks: Tensor) -> Tensor:
        """The value `(B,)` of rows that have one positive, from its rank `(B,)`, 1 at best."""
        ranks = ops.cast(ranks, "float32")[:, None]
        return self._row_values(ranks, ops.ones_like(ranks), ops.ones_like(ranks))

    @abstractmethod
    def _row_values(self, ranks: Tensor, places: Tensor, real: Tensor) -> Tensor:
        """Each row's value, from its positives' ranks, their ideal ranks, and which exist."""

    def _hits(self, ranks: Tensor, real: Tensor) -> Tensor:
        return real * ops.cast(ranks <= self.k, "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}


@serializable
class HitRate(_RankMetric):
    """The share of rows with a positive among the first `k`.

    A tie counts against the model, and rows without a positive are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `hr_at_<k>`.
        dtype: Of the result.
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"hr_at_{k}", dtype)

    def _row_values(self, ranks: Tensor, places: Tensor, real: Tensor) -> Tensor:
        return ops.max(self._hits(ranks, real), axis=1)


@serializable
class Precision(_RankMetric):
    """The positives among the first `k`, over `k`.

    A tie counts against the model, and rows without a positive are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `precision_at_<k>`.
        dtype: Of the result.
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"precision_at_{k}", dtype)

    def _row_values(self, ranks: Tensor, places: Tensor, real: Tensor) -> Tensor:
        return ops.sum(self._hits(ranks, real), axis=1) / self.k


@serializable
class NDCG(_RankMetric):
    """`Σ 1 / log₂(1 + rank)` of positives in the first `k`, over its best possible value.

    A tie counts against the model, and rows without a positive are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `ndcg_at_<k>`.
        dtype: Of the result.

    Examples:
        >>> labels, scores = np.array([[1, 0, 0]]), np.array([[0.5, 0.9, 0.5]])
        >>> round(float(NDCG(10)(labels, scores)), 3)  # The positive is third.
        0.5
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"ndcg_at_{k}", dtype)

    def _row_values(self, ranks: Tensor, places: Tensor, real: Tensor) -> Tensor:
        gain = ops.sum(self._hits(ranks, real) / ops.log2(1 + ranks), axis=1)
        return ops.divide_no_nan(gain, ops.sum(real / ops.log2(1 + places), axis=1))


@serializable
class MRR(_RankMetric):
    """The mean of `1 / rank` of each row's best positive.

    A tie counts against the model, and rows without a positive are left out.

    Args:
        name: Its name in the logs.
        dtype: Of the result.
    """

    def __init__(self, name: str = "mrr", dtype: str | None = None) -> None:
        super().__init__(1, name, dtype)

    def _row_values(self, ranks: Tensor, places: Tensor, real: Tensor) -> Tensor:
        return 1 / ranks[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype}
