"""The recurrent layers as an export runs them: with all that needs no state outside the loop."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_interest.layers import AUGRU, InterestExtractor
from keras_interest.layers._recurrence import Recurrence, recurrence_of
from keras_interest.serving.graph.chunks import side_by_side

# A step's ops are too small for TensorFlow to divide among threads. Several loops do use them.
_STATES_IN_A_LOOP, _MOST_LOOPS = 128, 2


class LeanAUGRU(AUGRU):
    """Runs each part of the candidates in a loop of its own."""

    def _last_states(self, form: Recurrence) -> tf.Tensor:
        rows, candidates, _ = tf.unstack(tf.shape(form.gains))
        loops = tf.minimum(1 + rows * candidates // _STATES_IN_A_LOOP, _MOST_LOOPS)
        return side_by_side(lambda g: _loop(tf.foldl, form._replace(gains=g)), form.gains, loops)

    def _looped(self, projected: tf.Tensor, real: tf.Tensor, attention: tf.Tensor) -> tf.Tensor:
        if self.variant == "aigru":
            return super()._looped(projected, real, attention)
        gains = tf.transpose(attention, [0, 2, 1])
        states = self._last_states(recurrence_of(self.loop.cell, projected, gains))
        return tf.ensure_shape(states, [None, None, self.units])


class LeanExtractor(InterestExtractor):
    """Runs a GRU in the same loop, with the mask as its gains."""

    def _run(self, layer: keras.layers.RNN, history: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        if self.cell_name != "gru":
            return super()._run(layer, history, real)
        form = recurrence_of(layer.cell, tf.matmul(history, layer.cell.kernel), real[:, None])
        return tf.transpose(_loop(tf.scan, form)[:, :, 0], [1, 0, 2]) * form.gains[:, 0, :, None]


def _loop(over: Callable[..., tf.Tensor], form: Recurrence) -> tf.Tensor:
    """The states `(B, C, H)`: the last with `tf.foldl`, or one for each step with `tf.scan`."""
    inputs = tf.split(tf.transpose(form.inputs, [1, 0, 2])[:, :, None], 3, axis=-1)
    gains = tf.transpose(form.gains, [2, 0, 1])[..., None]
    w_u, w_r, w_c = tf.split(form.kernel, 3, axis=-1)
    rows, candidates, _ = tf.unstack(tf.shape(form.gains))
    start = tf.zeros([rows, candidates, form.kernel.shape[0]])
    shape = tf.shape(start)

    def step(h: tf.Tensor, given: tuple[tf.Tensor, ...]) -> tf.Tensor:
        x_u, x_r, x_c, gain = given
        flat = tf.reshape(h, [-1, h.shape[-1]])  # oneDNN's batched product takes twice as long.
        update = tf.sigmoid(tf.reshape(flat @ w_u, shape) + x_u)
        reset = tf.sigmoid(tf.reshape(flat @ w_r, shape) + x_r)
        proposal = tf.tanh(reset * tf.reshape(tf.nn.bias_add(flat @ w_c, form.bias), shape) + x_c)
        return tf.ensure_shape(h + (proposal - h) * update * gain, h.shape)

    return over(step, (*inputs, gains), start)
