"""The recurrent layers as an export runs them: with all that needs no state outside the loop."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from scipy.linalg import block_diag

from keras_interest.layers import AUGRU, InterestExtractor
from keras_interest.layers._common import zero_padding
from keras_interest.layers._recurrence import Recurrence, recurrence_of
from keras_interest.serving.graph.chunks import side_by_side
from keras_interest.serving.graph.lean_dense import LeanDense

# A step's ops are too small for TensorFlow to divide among threads. Several loops do use them.
_STATES_IN_A_LOOP, _MOST_LOOPS = 128, 2
_MOST_UNROLLED = 10


class LeanAUGRU(AUGRU):
    """Runs all candidates in one loop."""

    def _last_states(self, form: Recurrence) -> tf.Tensor:
        return _loop(tf.foldl, form)

    def _looped(self, projected: tf.Tensor, real: tf.Tensor, attention: tf.Tensor) -> tf.Tensor:
        if self.variant == "aigru":
            return super()._looped(projected, real, attention)
        gains = tf.transpose(attention, [0, 2, 1])
        states = self._last_states(recurrence_of(self.loop.cell, projected, gains))
        return tf.ensure_shape(states, [None, None, self.units])


class DividedAUGRU(LeanAUGRU):
    """Runs each part of the candidates in a loop of its own."""

    def _last_states(self, form: Recurrence) -> tf.Tensor:
        rows, candidates, _ = tf.unstack(tf.shape(form.gains))
        loops = tf.minimum(1 + rows * candidates // _STATES_IN_A_LOOP, _MOST_LOOPS)

        def last_states(gains: tf.Tensor) -> tf.Tensor:
            part = form._replace(gains=gains)
            return tf.cond(rows == 1, lambda: _one_row(part), lambda: _loop(tf.foldl, part))

        return side_by_side(last_states, form.gains, loops)


class LeanExtractor(InterestExtractor):
    """Runs a GRU in the same loop, with the mask as its gains; and unrolls a short Bi-LSTM."""

    def freeze(self) -> None:
        """Take an LSTM's weights as constants: both directions', gate by gate."""
        if self.cell_name == "lstm" and self.bidirectional:
            ahead, back = ([np.split(w, 4, -1) for w in d.get_weights()] for d in self.directions)
            gates = (0, 1, 3, 2)  # Those with a sigmoid first.
            kernels = (
                np.hstack([block_diag(ahead[n][g], back[n][g]) for g in gates]) for n in (0, 1)
            )
            bias = np.hstack([side[2][g] for g in gates for side in (ahead, back)])
            self._inputs, self._recurrent = LeanDense(next(kernels), bias), next(kernels)

    def call(
        self, history: tf.Tensor, mask: tf.Tensor | None = None, training: bool | None = None
    ) -> tf.Tensor:
        short = 0 < (history.shape[1] or 0) <= _MOST_UNROLLED
        if not (short and self.cell_name == "lstm" and self.bidirectional and mask is not None):
            return super().call(history, mask)
        real = tf.cast(mask, tf.float32)[..., None] * np.ones(self.units, "float32")
        history = zero_padding(history, mask)
        history, real = (tf.concat([x, x[:, ::-1]], -1) for x in (history, real))
        h = c = tf.zeros_like(real[:, 0])
        states = []
        for x, gain in zip(
            *(tf.unstack(t, axis=1) for t in (self._inputs(history), real)), strict=True
        ):
            gates, proposal = tf.split(x + h @ self._recurrent, [6 * self.units, 2 * self.units], 1)
            into, kept, out = tf.split(tf.sigmoid(gates), 3, 1)
            c = tf.where(gain > 0, kept * c + into * tf.tanh(proposal), c)
            h = tf.where(gain > 0, out * tf.tanh(c), h)
            states.append(h)
        ahead, back = tf.split(tf.stack(states, 1), 2, -1)
        return ahead + back[:, ::-1]

    def _run(self, layer: keras.layers.RNN, history: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        if self.cell_name != "gru":
            return super()._run(layer, history, real)
        form = recurrence_of(layer.cell, tf.matmul(history, layer.cell.kernel), real[:, None])
        return tf.transpose(_loop(tf.scan, form)[:, :, 0], [1, 0, 2]) * form.gains[:, 0, :, None]


def _loop(over: Callable[..., tf.Tensor], form: Recurrence) -> tf.Tensor:
    """The states `(B, C, H)`: the last with `tf.foldl`, or one for each step with `tf.scan`."""
    units, (rows, candidates, _) = form.kernel.shape[0], tf.unstack(tf.shape(form.gains))
    gates, proposals = tf.split(tf.transpose(form.inputs, [1, 0, 2]), [2 * units, units], -1)
    # With the candidates' bias beside the gates' inputs, one sum serves the whole product.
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

    return over(step, (offsets, proposals[:, :, None], gains), tf.zeros([rows, candidates, units]))


def _one_row(form: Recurrence) -> tf.Tensor:
    """The last states `(1, C, H)`. A step's inputs are then biases, which join their products."""
    inputs, gains = tf.split(form.inputs[0], 3, -1), form.gains[0]
    w_u, w_r, w_c = tf.split(form.kernel, 3, -1)

    def step(t: tf.Tensor, h: tf.Tensor) -> list[tf.Tensor]:
        (x_u, x_r, x_c), gain = (tf.gather(x, t) for x in inputs), gains[:, t : t + 1]
        update, reset = (tf.sigmoid(tf.nn.bias_add(h @ w, x)) for w, x in ((w_u, x_u), (w_r, x_r)))
        proposal = tf.tanh(reset * tf.nn.bias_add(h @ w_c, form.bias) + x_c)
        return [t + 1, tf.ensure_shape(h + (proposal - h) * update * gain, h.shape)]

    candidates, steps = tf.unstack(tf.shape(gains))
    start = tf.zeros([candidates, form.kernel.shape[0]])
    return tf.while_loop(lambda t, _: t < steps, step, [0, start])[1][None]
