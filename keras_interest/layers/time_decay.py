import math
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_positive,
    or_zero,
    serializable,
)

_DAY = 86_400.0


@serializable
class TimeDecay(Layer):
    """Turns ages into an `attention_bias` that makes old events count less.

        bias = −β·log(1 + age in days), with β = softplus(w) ≥ 0 learned

    That multiplies an event's weight by `(1 + age in days)^−β`, before any softmax's division.

    Args:
        initial_rate: Where `β` starts.

    Examples:
        >>> seconds = np.array([[3 * 86400.0, 0.0]])
        >>> round(float(keras.ops.exp(TimeDecay()(seconds))[0, 0]), 3)
        0.5
    """

    def __init__(self, initial_rate: float = 0.5, **kwargs: Any) -> None:
        # Ages don't fit in half precision.
        super().__init__(autocast=False, **kwargs)
        check_positive(initial_rate=initial_rate)
        self.initial_rate = initial_rate

    def build(self, ages_shape: Shape) -> None:
        start = keras.initializers.Constant(math.log(math.expm1(self.initial_rate)))
        self.raw_rate = self.add_weight((), start, name="raw_rate")

    def call(self, ages: Tensor) -> Tensor:
        """Map `ages` `(...)`, in seconds, to the same shape. A negative age counts as 0."""
        ages = ops.cast(ages, "float32")
        days = or_zero(ages > 0, ages) / _DAY
        return ops.cast(-ops.softplus(self.raw_rate) * ops.log1p(days), self.compute_dtype)

    def compute_output_shape(self, ages_shape: Shape) -> Shape:
        return ages_shape
