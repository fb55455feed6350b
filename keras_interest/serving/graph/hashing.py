"""Hashes strings in TensorFlow ops, exactly as `HashedVocabulary` does in Python.

MurmurHash3 is written out because it is ONNX Runtime's only hash, and TensorFlow lacks it.
"""

import tensorflow as tf

from keras_interest.schema.features import FIRST_ID, LONGEST_HASHED, PADDING, UNKNOWN

_MASK = 2**32 - 1


def bucket_indices(texts: tf.Tensor, buckets: int) -> tf.Tensor:
    """Return the index of each text's bucket, for normalised texts `(N,)`."""
    too_long = tf.strings.length(texts, unit="UTF8_CHAR") > LONGEST_HASHED
    too_long |= tf.strings.length(texts) > 4 * LONGEST_HASHED  # Bytes that aren't UTF-8.
    indices = FIRST_ID + tf.cast(_murmur3(tf.where(too_long, "", texts)) % buckets, tf.int32)
    return tf.where(too_long, UNKNOWN, tf.where(texts == "", PADDING, indices))


def _murmur3(texts: tf.Tensor) -> tf.Tensor:
    """Return each text's 32-bit MurmurHash3 with seed 0, as an int64."""
    lengths = tf.strings.length(texts)

    def step(start: tf.Tensor, h: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        word = tf.strings.substr(texts, tf.minimum(start, lengths), tf.fill(tf.shape(texts), 4))
        k = tf.cast(tf.io.decode_raw(word, tf.int32, fixed_length=4)[:, 0], tf.int64) & _MASK
        # Past a text's end `k` is 0, which changes nothing.
        h ^= _times(_rotated(_times(k, 0xCC9E2D51), 15), 0x1B873593)
        return start + 4, tf.where(
            start + 4 <= lengths, _rotated(h, 13) * 5 + 0xE6546B64 & _MASK, h
        )

    longest, start = tf.reduce_max(lengths), tf.zeros_like(lengths, tf.int64)
    _, h = tf.while_loop(lambda start, _: start < longest, step, (0, start))
    h ^= tf.cast(lengths, tf.int64)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        h = _times(h ^ h // 2**shift, factor)
    return h


def _times(x: tf.Tensor, factor: int) -> tf.Tensor:
    """Multiply modulo 2³². The factor is made signed, so that the product fits in an int64."""
    return x * ((factor + 2**31) % 2**32 - 2**31) & _MASK


def _rotated(x: tf.Tensor, bits: int) -> tf.Tensor:
    return (x * 2**bits | x // 2 ** (32 - bits)) & _MASK
