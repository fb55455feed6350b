from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_rank,
    serializable,
    unit_length,
)


@serializable
class SimilarityBias(MaskConsumingLayer):
    """Turns categories' vectors into an `attention_bias` that favours events of a like category.

        bias_ij = γ·cos(c_i, c_j), with γ learned

    A vector of zeros, as a missing category has, gives no bias.

    Args:
        initial_strength: Where `γ` starts.

    Examples:
        >>> queries, events = np.array([[[2.0, 0.0]]]), np.array([[[5.0, 0.0], [0.0, 1.0]]])
        >>> keras.ops.convert_to_numpy(SimilarityBias()(queries, events)).tolist()
        [[[1.0, 0.0]]]
    """

    def __init__(self, initial_strength: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial_strength = initial_strength

    def build(self, queries_shape: Shape, events_shape: Shape) -> None:
        check_rank("queries", queries_shape, "(B, C, D)")
        check_rank("events", events_shape, "(B, T, D)")
        start = keras.initializers.Constant(self.initial_strength)
        self.strength = self.add_weight((), start, name="strength")

    def call(self, queries: Tensor, events: Tensor) -> Tensor:
        """Map `queries` `(B, C, D)` and `events` `(B, T, D)` to `(B, C, T)`."""
        cosines = ops.matmul(unit_length(queries), ops.swapaxes(unit_length(events), 1, 2))
        return self.strength * cosines

    def compute_output_shape(self, queries_shape: Shape, events_shape: Shape) -> Shape:
        return (*queries_shape[:2], events_shape[1])
