"""The part of a scoring MLP that follows its first matrix product."""

from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from keras_interest.layers._common import MaskConsumingLayer, Shape, Tensor, check_choice
from keras_interest.layers.dice import Dice

Activation = Literal["dice", "prelu", "relu", "sigmoid", "swish"]


class MLPTail(MaskConsumingLayer):
    """Turns the first layer's pre-activation `(..., units[0])` into one score `(...)`.

    Each owner computes that first layer in its own factored form, and shares the rest.
    """

    def __init__(
        self,
        units: Sequence[int],
        activation: Activation,
        dropout: float = 0.0,
        output_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("activation", activation, Activation)
        if not units or min(units) < 1:
            raise ValueError(f"`units` must hold positive dimensions. Received: units={units}")
        dtype = self.dtype_policy
        self.activations = [make_activation(activation, dtype) for _ in units]
        self.dropout = keras.layers.Dropout(dropout, dtype=dtype)
        self.denses = [
            *(keras.layers.Dense(width, dtype=dtype) for width in units[1:]),
            keras.layers.Dense(1, use_bias=output_bias, dtype=dtype),
        ]

    def build(self, x_shape: Shape) -> None:
        width = x_shape[-1]
        for activation, dense in zip(self.activations, self.denses, strict=True):
            activation.build((None, width))
            dense.build((None, width))
            width = dense.units

    def call(self, x: Tensor, mask: Tensor | None = None, training: bool | None = None) -> Tensor:
        shape = ops.shape(x)[:-1]
        # As one matrix, each layer is a single plain product on every backend.
        x = ops.reshape(x, (-1, x.shape[-1]))
        if mask is not None:
            mask = ops.reshape(ops.broadcast_to(mask, shape), (-1,))
        for activation, dense in zip(self.activations, self.denses, strict=True):
            x = dense(self.dropout(activated(activation, x, mask, training), training=training))
        return ops.reshape(x, shape)


def make_activation(name: Activation, dtype: keras.DTypePolicy) -> keras.layers.Layer:
    """Return a new layer for the named activation."""
    if name == "dice":
        return Dice(dtype=dtype)
    if name == "prelu":
        return keras.layers.PReLU(dtype=dtype)
    return keras.layers.Activation(name, dtype=dtype)


def activated(layer: keras.Layer, x: Tensor, mask: Tensor | None, training: bool | None) -> Tensor:
    """Apply an activation layer to `x` `(N, units)`. Only Dice takes the mask and `training`."""
    return layer(x, mask=mask, training=training) if isinstance(layer, Dice) else layer(x)
