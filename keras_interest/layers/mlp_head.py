import functools
import itertools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, check_rank, serializable
from keras_interest.layers._mlp_tail import Activation, MLPTail


@serializable
class MLPHead(Layer):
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
        shapes = _as_shapes(inputs_shape)
        for shape in shapes:
            check_rank("inputs", shape, "(B, D)", "(B, C, D)")
        width = sum(shape[-1] for shape in shapes)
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
        inputs = keras.tree.flatten(inputs)
        edges = itertools.pairwise([0, *itertools.accumulate(x.shape[-1] for x in inputs)])
        terms = [ops.matmul(x, self.kernel[a:b]) for x, (a, b) in zip(inputs, edges, strict=True)]
        shared = sum((term for term in terms if len(term.shape) == 2), self.bias[None])
        hidden = sum((term for term in terms if len(term.shape) == 3), shared[:, None])

        # Keras passes one mask, or None, for each input.
        masks = [m for m in keras.tree.flatten(mask) if m is not None]
        masks = [m if len(m.shape) == 2 else m[:, None] for m in masks]
        mask = functools.reduce(ops.logical_and, masks) if masks else None
        return self.tail(hidden, mask=mask, training=training)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        widest = max(_as_shapes(inputs_shape), key=len)
        return (widest[0], widest[1] if len(widest) == 3 else 1)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": self.activation,
            "dropout": self.dropout,
        }


def _as_shapes(inputs_shape: Shape) -> Sequence[Shape]:
    return inputs_shape if isinstance(inputs_shape[0], Sequence) else [inputs_shape]
