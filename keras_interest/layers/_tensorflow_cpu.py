"""Quicker spellings of two steps, for TensorFlow, which fuses nothing on a CPU."""

import tensorflow as tf


def zero_padding(x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Selecting whole rows takes a fifth of the time of a selection that broadcasts."""
    x, shape = tf.convert_to_tensor(x), tf.shape(x)
    real = tf.reshape(tf.broadcast_to(mask, shape[:-1]), [-1])
    rows = tf.reshape(x, [tf.size(real), shape[-1]])
    zeroed = tf.reshape(tf.raw_ops.Select(condition=real, x=rows, y=tf.zeros_like(rows)), shape)
    zeroed.set_shape(x.shape)
    return zeroed


def dice(
    x: tf.Tensor, alpha: tf.Tensor, shares: tf.Tensor, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """`Dice` of `x` `(N, D)` by its own moments, which weigh rows by `shares` `(1, N)`; and those.

    Its gradient is written out, in half as many passes over `x` as TensorFlow would make.
    """

    @tf.custom_gradient
    def gated(x: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
        mean = tf.matmul(shares, x)[0]
        centred = x - mean
        variance = tf.matmul(shares, tf.square(centred))[0]
        scale = tf.math.rsqrt(variance + epsilon)
        p = tf.sigmoid(centred * scale)
        gate = p * (1 - alpha) + alpha

        def gradient(upstream: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_gate = upstream * x
            d_alpha = tf.reduce_sum(d_gate, 0) - tf.reduce_sum(d_gate * p, 0)
            d_centred = tf.raw_ops.SigmoidGrad(y=p, dy=d_gate) * ((1 - alpha) * scale)
            slope = tf.reduce_sum(d_centred * centred, 0) * tf.square(scale)
            through_moments = (centred * slope + tf.reduce_sum(d_centred, 0)) * tf.transpose(shares)
            return upstream * gate + d_centred - through_moments, d_alpha

        return (x * gate, mean, variance), gradient

    return gated(x, tf.convert_to_tensor(alpha))
