"""`SessionEncoder` as TensorFlow trains it quickest on a CPU.

A product of two tiny matrices costs mostly its own start. So attention has the sessions on its last
axis, where each step is one pass over all of them, which XLA fuses. Empty sessions are skipped.
"""

import functools
import math
import operator
from collections.abc import Iterable

import keras
import tensorflow as tf

from keras_interest.layers._tensorflow_cpu import zero_padding
from keras_interest.layers._tensorflow_fusing import Tensors, can_fuse, compiled, rounded_up
from keras_interest.layers.transformer_block import TransformerBlock

# The sums over a session and over a head's channels are written out, up to this many terms.
_MOST_TERMS = 16
# A narrower block wouldn't repay the time to compile.
_NARROWEST = 32
_FEWEST_SESSIONS = 128


def suits(block: TransformerBlock, events: tf.Tensor) -> bool:
    """Whether `interests` can stand in for the block, on sessions `(N, L, D)`."""
    _, length, width = events.shape
    small = bool(length) and max(length, block.head_dim) <= _MOST_TERMS and width >= _NARROWEST
    return small and block._has_plain_kernels and can_fuse()


def interests(block: TransformerBlock, events: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """`(N, D)`: the mean of the block's results in training, for each session's real events."""
    (_, length, width), total = events.shape, tf.shape(events)[0]
    chosen, given = _chosen(real)
    real = tf.transpose(tf.gather(real, chosen)) & given
    places = tf.reshape(chosen * length + tf.range(length)[:, None], [-1])
    x = zero_padding(tf.gather(tf.reshape(events, [-1, width]), places), tf.reshape(real, [-1]))

    x = _normalized(block.first_norm, x, block.drop(_attended(block, x, real), training=True))
    added = block.drop(block.contract(block.expand(x)), training=True)
    x = tf.reshape(_normalized(block.second_norm, x, added), [length, -1, width])

    counted = tf.cast(real, tf.float32)[..., None]
    means = tf.reduce_sum(zero_padding(x, real), 0) / tf.maximum(tf.reduce_sum(counted, 0), 1)
    return tf.math.unsorted_segment_sum(means, chosen, total)


def _chosen(real: tf.Tensor) -> Tensors:
    """The sessions that have events, filled up to one of a few counts; and which are given."""
    chosen = tf.cast(tf.where(tf.reduce_any(real, 1))[:, 0], tf.int32)
    count, total = tf.size(chosen), tf.shape(real)[0]
    coarse, fine = (
        rounded_up(tf.maximum(n, _FEWEST_SESSIONS), digits)
        for n, digits in ((count, 2), (total, 3))
    )
    size = tf.minimum(coarse, fine) * tf.sign(total)
    return tf.pad(chosen, [(0, size - count)]), tf.range(size) < count


def _attended(block: TransformerBlock, x: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """The merged heads, for `x` `(L·N, D)` and `real` `(L, N)`."""
    heads, scale = (block.heads, block.head_dim), 1 / math.sqrt(block.head_dim)

    def projected(kernel: tf.Tensor) -> tf.Tensor:
        columns = tf.matmul(kernel, x, transpose_a=True, transpose_b=True)
        return tf.reshape(columns, [*heads, real.shape[0], tf.shape(real)[1]])

    q, k, v = map(projected, (block.query.kernel * scale, block.key.kernel, block.value.kernel))
    bias = tf.reshape(block.query.bias * scale, [*heads, 1, 1])
    mixed = _attention(q, bias, k, v, tf.where(real, 0.0, -1e30))
    mixed = tf.reshape(mixed, [math.prod(heads), tf.shape(x)[0]])
    # A query's weights sum to 1, so the values' bias passes through them.
    bias = tf.linalg.matvec(block.merge.kernel, block.value.bias, True) + block.merge.bias
    return tf.nn.bias_add(tf.matmul(mixed, block.merge.kernel, transpose_a=True), bias)


def _normalized(norm: keras.layers.LayerNormalization, x: tf.Tensor, added: tf.Tensor) -> tf.Tensor:
    """`norm(x + added)`, with its gradient written out."""
    mean = functools.partial(tf.reduce_mean, axis=1, keepdims=True)

    def forward(x: tf.Tensor, added: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Tensors:
        centred = x + added - mean(x + added)
        scale = tf.math.rsqrt(mean(tf.square(centred)) + norm.epsilon)
        return centred * scale * gamma + beta, centred, scale

    def backward(dy: tf.Tensor, gamma: tf.Tensor, centred: tf.Tensor, scale: tf.Tensor) -> Tensors:
        z, dz = centred * scale, dy * gamma
        dx = scale * (dz - mean(dz) - z * mean(dz * z))
        return dx, tf.reduce_sum(dy * z, 0), tf.reduce_sum(dy, 0)

    @tf.custom_gradient
    def normalized(x: tf.Tensor, added: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        y, *saved = compiled(forward)(x, added, gamma, beta)

        def gradient(dy: tf.Tensor) -> Tensors:
            dx, *others = compiled(backward)(dy, gamma, *saved)
            return dx, dx, *others

        return y, gradient

    return normalized(x, added, *map(tf.convert_to_tensor, (norm.gamma, norm.beta)))


@tf.custom_gradient
def _attention(
    q: tf.Tensor, bias: tf.Tensor, k: tf.Tensor, v: tf.Tensor, offsets: tf.Tensor
) -> tf.Tensor:
    """For `q`, `k`, `v` and the result `(h, d, L, N)`, and the keys' `offsets` `(L, N)`."""
    y, *saved = compiled(_forward)(q, bias, k, v, offsets)
    return y, lambda dy: (*compiled(_backward)(dy, y, q, bias, k, v, *saved), None)


def _forward(
    q: tf.Tensor, bias: tf.Tensor, k: tf.Tensor, v: tf.Tensor, offsets: tf.Tensor
) -> Tensors:
    scores = _products(q + bias, k) + offsets
    weights = tf.exp(scores - tf.reduce_max(scores, 2, keepdims=True))
    shares = 1 / tf.reduce_sum(weights, 2)[:, None]
    return _over_keys(weights, v) * shares, weights, shares


def _backward(dy: tf.Tensor, y: tf.Tensor, *saved: tf.Tensor) -> Tensors:
    q, bias, k, v, weights, shares = saved
    dy *= shares
    d_scores = weights * (_products(dy, v) - tf.reduce_sum(dy * y, 1)[:, :, None])
    dq = _over_keys(d_scores, k)
    d_bias = tf.reduce_sum(dq, [2, 3], keepdims=True)
    return dq, d_bias, _over_queries(d_scores, q + bias), _over_queries(weights, dy)


def _products(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`hdin, hdjn → hijn`."""
    return _sum(a[:, d, :, None] * b[:, d, None] for d in range(a.shape[1]))


def _over_keys(w: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`hijn, hdjn → hdin`."""
    return _sum(w[:, None, :, j] * x[:, :, None, j] for j in range(x.shape[2]))


def _over_queries(w: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`hijn, hdin → hdjn`."""
    return _sum(w[:, None, i] * x[:, :, None, i] for i in range(x.shape[2]))


def _sum(terms: Iterable[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(operator.add, terms)
