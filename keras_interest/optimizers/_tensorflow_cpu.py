"""Adam's step as TensorFlow takes it quickest on a CPU."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_interest.layers._tensorflow_fusing import WORTH_FUSING, can_fuse, compiled


def apply_fused(optimizer: Any, gradients: Sequence[Any], variables: list[keras.Variable]) -> None:
    """`optimizer.apply`. Op by op, it makes twenty passes over each weight."""
    if not optimizer.built:
        optimizer.build(variables)
    # Keras would sum a lookup's gradient by id for each use that it makes of it.
    whole = [g if g is None else tf.convert_to_tensor(g) for g in gradients]

    def apply(gradients: list[Any]) -> None:
        optimizer.apply(gradients, variables)

    large = sum(math.prod(variable.shape) for variable in variables) >= WORTH_FUSING
    # XLA may not know the ops of a user's own schedule or constraint.
    schedule = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    known = type(schedule).__module__.startswith("keras.")
    known = known and not any(variable.constraint for variable in variables)
    (compiled(apply) if large and known and can_fuse() else apply)(whole)
