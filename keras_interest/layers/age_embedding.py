from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, serializable


@serializable
class AgeEmbedding(Layer):
    """A learned vector for the time from an event to the request, in buckets that double.

        y = P[⌊log₂ age⌋ + 1], and P[0] for an age under one second

    Args:
        output_dim: Dimension of the result.
        buckets: Rows of `P`. Older events share the last one, which by default starts at 8.5 years.

    Examples:
        >>> seconds = np.array([[86400.0, 60.0, 0.0]])
        >>> tuple(AgeEmbedding(8)(seconds).shape)
        (1, 3, 8)
    """

    def __init__(self, output_dim: int, buckets: int = 30, **kwargs: Any) -> None:
        # Ages don't fit in half precision.
        super().__init__(autocast=False, **kwargs)
        if buckets < 2:
            raise ValueError(f"`buckets` must be at least 2. Received: buckets={buckets}")
        self.output_dim = output_dim
        self.buckets = buckets
        self.table = keras.layers.Embedding(buckets, output_dim, dtype=self.dtype_policy)

    def build(self, ages_shape: Shape) -> None:
        self.table.build(ages_shape)

    def call(self, ages: Tensor) -> Tensor:
        """Map `ages` `(...)`, in seconds, to `(..., output_dim)`."""
        # Comparisons, unlike a logarithm, agree between backends at the edge of a bucket.
        edges = ops.convert_to_tensor([2.0**power for power in range(self.buckets - 1)], "float32")
        passed = ops.expand_dims(ops.cast(ages, "float32"), -1) >= edges
        return self.table(ops.sum(ops.cast(passed, "int32"), axis=-1))

    def compute_output_shape(self, ages_shape: Shape) -> Shape:
        return (*ages_shape, self.output_dim)
