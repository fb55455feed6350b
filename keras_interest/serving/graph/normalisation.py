"""Normalises a request's values in TensorFlow ops, as `schema.normalisation` does in Python."""

from collections.abc import Iterable

import tensorflow as tf

from keras_interest.schema import normalisation
from keras_interest.schema.features import UNKNOWN

_RESPELLED = f"(?s).*(?:{'|'.join(pattern for pattern, _ in normalisation.VALUE_RULES)}).*"


def look_up(table: tf.lookup.StaticHashTable, texts: tf.Tensor) -> tf.Tensor:
    """Return each text's index, as `Vocabulary.encode` does.

    Only texts that a rule would change are rewritten. All work on strings comes before the lookups,
    so that everything after them can stay on a GPU.
    """
    flat = tf.reshape(texts, [-1])
    odd = tf.where(tf.strings.regex_full_match(flat, _RESPELLED))
    standard = table.lookup(rewritten(tf.gather(flat, odd[:, 0]), normalisation.VALUE_RULES))
    others = tf.scatter_nd(odd, standard - UNKNOWN, tf.shape(flat, tf.int64)) + UNKNOWN
    given = table.lookup(flat)
    return tf.reshape(tf.where(given == UNKNOWN, others, given), tf.unstack(tf.shape(texts)))


def standard_lists(texts: tf.Tensor, separator: str) -> tf.Tensor:
    """Rewrite lists of values with bars between them, as `normalised_list` does."""
    texts = rewritten(texts, [normalisation.TRIM])
    bracketed = tf.strings.regex_full_match(texts, normalisation.BRACKETED)
    texts = tf.where(bracketed, rewritten(texts, normalisation.LIST_RULES), texts)
    return rewritten(texts, normalisation.separator_rules(separator))


def unix_seconds(times: tf.Tensor) -> tf.Tensor:
    """Convert Unix times in any unit to seconds, as `normalisation.unix_seconds` does."""
    units = tf.ones_like(times)
    for least, unit in reversed(normalisation.TIME_UNITS):
        units = tf.where(times >= least, tf.constant(unit, tf.int64), units)
    return times // units


def rewritten(texts: tf.Tensor, rules: Iterable[normalisation.Rule]) -> tf.Tensor:
    """Apply each rule, a pattern and its replacement, to the texts in turn."""
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts
