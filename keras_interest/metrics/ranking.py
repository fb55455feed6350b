"""Metrics of the order within each row of candidates.

Labels are 1 for a positive, 0 for a negative and −1 for padding. Equal scores count at the metric's
mean over all their orders. A NaN score counts against the model. A row that lacks a positive or a
negative ranks nothing, and is left out.
"""

from abc import abstractmethod
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest._private import mark_higher_as_better
from keras_interest.layers._common import Tensor, check_positive, serializable

_HIGHEST = 3e38


class _RankMetric(keras.metrics.Mean):
    """The mean over rows of a function of the ranks of a row's positives."""

    def __init__(self, k: int, name: str, dtype: str | None) -> None:
        super().__init__(name=name, dtype=dtype)
        check_positive(k=k)
        self.k = k
        mark_higher_as_better(self)

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        if len(y_pred.shape) != 2 or y_pred.shape[1] == 1:
            raise ValueError(
                f"`{type(self).__name__}` ranks the candidates within a row, so scores must be "
                "`(B, C)` with two or more. For one candidate a row, use "
                f"`keras.metrics.AUC(from_logits=True)`. Received shape: {tuple(y_pred.shape)}"
            )
        positive, negative = ops.greater(y_true, 0), ops.equal(y_true, 0)
        weights = ops.cast(ops.any(positive, axis=1) & ops.any(negative, axis=1), "float32")
        if sample_weight is not None:
            given = ops.cast(sample_weight, "float32")
            if len(given.shape) == 2:  # A row weighs what its positives do on average.
                given = _share(given * ops.cast(positive, "float32"), positive)
            weights = weights * given
        super().update_state(self.by_row(y_true, y_pred), sample_weight=weights)

    def by_row(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Return each row's value `(B,)`, which means nothing for a row without a positive."""
        labels, scores = ops.cast(y_true, "float32"), ops.cast(y_pred, "float32")
        missing = ops.isnan(scores)
        # A positive without a score is never found, and a negative without one comes first.
        found = (labels > 0) & ~missing
        scores = ops.where(missing, np.inf, ops.clip(scores, -_HIGHEST, _HIGHEST))
        scores = ops.where(found | ops.equal(labels, 0), scores, -np.inf)
        return self._row_values(scores, found, labels > 0)

    @abstractmethod
    def by_rank(self, ranks: Tensor) -> Tensor:
        """Return the value `(B,)` of rows with one positive, given its rank, which starts at 1."""

    @abstractmethod
    def _row_values(self, scores: Tensor, found: Tensor, positive: Tensor) -> Tensor:
        """Return each row's value. `found` marks the positives whose score isn't NaN."""

    def _hits(self, ranks: Tensor) -> Tensor:
        return ops.cast(ops.less_equal(ranks, self.k), "float32")

    def _hits_by_rank(self, scores: Tensor, found: Tensor) -> Tensor:
        """Return the chance `(B, k)` that each of the first ranks holds a positive."""
        best = -ops.sort(-scores, axis=1)[:, : self.k]
        tied = ops.equal(scores[:, None, :], best[:, :, None])
        return _share(tied & found[:, None, :], tied)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}


class _FirstHitMetric(_RankMetric):
    """A metric that depends only on the rank of a row's best positive."""

    def _row_values(self, scores: Tensor, found: Tensor, positive: Tensor) -> Tensor:
        best = ops.max(ops.where(found, scores, -np.inf), axis=1, keepdims=True)
        tied = ops.equal(scores, best)
        ahead, size, hits = (_count(each)[:, None] for each in (scores > best, tied, tied & found))
        # The m-th of the tied ranks is the first hit if those before it missed, and it doesn't.
        indices = _ranks(scores)
        hit = ops.where(
            indices <= size, ops.minimum(hits / ops.maximum(size - indices + 1, 1), 1), 0
        )
        missed = ops.cumprod(1 - hit, axis=1)
        reached = ops.concatenate([ops.ones_like(best), missed[:, :-1]], axis=1)
        return ops.sum(reached * hit * self.by_rank(ahead + indices), axis=1)


def _count(values: Tensor) -> Tensor:
    return ops.sum(ops.cast(values, "float32"), axis=-1)


def _share(part: Tensor, whole: Tensor) -> Tensor:
    return ops.divide_no_nan(_count(part), _count(whole))


def _ranks(like: Tensor) -> Tensor:
    return ops.cumsum(ops.ones_like(like, "float32"), axis=1)


@serializable
class HitRate(_FirstHitMetric):
    """The share of rows with a positive among the first `k`.

    Ties count at their expected value. Rows that lack a positive or a negative are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `hr_at_<k>`.
        dtype: Data type of the result.
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"hr_at_{k}", dtype)

    def by_rank(self, ranks: Tensor) -> Tensor:
        return self._hits(ranks)


@serializable
class Precision(_RankMetric):
    """The positives among the first `k`, over `k`.

    Ties count at their expected value. Rows that lack a positive or a negative are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `precision_at_<k>`.
        dtype: Data type of the result.
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"precision_at_{k}", dtype)

    def by_rank(self, ranks: Tensor) -> Tensor:
        return self._hits(ranks) / self.k

    def _row_values(self, scores: Tensor, found: Tensor, positive: Tensor) -> Tensor:
        return ops.sum(self._hits_by_rank(scores, found), axis=1) / self.k


@serializable
class NDCG(_RankMetric):
    """`Σ 1 / log₂(1 + rank)` of positives in the first `k`, over its best possible value.

    Ties count at their expected value. Rows that lack a positive or a negative are left out.

    Args:
        k: How many of a row's best-scored candidates count.
        name: By default `ndcg_at_<k>`.
        dtype: Data type of the result.

    Examples:
        >>> labels, scores = np.array([[1, 0, 0]]), np.array([[0.5, 0.9, 0.7]])
        >>> round(float(NDCG(10)(labels, scores)), 3)  # The positive is third.
        0.5
    """

    def __init__(self, k: int = 10, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(k, name or f"ndcg_at_{k}", dtype)

    def by_rank(self, ranks: Tensor) -> Tensor:
        return self._hits(ranks) / ops.log2(1 + ops.cast(ranks, "float32"))

    def _row_values(self, scores: Tensor, found: Tensor, positive: Tensor) -> Tensor:
        hits = self._hits_by_rank(scores, found)
        ranks = _ranks(hits)
        ideal = ops.cast(ranks <= _count(positive)[:, None], "float32")
        return _share(hits * self.by_rank(ranks), ideal * self.by_rank(ranks))


@serializable
class MRR(_FirstHitMetric):
    """The mean of `1 / rank` of each row's best positive.

    Ties count at their expected value. Rows that lack a positive or a negative are left out.

    Args:
        name: Its name in the logs.
        dtype: Data type of the result.
    """

    def __init__(self, name: str = "mrr", dtype: str | None = None) -> None:
        super().__init__(1, name, dtype)

    def by_rank(self, ranks: Tensor) -> Tensor:
        return 1 / ops.cast(ranks, "float32")

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype}
