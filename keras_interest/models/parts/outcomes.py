"""Sums up what came of a history's impressions."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Layer, Tensor, serializable

# A user's rate is smoothed with this many impressions of the overall one.
_PRIOR_EVENTS = 3.0


@serializable
class OutcomeCounts(Layer):
    """The history's length, and how far each label's smoothed rate in it is from the overall one.

        [log(1 + n), logit((Σ_t y_t + m·rate) / (n + m)) − logit(rate), …]

    Attention gives shares of a whole, which say nothing of how much evidence there is.

    Args:
        rates: Each label's overall rate, which stands for a missing one too.
    """

    def __init__(self, rates: Sequence[float], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.rates = tuple(rates)

    def call(self, labels: Sequence[Tensor], real: Tensor) -> Tensor:
        """Map each label's values `(B, T)`, and the mask of `real` events, to `(B, 1 + K)`."""
        real = ops.cast(real, "float32")
        count = ops.sum(real, axis=1)
        columns = [ops.log1p(count)]
        for values, rate in zip(labels, self.rates, strict=True):
            values = ops.cast(values, "float32")
            values = ops.clip(ops.where(ops.isfinite(values), values, rate), 0, 1)
            positives = ops.sum(real * values, axis=1)
            odds_for = ops.log1p(positives / (_PRIOR_EVENTS * rate))
            columns.append(odds_for - ops.log1p((count - positives) / (_PRIOR_EVENTS * (1 - rate))))
        return ops.cast(ops.stack(columns, axis=-1), self.compute_dtype)

    def compute_output_spec(self, labels: Sequence[Tensor], real: Tensor) -> Tensor:
        return keras.KerasTensor((real.shape[0], 1 + len(self.rates)), self.compute_dtype)
