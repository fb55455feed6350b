"""Runs an exported `AUGRU` as a TensorFlow loop, with all work that needs no state done before."""

import tensorflow as tf

from keras_interest.layers import AUGRU
from keras_interest.layers._fast.recurrence import Recurrence, recurrence_of
from keras_interest.serving.graph.chunks import side_by_side

_STATES_IN_A_LOOP, _MOST_LOOPS = 128, 2


class OneLoopAUGRU(AUGRU):
    """An `AUGRU` that steps all candidates in one loop, with one matrix product a step."""

    def _looped(self, projected: tf.Tensor, real: tf.Tensor, attention: tf.Tensor) -> tf.Tensor:
        if self.variant == "aigru":
            return super()._looped(projected, real, attention)
        gains = tf.transpose(attention, [0, 2, 1])
        states = self._last_states(recurrence_of(self.loop.cell, projected, gains))
        return tf.ensure_shape(states, [None, None, self.units])

    def _last_states(self, form: Recurrence) -> tf.Tensor:
        """Return the states `(B, C, H)` after the last step."""
        units, (rows, candidates, _) = self.units, tf.unstack(tf.shape(form.gains))
        gates, proposals = tf.split(tf.transpose(form.inputs, [1, 0, 2]), [2 * units, units], -1)
        # With the proposal's bias beside the gates' inputs, one sum serves the whole product.
        offsets = tf.concat([gates, tf.zeros_like(proposals) + form.bias], -1)[:, :, None]
        gains = tf.transpose(form.gains, [2, 0, 1])[..., None]
        shape = [rows, candidates, 3 * units]

        def step(h: tf.Tensor, given: tuple[tf.Tensor, ...]) -> tf.Tensor:
            offset, x_c, gain = given
            # oneDNN's batched product takes twice as long.
            products = tf.reshape(tf.reshape(h, [-1, units]) @ form.kernel, shape) + offset
            update, reset, recurrent = tf.split(products, 3, -1)
            proposal = tf.tanh(tf.sigmoid(reset) * recurrent + x_c)
            return tf.ensure_shape(h + (proposal - h) * tf.sigmoid(update) * gain, h.shape)

        start = tf.zeros([rows, candidates, units])
        return tf.foldl(step, (offsets, proposals[:, :, None], gains), start)


class ParallelAUGRU(OneLoopAUGRU):
    """An `AUGRU` that divides the candidates among loops, which run at the same time.

    A step's operations are too small for TensorFlow to divide each among threads.
    """

    def _last_states(self, form: Recurrence) -> tf.Tensor:
        rows, candidates, _ = tf.unstack(tf.shape(form.gains))
        loops = tf.minimum(1 + rows * candidates // _STATES_IN_A_LOOP, _MOST_LOOPS)
        in_one_loop = super()._last_states
        return side_by_side(lambda part: in_one_loop(form._replace(gains=part)), form.gains, loops)
