"""The Transformer block as an export runs it."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_interest.layers import TransformerBlock
from keras_interest.serving.graph.lean_dense import LeanDense, reshaped


class LeanBlock(TransformerBlock):
    """Projects queries, keys and values at once, and makes one pass over candidates' scores."""

    def freeze(self) -> None:
        """Take the weights as constants."""
        self._all, self._keys_and_values = (
            LeanDense.of(self.query, self.key, self.value),
            LeanDense.of(self.key, self.value),
        )
        for name in ("merge", "expand", "contract"):
            setattr(self, name, LeanDense.of(getattr(self, name)).__call__)

    def _projected(self, x: tf.Tensor, dense: LeanDense) -> list[tf.Tensor]:
        """Each `(B, h, N, d)`."""
        count = len(dense.bias) // (self.heads * self.head_dim)
        by_head = reshaped(dense(x), x, count, self.heads, self.head_dim)
        return tf.unstack(tf.transpose(by_head, [2, 0, 3, 1, 4]))

    def _queries_keys_values(self, x: tf.Tensor) -> list[tf.Tensor]:
        return self._projected(x, self._all)

    def _attend_after(
        self, sequence: tf.Tensor, x: tf.Tensor, real: tf.Tensor, bias: Any, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A candidate's own key and the mask become two more channels of the products:

            [q, qᵀk_own, 1]·[k_t, 0, mask_t] for an event, and ·[0, 1, 0] for itself

        One more channel of the values, which is 1 for itself, then gives its own weight.
        """
        if self.weighting != "softmax" or (bias is not None and bias.shape.rank > 2):
            return super()._attend_after(sequence, x, real, bias, training)
        sequence = self.first_norm(sequence) if self.normalize_first else sequence
        queries, key, value = self._queries_keys_values(x)
        keys, values = self._projected(sequence, self._keys_and_values)
        queries, size = self._scaled(queries), self.head_dim
        own = tf.reduce_sum(queries * key, -1, keepdims=True)
        queries = tf.concat([queries, own, tf.ones_like(own)], -1)
        offsets = tf.where(real, 0.0 if bias is None else bias, -1e30)[:, None, :, None]
        keys = _with_channels(keys, 2) + offsets * np.eye(size + 2, dtype="float32")[-1]
        keys, values = _after_itself(keys, size), _after_itself(_with_channels(values, 1), size)
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True))
        mixed, own_weight = tf.split(weights @ values, [size, 1], -1)
        return self._joined(mixed + own_weight * value), weights[..., 1:]


def _with_channels(x: tf.Tensor, count: int) -> tf.Tensor:
    return tf.pad(x, [(0, 0)] * 3 + [(0, count)])


def _after_itself(events: tf.Tensor, channel: int) -> tf.Tensor:
    """`(B, h, 1 + T, ·)`, whose first row is 1 in this channel alone."""
    first = tf.one_hot([channel], events.shape[-1])
    padded = tf.pad(events, [(0, 0), (0, 0), (1, 0), (0, 0)])
    return padded + tf.pad(first, [(0, tf.shape(events)[2]), (0, 0)])
