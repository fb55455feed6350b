"""What the heads for several labels are made of: experts, gates, and a tower for each task."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import MaskConsumingLayer, Shape, Tensor, check_positive
from keras_interest.layers._mlp_tail import Activation, activated, make_activation
from keras_interest.layers._projection import joined_mask, joined_shape, projected
from keras_interest.layers.mlp_head import MLPHead


class TaskHead(MaskConsumingLayer):
    """A head with an MLP tower for each task. A subclass's `bottom` computes their inputs."""

    def __init__(
        self,
        tasks: int,
        units: Sequence[int] = (200, 80),
        activation: Activation = "dice",
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(tasks=tasks)
        self.tasks = tasks
        self.units = tuple(units)
        self.activation = activation
        self.dropout = dropout
        self.towers = [
            MLPHead(self.units[1:] or self.units, activation, dropout, dtype=self.dtype_policy)
            for _ in range(tasks)
        ]

    def new_experts(self, count: int) -> "Experts":
        """Return a new group of `count` experts, with this head's width and activation."""
        return Experts(count, self.units[0], self.activation, self.dropout, dtype=self.dtype_policy)

    def build(self, inputs_shape: Shape) -> None:
        self.build_bottom(joined_shape(inputs_shape))
        for tower in self.towers:
            tower.build((None, None, self.units[0]))

    def build_bottom(self, shape: Shape) -> None:
        """Build the subclass's own layers, for inputs that would join into this shape."""
        raise NotImplementedError

    def bottom(self, inputs: Tensor, mask: Tensor | None, training: bool | None) -> list[Tensor]:
        """Return each tower's input, `(B, C, units[0])`."""
        raise NotImplementedError

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Return logits `(B, C, tasks)`. The arguments are those of `MLPHead`."""
        mask = joined_mask(mask)
        pairs = zip(self.towers, self.bottom(inputs, mask, training), strict=True)
        return ops.stack([tower(x, mask=mask, training=training) for tower, x in pairs], axis=-1)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (*joined_shape(inputs_shape)[:2], self.tasks)


class Experts(MaskConsumingLayer):
    """Computes `count` layers `activation(W_i·x + b_i)` in one product, `(B, C, count, units)`."""

    def __init__(
        self, count: int, units: int, activation: Activation, dropout: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.count, self.units = count, units
        self.activation = make_activation(activation, self.dtype_policy)
        self.dropout = keras.layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, inputs_shape: Shape) -> None:
        width, size = joined_shape(inputs_shape)[-1], self.count * self.units
        limit = (6 / (width + self.units)) ** 0.5  # Glorot's, for one of them.
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight((width, size), initializer, name="kernel")
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.activation.build((None, size))

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        x = projected(inputs, self.kernel, self.bias)
        shape, mask = ops.shape(x)[:-1], joined_mask(mask)
        mask = None if mask is None else ops.reshape(ops.broadcast_to(mask, shape), (-1,))
        x = activated(self.activation, ops.reshape(x, (-1, x.shape[-1])), mask, training)
        return ops.reshape(self.dropout(x, training=training), (*shape, self.count, self.units))


class Gate(MaskConsumingLayer):
    """Mixes `count` experts' outputs `(B, C, count, units)`: `Σ_i softmax(W·x)_i·f_i`."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def build(self, inputs_shape: Shape) -> None:
        shape = joined_shape(inputs_shape)[-1], self.count
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")

    def call(self, inputs: Tensor, experts: Tensor) -> Tensor:
        logits = projected(inputs, self.kernel, ops.zeros((self.count,), self.compute_dtype))
        return ops.sum(ops.expand_dims(ops.softmax(logits), -1) * experts, axis=2)
