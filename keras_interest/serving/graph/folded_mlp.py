"""Folds Dice's constants into an exported MLP's weights, and speeds up its first layer."""

from typing import Any, cast

import numpy as np
import tensorflow as tf

from keras_interest.layers import ActivationUnit, Dice, MLPHead
from keras_interest.layers._mlp_tail import MLPTail

# With fewer candidates, a weight matrix for each event costs more than it saves.
_FEWEST_STACKED = 32
# The hidden layer of this many pairs stays in a CPU's last cache. Smaller ops cost more to start.
_PAIRS_IN_A_PART, _MOST_PARTS = 16_000, 16


def fold_dice(layer: ActivationUnit | MLPHead) -> None:
    """Change the layer's weights, so that each Dice takes four passes over its input, not six."""
    tail = _FoldedTail(layer.tail)
    kernel, bias = tail.into_first(layer.kernel.numpy(), layer.bias.numpy())
    layer.kernel.assign(kernel)
    layer.bias.assign(bias)
    layer.tail = cast(MLPTail, tail)


def _floats(*arrays: np.ndarray) -> list[np.ndarray]:
    return [array.astype(np.float32) for array in arrays]


class _FoldedDice:
    """A Dice for inference. With `s = 1 / √(Var + ε)` and `u = (x − E)·s / 2`:

        Dice(x) = (1 − α) / s · (u + E·s / 2) · (tanh(u) + (1 + α) / (1 − α))

    The layer before computes `u` in place of `x`, and the layer after takes the first factor.
    """

    def __init__(self, dice: Dice) -> None:
        alpha, self._mean, variance = (
            w.numpy().astype(float) for w in (dice.alpha, dice.moving_mean, dice.moving_variance)
        )
        self._scale = 0.5 / np.sqrt(variance + dice.epsilon)
        slope = np.where(np.abs(1 - alpha) < 1e-9, 1e-9, 1 - alpha)
        self.factor = slope / (2 * self._scale)
        self._shift, self._lift = _floats(self._mean * self._scale, (1 + alpha) / slope)

    def into(self, kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        """Return the weights with which the layer before computes `u`."""
        return _floats(kernel * self._scale, (bias - self._mean) * self._scale)

    def __call__(self, u: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.tanh(u), self._lift) * tf.nn.bias_add(u, self._shift)


class _FoldedTail:
    """Stands in for an `MLPTail` of Dice layers, once the first layer has `into_first` weights."""

    def __init__(self, tail: MLPTail) -> None:
        dices = list(map(_FoldedDice, tail.activations))
        self.into_first = dices[0].into
        self._layers: list[tuple[Any, ...]] = []
        for dice, dense, following in zip(dices, tail.denses, [*dices[1:], None], strict=True):
            kernel = dice.factor[:, None] * dense.kernel.numpy()
            bias = dense.bias.numpy() if dense.use_bias else np.zeros(dense.units)
            weights = following.into(kernel, bias) if following else _floats(kernel, bias)
            self._layers.append((dice, *weights))

    def __call__(self, x: tf.Tensor, mask: object = None, training: object = None) -> tf.Tensor:
        hidden = tf.reshape(x, [-1, x.shape[-1]])
        for dice, kernel, bias in self._layers:
            hidden = tf.nn.bias_add(tf.matmul(dice(hidden), kernel), bias)
        return tf.ensure_shape(tf.reshape(hidden, tf.shape(x)[:-1]), x.shape[:-1])


class StackedUnit(ActivationUnit):
    """An `ActivationUnit` whose MLP starts with one matrix product for all events.

    [e, q, e − q, e⊙q]·W + b = [q, 1]·[diag(e)·W_p + W_q − W_d;  e·(W_e + W_d) + b]
    """

    def _scores(
        self, e: tf.Tensor, q: tf.Tensor, mask: tf.Tensor, training: bool | None
    ) -> tf.Tensor:
        plain = super()._scores
        if e.shape.rank == 4:
            return plain(e, q, mask, False)
        many = tf.shape(q)[1] >= _FEWEST_STACKED
        scores = tf.cond(many, lambda: self._stacked(e, q), lambda: plain(e, q, mask, False))
        return tf.ensure_shape(scores, [None, q.shape[1], e.shape[1]])

    def _stacked(self, e: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        """Score a few events at a time, so that their hidden layers stay in the cache."""
        (rows, events, _), candidates = tf.unstack(tf.shape(e)), tf.shape(q)[1]
        width, units = e.shape[-1], self.units[0]
        parts = tf.minimum(1 + rows * candidates * events // _PAIRS_IN_A_PART, _MOST_PARTS)
        size = (events + parts - 1) // parts
        parts = (events + size - 1) // size
        e = tf.reshape(
            tf.pad(e, [(0, 0), (0, parts * size - events), (0, 0)]), [rows, parts, size, width]
        )
        q = tf.pad(q, [(0, 0), (0, 0), (0, 1)], constant_values=1)

        w_e, w_q, w_d, w_p = tf.split(self.kernel, 4)
        slopes = tf.transpose(e, [1, 0, 3, 2])[..., None] * w_p[:, None] + (w_q - w_d)[:, None]
        offsets = tf.transpose(e, [1, 0, 2, 3]) @ (w_e + w_d) + self.bias
        stacked = tf.concat([slopes, offsets[:, :, None]], axis=2)
        stacked = tf.reshape(stacked, [parts, rows, width + 1, size * units])

        def scores_of(part: tf.Tensor) -> tf.Tensor:
            return self.tail(tf.reshape(q @ part, [-1, units]), training=False)

        scores = tf.map_fn(scores_of, stacked, parallel_iterations=4, infer_shape=False)
        scores = tf.transpose(tf.reshape(scores, [parts, rows, candidates, size]), [1, 2, 0, 3])
        return tf.reshape(scores, [rows, candidates, parts * size])[:, :, :events]
