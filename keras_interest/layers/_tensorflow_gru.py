"""A GRU as TensorFlow trains it quickest on a CPU.

Keras's cell indexes its products, and the gradient of each index is a copy of them all.
"""

import keras
import tensorflow as tf


def gru_states(layer: keras.layers.GRU, history: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """`layer(history, mask=real)`, for a history that is finite at padding too."""
    kernel, recurrent, biases = map(tf.convert_to_tensor, layer.cell.weights)
    bias, recurrent_bias = tf.unstack(biases)

    def step(h: tf.Tensor, given: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        # Projected a step at a time, the inputs stay in the cache.
        x_z, x_r, x_c = tf.split(tf.nn.bias_add(given[0] @ kernel, bias), 3, 1)
        h_z, h_r, h_c = tf.split(tf.nn.bias_add(h @ recurrent, recurrent_bias), 3, 1)
        proposal = tf.tanh(x_c + tf.sigmoid(x_r + h_r) * h_c)
        update = (1 - tf.sigmoid(x_z + h_z)) * tf.stop_gradient(given[1])
        return tf.ensure_shape(h + (proposal - h) * update, h.shape)

    steps = tf.transpose(history, [1, 0, 2]), tf.transpose(tf.cast(real, tf.float32))[..., None]
    start = tf.zeros([tf.shape(history)[0], layer.units])
    return tf.transpose(tf.scan(step, steps, start), [1, 0, 2])
