"""Finds a batch's distinct ids on TensorFlow under XLA, whose own `unique` takes one at a time."""

import tensorflow as tf


def distinct_by_sorting(ids: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the distinct values of `ids` `(N,)`, and each id's index among them.

    XLA needs fixed shapes, so zeros pad the values to a length of `min(N, most)`.
    """
    order = tf.argsort(ids)
    ordered = tf.gather(ids, order)
    ranks = tf.cumsum(tf.cast(ordered != tf.concat([ordered[:1], ordered[:-1]], 0), tf.int32))
    values = tf.math.unsorted_segment_max(ordered, ranks, tf.minimum(tf.size(ids), most))
    return tf.maximum(values, 0), tf.scatter_nd(order[:, None], ranks, tf.shape(ids))
