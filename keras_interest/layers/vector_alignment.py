from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, serializable, unit_length


@serializable
class VectorAlignment(Layer):
    """In training, pulls vectors towards given ones: a larger model's, or those of pictures.

        L = weight·mean(1 − cos(x·W, t))

    The mean leaves out positions where `x` or the target `t` is all zeros, which means missing.

    Args:
        weight: Weight of the loss.

    Examples:
        >>> layer, texts, pictures = VectorAlignment(), np.ones((2, 8)), np.ones((2, 32))
        >>> tuple(layer(texts, pictures, training=True).shape), len(layer.losses)
        ((2, 8), 1)
    """

    def __init__(self, weight: float = 1.0, **kwargs: Any) -> None:
        # The targets may not fit in half precision.
        super().__init__(autocast=False, **kwargs)
        self.weight = weight

    def build(self, x_shape: Shape, targets_shape: Shape) -> None:
        self.kernel = self.add_weight((x_shape[-1], targets_shape[-1]), name="kernel")

    def call(self, x: Tensor, targets: Tensor, training: bool | None = None) -> Tensor:
        """Return `x` `(..., D)`, and add its loss against `targets` `(..., N)`."""
        if training:
            ours, theirs = ops.cast(x, "float32"), ops.cast(targets, "float32")
            given = ops.logical_and(ops.any(ours != 0, axis=-1), ops.any(theirs != 0, axis=-1))
            given = ops.cast(given, "float32")
            cosines = ops.sum(unit_length(ops.matmul(ours, self.kernel)) * unit_length(theirs), -1)
            mean = ops.sum(given * (1 - cosines)) / ops.maximum(ops.sum(given), 1)
            self.add_loss(self.weight * mean)
        return x

    def compute_output_spec(
        self, x: Tensor, targets: Tensor, training: bool | None = None
    ) -> Tensor:
        return keras.KerasTensor(x.shape, x.dtype)
