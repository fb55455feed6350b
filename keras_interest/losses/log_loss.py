from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.losses._smoothing import Smoothed


@serializable
class LogLoss(Smoothed):
    """Binary cross-entropy on logits, averaged over each row's real candidates.

        L = −mean_c [y_c·log σ(s_c) + (1 − y_c)·log(1 − σ(s_c))]

    A `sample_weight` may be each row's, `(B,)`, or each candidate's, `(B, C)`.

    Args:
        label_smoothing: `ε`, which turns `y` into `(1 − ε)·y + ε/2`.

    Examples:
        >>> round(float(LogLoss()(np.array([[1.0, 0.0, -1.0]]), np.array([[0.0, 0.0, 9.0]]))), 3)
        0.693
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(self._shares(y_true, y_pred), axis=-1)

    def weighted(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any) -> Tensor:
        weights = None if sample_weight is None else ops.cast(sample_weight, self.dtype)
        if weights is None or len(weights.shape) < 2:
            return super().weighted(y_true, y_pred, weights)
        shares = self._shares(*(ops.cast(x, self.dtype) for x in (y_true, y_pred)))
        reduce = _Given(reduction=self.reduction, dtype=self.dtype)
        return reduce(y_true, ops.sum(weights * shares, axis=-1))

    def _shares(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """Return each candidate's share of its row's loss."""
        if len(y_true.shape) < len(y_pred.shape):
            y_true = ops.expand_dims(y_true, -1)
        real = ops.cast(y_true >= 0, y_pred.dtype)
        losses = real * (ops.softplus(y_pred) - self.smooth(y_true, 0.5) * y_pred)
        return losses / ops.maximum(ops.sum(real, axis=-1, keepdims=True), 1)


class _Given(keras.losses.Loss):
    """Reduces losses that have been computed already."""

    def call(self, y_true: Tensor, losses: Tensor) -> Tensor:
        return losses
