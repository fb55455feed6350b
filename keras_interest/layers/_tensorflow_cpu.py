"""Quicker spellings of a few steps, for TensorFlow, which fuses nothing on a CPU."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_interest.layers._tensorflow_fusing import Tensors, fused, in_stages


def zero_padding(x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Selecting whole rows takes a fifth of the time of a selection that broadcasts."""
    x, shape = tf.convert_to_tensor(x), tf.shape(x)
    real = tf.reshape(tf.broadcast_to(mask, shape[:-1]), [-1])
    rows = tf.reshape(x, [tf.size(real), shape[-1]])
    zeroed = tf.reshape(tf.raw_ops.Select(condition=real, x=rows, y=tf.zeros_like(rows)), shape)
    zeroed.set_shape(x.shape)
    return zeroed


def embedded(table: tf.Tensor, ids: tf.Tensor, pool: bool) -> tf.Tensor:
    """The rows of a small table, with zeros for id 0; with `pool`, the mean of the others.

    Clearing one row of a copy of the table spares a pass over all that is looked up, each way.
    """
    table = zero_padding(table, tf.range(table.shape[0]) != 0)
    if not pool:
        return gathered(table, ids)
    lists = tf.reshape(ids, [-1, tf.shape(ids)[-1]])
    # Without any id, TensorFlow leaves the gradient's memory unwritten. So one spare list has some.
    lists = tf.pad(lists, [(0, 1), (0, 0)], constant_values=1)
    real = tf.where(lists != 0)
    means = tf.sparse.segment_mean(
        table, tf.gather_nd(lists, real), real[:, 0], num_segments=tf.shape(lists)[0]
    )
    means = tf.reshape(means[:-1], tf.concat([tf.shape(ids)[:-1], table.shape[1:]], 0))
    return tf.ensure_shape(means, [*ids.shape[:-1], table.shape[1]])


def gathered(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """`table[ids]`. XLA sums its gradient by id in a third of TensorFlow's time."""

    @tf.custom_gradient
    def rows(table: tf.Tensor) -> tf.Tensor:
        def gradient(dy: tf.Tensor) -> tf.Tensor:
            by_row = [tf.reshape(dy, [-1, table.shape[1]]), tf.reshape(ids, [-1, 1])]
            return fused(lambda dy, ids: [tf.scatter_nd(ids, dy, table.shape)], by_row)[0]

        return tf.gather(table, ids), gradient

    return rows(tf.convert_to_tensor(table))


def dice(x: tf.Tensor, alpha: tf.Tensor, shares: tf.Tensor, epsilon: float) -> Tensors:
    """`Dice` of `x` `(N, D)` by its own moments, which weigh rows by `shares` `(N, 1)`; and those.

    A row without a share counts as zeros. The gradient is written out, so that it can be fused.
    """

    def forward(x: tf.Tensor, shares: tf.Tensor, alpha: tf.Tensor) -> Tensors:
        x = tf.where(shares > 0, x, 0.0)
        mean = tf.reduce_sum(shares * x, 0)
        variance = tf.reduce_sum(shares * tf.square(x - mean), 0)
        p = _sigmoid((x - mean) * tf.math.rsqrt(variance + epsilon))
        return x * (alpha + (1 - alpha) * p), x, p, mean, variance

    def backward(stage: Callable[..., Any], dy: tf.Tensor, *saved: tf.Tensor) -> Tensors:
        shares, alpha, x, p, mean, variance = saved
        scale = tf.math.rsqrt(variance + epsilon)

        def sums() -> Tensors:
            return tf.reduce_sum(dz, 0), tf.reduce_sum(dz * (x - mean), 0)

        def by_input() -> tf.Tensor:
            through_gate = dz - shares * (total + (x - mean) * (moment * scale**2))
            dx = dy * (alpha + (1 - alpha) * p) + through_gate * ((1 - alpha) * scale)
            return tf.where(shares > 0, dx, 0.0)

        dz = stage(lambda: dy * x * p * (1 - p))()
        total, moment = stage(sums)()
        return stage(by_input)(), stage(lambda: tf.reduce_sum(dy * x * (1 - p), 0))()

    @tf.custom_gradient
    def gated(x: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
        y, *saved = fused(forward, [x, shares], alpha)

        def gradient(dy: tf.Tensor, *_: tf.Tensor) -> Tensors:
            dx, d_alpha = in_stages(backward, [dy, shares], alpha, *saved)
            return dx[: tf.shape(x)[0]], d_alpha

        return (y[: tf.shape(x)[0]], *saved[-2:]), gradient

    return gated(x, tf.convert_to_tensor(alpha))


def dice_at(
    x: tf.Tensor, alpha: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor, epsilon: float
) -> tf.Tensor:
    """`Dice` of `x` `(..., D)` by these moments."""
    rows = tf.reshape(x, [-1, x.shape[-1]])
    scale = tf.math.rsqrt(variance + epsilon)
    (y,) = fused(_dice, [rows], *map(tf.convert_to_tensor, (alpha, mean)), scale)
    return tf.ensure_shape(tf.reshape(y[: tf.shape(rows)[0]], tf.shape(x)), x.shape)


def _dice(x: tf.Tensor, alpha: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor) -> Tensors:
    return [x * (alpha + (1 - alpha) * _sigmoid((x - mean) * scale))]


def _sigmoid(z: tf.Tensor) -> tf.Tensor:
    return 0.5 + 0.5 * tf.tanh(0.5 * z)  # XLA's own is slower.
