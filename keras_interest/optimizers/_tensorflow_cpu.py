"""Adam's step as TensorFlow takes it quickest on a CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_interest.layers._tensorflow_fusing import (
    WORTH_FUSING,
    Tensors,
    can_fuse,
    compiled,
    fused,
)


def apply_fused(optimizer: Any, gradients: Sequence[Any], variables: list[keras.Variable]) -> None:
    """`optimizer.apply`. Op by op, it makes twenty passes over each weight."""
    if not optimizer.built:
        optimizer.build(variables)
    # Keras would sum a lookup's gradient by id for each use that it makes of it.
    whole = [g if g is None else tf.convert_to_tensor(g) for g in gradients]

    def apply(gradients: list[Any]) -> None:
        optimizer.apply(gradients, variables)

    large = sum(math.prod(variable.shape) for variable in variables) >= WORTH_FUSING
    known = _has_stock_rate(optimizer) and not any(variable.constraint for variable in variables)
    (compiled(apply) if large and known and can_fuse() else apply)(whole)


def step_fused(step: Callable[..., Tensors], rows: Tensors, adam: Any) -> Tensors:
    """`step(*rows)`, for a table's gradient and the state of the same rows."""
    if not _has_stock_rate(adam):
        return step(*rows)
    return [values[: tf.shape(rows[0])[0]] for values in fused(step, rows)]


def _has_stock_rate(optimizer: Any) -> bool:
    """XLA may not know the ops of a user's own schedule, or constraint."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    return type(rate).__module__.startswith("keras.")
