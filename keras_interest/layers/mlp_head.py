from collections.abc import Sequence
from typing import Any

from keras_interest.layers._common import MaskConsumingLayer, Shape, Tensor, serializable
from keras_interest.layers._mlp_tail import Activation, MLPTail
from keras_interest.layers._projection import joined_mask, joined_shape, projected


@serializable
class MLPHead(MaskConsumingLayer):
    """Scores each candidate with an MLP on the concatenation of its inputs.

        logit = MLP([x_1, …, x_n])

    An input belongs to the request, `(B, D)`, or to each candidate, `(B, C, D)`. The first layer
    is computed as `Σ_i x_i·W_i`, so a request's vectors are projected once and never tiled.

    Args:
        units: Hidden dimensions.
        activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.
        dropout: Dropout rate after each hidden layer.

    Examples:
        >>> user, candidates = np.ones((2, 4)), np.ones((2, 5, 8))
        >>> tuple(MLPHead()([user, candidates]).shape)
        (2, 5)
    """

    def __init__(
        self,
        units: Sequence[int] = (200, 80),
        activation: Activation = "dice",
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = tuple(units)
        self.activation = activation
        self.dropout = dropout
        self.tail = MLPTail(units, activation, dropout, dtype=self.dtype_policy)

    def build(self, inputs_shape: Shape) -> None:
        width = joined_shape(inputs_shape)[-1]
        self.kernel = self.add_weight((width, self.units[0]), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.units[0],), "zeros", name="bias")
        self.tail.build((None, self.units[0]))

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Return logits `(B, C)`, or `(B, 1)` when no input has a candidate axis.

        Args:
            inputs: A tensor, or a list of them, each `(B, D)` or `(B, C, D)`.
            mask: `(B, C)`. Keeps padded candidates out of Dice's statistics.
            training: Whether dropout is on and Dice uses the batch's statistics.
        """
        hidden = projected(inputs, self.kernel, self.bias)
        return self.tail(hidden, mask=joined_mask(mask), training=training)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return joined_shape(inputs_shape)[:2]
