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


@serializable
class NumericEmbedding(Layer):
    """Projects a number, or a vector of numbers, to the dimension of an embedding.

        y = asinh((x − mean) / scale)·W

    `asinh` is nearly linear around the mean and logarithmic far from it, which tames long tails
    such as prices. NaN and infinity stand for a missing value, and give zeros.

    Args:
        output_dim: Dimension of the result.
        mean: Subtracted from `x`.
        scale: Divides `x − mean`.
        vector: Whether the last axis of `x` holds one vector.

    Examples:
        >>> prices = np.array([9.5, 120.0, np.nan])
        >>> tuple(NumericEmbedding(8, mean=30.0, scale=25.0)(prices).shape)
        (3, 8)
    """

    def __init__(
        self,
        output_dim: int,
        mean: float = 0.0,
        scale: float = 1.0,
        vector: bool = False,
        **kwargs: Any,
    ) -> None:
        # Raw values may not fit in half precision, so they are cast only once scaled.
        super().__init__(autocast=False, **kwargs)
        check_positive(scale=scale)
        self.output_dim = output_dim
        self.mean = mean
        self.scale = scale
        self.vector = vector

    def build(self, x_shape: Shape) -> None:
        width = x_shape[-1] if self.vector else 1
        # The result starts as large as a row of `keras.layers.Embedding`.
        limit = 0.05 / width**0.5
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight((width, self.output_dim), initializer, name="kernel")

    def call(self, x: Tensor) -> Tensor:
        """Map `x` `(...)`, or `(..., N)` with `vector`, to `(..., output_dim)`."""
        x = ops.cast(x, "float32")
        z = (x - self.mean) / self.scale
        z = ops.cast(ops.arcsinh(or_zero(ops.isfinite(z), z)), self.compute_dtype)
        kernel = ops.cast(self.kernel, self.compute_dtype)
        return ops.matmul(z if self.vector else ops.expand_dims(z, -1), kernel)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*(x_shape[:-1] if self.vector else x_shape), self.output_dim)
