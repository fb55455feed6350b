from typing import Any

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    later_events,
    serializable,
)

# A bias may have to be several logits large, and Adam moves each by no more than its rate.
_SCALE = 10.0


@serializable
class DistanceBias(Layer):
    """An `attention_bias` for each head, by how many real events apart two events are.

        b[h, i, j] = 10·w[h, min(|i − j|, max_distance − 1)]

    Unlike a position that is counted from the latest event, it doesn't change as a history grows.

    Args:
        heads: Number of heads of the attention that takes the bias.
        max_distance: Columns of `w`. Events that are further apart share the last one.

    Examples:
        >>> tuple(DistanceBias(2)(np.ones((3, 7), bool)).shape)
        (3, 2, 7, 7)

    References:
        Raffel et al., 2020: https://arxiv.org/abs/1910.10683
    """

    def __init__(self, heads: int, max_distance: int = 50, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(heads=heads, max_distance=max_distance)
        self.heads = heads
        self.max_distance = max_distance

    def build(self, real_shape: Shape) -> None:
        check_rank("real", real_shape, "(B, T)")
        self.bias = self.add_weight((self.max_distance, self.heads), "zeros", name="bias")

    def call(self, real: Tensor) -> Tensor:
        """Map a history's mask `(B, T)` to `(B, heads, T, T)`."""
        places = later_events(real)
        distances = ops.abs(ops.expand_dims(places, 1) - ops.expand_dims(places, 2))
        found = ops.take(_SCALE * self.bias, ops.minimum(distances, self.max_distance - 1), axis=0)
        return ops.transpose(found, (0, 3, 1, 2))

    def compute_output_shape(self, real_shape: Shape) -> Shape:
        return (real_shape[0], self.heads, real_shape[1], real_shape[1])
