"""A dense layer in few ops. TensorFlow's own spends a dozen on the shape of a `(B, N, D)`."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf


class LeanDense(NamedTuple):
    """Its weights are constants of the graph."""

    kernel: np.ndarray
    bias: np.ndarray
    activation: Callable[[tf.Tensor], tf.Tensor] = keras.activations.linear

    @classmethod
    def of(cls, *layers: keras.layers.Dense) -> "LeanDense":
        """These layers of one input, side by side."""
        kernel = np.hstack([layer.kernel.numpy() for layer in layers])
        biases = (x.bias.numpy() if x.use_bias else np.zeros(x.units, "float32") for x in layers)
        return cls(kernel, np.hstack(list(biases)), layers[0].activation)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        inputs, units = self.kernel.shape
        rows = self.activation(tf.nn.bias_add(tf.reshape(x, [-1, inputs]) @ self.kernel, self.bias))
        return reshaped(rows, x, units)


def reshaped(values: tf.Tensor, like: tf.Tensor, *last: int) -> tf.Tensor:
    """With the leading axes of `like`, and these in the place of its last one."""
    leading = like.shape[:-1].as_list()
    if leading.count(None) <= 1:
        return tf.reshape(values, [*(-1 if size is None else size for size in leading), *last])
    result = tf.reshape(values, tf.concat([tf.shape(like)[:-1], tf.constant(last, tf.int32)], 0))
    result.set_shape([*leading, *last])
    return result
