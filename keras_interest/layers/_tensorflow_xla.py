"""A quicker spelling of one step, for TensorFlow under XLA, which is its default on a GPU."""

import tensorflow as tf


def is_compiling() -> bool:
    """Whether the function that is being traced goes to XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def distinct(ids: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """By sorting, and padded with 0. XLA's own `unique` loops over the ids, one at a time."""
    order = tf.argsort(ids)
    ordered = tf.gather(ids, order)
    ranks = tf.cumsum(tf.cast(ordered != tf.concat([ordered[:1], ordered[:-1]], 0), tf.int32))
    values = tf.math.unsorted_segment_max(ordered, ranks, tf.minimum(tf.size(ids), most))
    return tf.maximum(values, 0), tf.scatter_nd(order[:, None], ranks, tf.shape(ids))
