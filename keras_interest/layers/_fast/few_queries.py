"""Attention for a few queries, with the events' projections moved to the queries' side."""

import keras
from keras import ops

from keras_interest.layers._common import Tensor


class UnprojectedEvents:
    """Attends to a sequence `(B, T, D)` without computing its keys and values.

        qᵀ(Wₖᵀx) = (Wₖq)ᵀx        Σ_t a_t·(Wᵥᵀx_t + b) = Wᵥᵀ(Σ_t a_t·x_t) + b·Σ_t a_t

    A `norm` of the sequence is linear too, once each event's deviation is known.
    """

    def __init__(
        self,
        sequence: Tensor,
        key: keras.layers.Dense,
        value: keras.layers.Dense,
        norm: keras.layers.LayerNormalization | None,
    ) -> None:
        self._sequence, self._key, self._value, self._norm = sequence, key, value, norm
        if norm is not None:
            variance = ops.mean(ops.square(sequence), -1) - ops.square(ops.mean(sequence, -1))
            self._scales = ops.expand_dims(ops.rsqrt(ops.relu(variance) + norm.epsilon), 1)

    def scores(self, queries: Tensor) -> Tensor:
        """Map `(B, h, C, d)` to their products with the keys, `(B, h, C, T)`."""
        _, heads, count, _ = queries.shape
        # Each query among zeros for the other heads, so that one plain product serves all.
        spread = ops.expand_dims(queries, 3) * _own_head(heads)
        width, inner = self._key.kernel.shape
        probes = ops.matmul(ops.reshape(spread, (-1, inner)), ops.transpose(self._key.kernel))
        probes = ops.reshape(probes, (-1, heads * count, width))
        if self._norm is None:
            scores = self._products(probes)
        else:
            offsets = ops.sum(probes * self._norm.beta, -1, keepdims=True)
            scores = self._products(_centred(probes * self._norm.gamma)) * self._scales + offsets
        rows, length, _ = ops.shape(self._sequence)
        return ops.reshape(scores, (rows, heads, count, length))

    def mixed(self, weights: Tensor) -> Tensor:
        """Map `(B, h, C, T)` to the values' weighted sums, `(B, h, C, d)`."""
        (_, heads, count, _), (rows, length, width) = weights.shape, ops.shape(self._sequence)
        weights = ops.reshape(weights, (rows, heads * count, length))
        totals = ops.sum(weights, -1, keepdims=True)
        if self._norm is None:
            events = ops.matmul(weights, self._sequence)
        else:
            events = _centred(ops.matmul(weights * self._scales, self._sequence))
            events = events * self._norm.gamma + totals * self._norm.beta
        values = ops.matmul(ops.reshape(events, (-1, width)), self._value.kernel)
        values = ops.reshape(values, (-1, heads, count, heads, values.shape[-1] // heads))
        values = ops.sum(values * _own_head(heads), axis=3)
        bias = ops.reshape(self._value.bias, (heads, 1, -1))
        return values + ops.reshape(totals, (-1, heads, count, 1)) * bias

    def _products(self, probes: Tensor) -> Tensor:
        return ops.matmul(probes, ops.swapaxes(self._sequence, 1, 2))


def _own_head(heads: int) -> Tensor:
    return ops.reshape(ops.eye(heads), (heads, 1, heads, 1))


def _centred(x: Tensor) -> Tensor:
    return x - ops.mean(x, -1, keepdims=True)
