"""TensorFlow's counterpart of `keras_interest.spelling`."""

from collections.abc import Iterable

import tensorflow as tf

from keras_interest import spelling
from keras_interest.features import UNKNOWN


def look_up(table: tf.lookup.StaticHashTable, texts: tf.Tensor) -> tf.Tensor:
    """As `Vocabulary.encode`. Only what isn't found as it is given pays for its rewriting."""
    flat = tf.reshape(texts, [-1])
    indices = table.lookup(flat)
    missed = tf.where(indices == UNKNOWN)
    again = table.lookup(_rewritten(tf.gather(flat, missed[:, 0]), spelling.VALUE_RULES))
    # A GPU scatters no int32.
    wide = tf.tensor_scatter_nd_update(tf.cast(indices, tf.int64), missed, tf.cast(again, tf.int64))
    return tf.reshape(tf.cast(wide, tf.int32), tf.unstack(tf.shape(texts)))


def standard_lists(texts: tf.Tensor, separator: str) -> tf.Tensor:
    """As `standard_list`."""
    texts = _rewritten(texts, [spelling.TRIM])
    bracketed = tf.strings.regex_full_match(texts, spelling.BRACKETED)
    texts = tf.where(bracketed, _rewritten(texts, spelling.LIST_RULES), texts)
    return _rewritten(texts, spelling.separator_rules(separator))


def unix_seconds(times: tf.Tensor) -> tf.Tensor:
    """As its namesake."""
    units = tf.ones_like(times)
    for least, unit in reversed(spelling.TIME_UNITS):
        units = tf.where(times >= least, tf.constant(unit, tf.int64), units)
    return times // units


def _rewritten(texts: tf.Tensor, rules: Iterable[spelling.Rule]) -> tf.Tensor:
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts
