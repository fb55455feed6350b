from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    check_rate,
    later_events,
    or_zero,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._heads import by_head, joined
from keras_interest.layers._selection import previous_places, take

_BUCKETS, _LOG_STEP = 129, 0.301
_EDGES = np.exp(_LOG_STEP * np.arange(_BUCKETS)).tolist()


@serializable
class HSTUBlock(MaskConsumingLayer):
    """A Hierarchical Sequential Transduction Unit: gated causal attention without a softmax.

        [U, V, Q, K] = SiLU(LayerNorm(X)·W₁)
        b_ij = w_pos[i − j] + w_time[min(128, ⌊ln(max(|t_{i+1} − t_j|, 1)) / 0.301⌋)]
        A_ij = [j ≤ i]·SiLU(Q_i·K_j + b_ij) / N, for each head
        Y = X + Dropout(U ⊙ LayerNorm(concat_h A·V))·W₂ + c

    The norms have no gain or offset, and a head has `D // heads` channels, or at least 1. `i` and
    `j` count real events only. `t_{i+1}` is the time of the next one, or the request's after the
    last. So position `i` holds what the history up to `i` would give at the time of the next event,
    and one pass can train every position. Without ages there is no `w_time`.

    Given candidates, the block returns for each what it would return at the last position of
    `[sequence, candidate]`, with the candidate at the time of the request.

    Args:
        heads: Number of attention heads.
        max_history: `N`, and the longest distance with a `w_pos` of its own.
        dropout: Dropout rate before `W₂`.

    Examples:
        >>> history, candidates = np.ones((1, 3, 16)), np.ones((1, 5, 16))
        >>> ages, block = np.array([[86400.0, 600.0, 30.0]]), HSTUBlock()
        >>> tuple(block(history, ages=ages).shape), tuple(block(history, candidates, ages).shape)
        ((1, 3, 16), (1, 5, 16))

    References:
        Zhai et al., 2024: https://arxiv.org/abs/2402.17152
    """

    def __init__(
        self, heads: int = 2, max_history: int = 50, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        # Ages don't fit in half precision.
        super().__init__(autocast=False, **kwargs)
        check_positive(heads=heads, max_history=max_history)
        check_rate(dropout=dropout)
        self.heads = heads
        self.max_history = max_history
        self.dropout = dropout
        self.drop = keras.layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, sequence_shape: Shape, ages_shape: Shape | None = None) -> None:
        check_rank("sequence", sequence_shape, "(B, T, D)")
        width = sequence_shape[-1]
        inner = self.heads * max(1, width // self.heads)

        def small() -> keras.initializers.Initializer:
            return keras.initializers.RandomNormal(stddev=0.02)

        self.project = keras.layers.Dense(
            4 * inner, "silu", use_bias=False, kernel_initializer=small(), dtype=self.dtype_policy
        )
        self.project.build((None, None, width))
        self.merge = keras.layers.Dense(width, dtype=self.dtype_policy)
        self.merge.build((None, None, inner))
        self.position_bias = self.add_weight((self.max_history + 1,), small(), name="position_bias")
        self.timed = ages_shape is not None
        if ages_shape is not None:
            check_rank("ages", ages_shape, "(B, T)")
            self.time_bias = self.add_weight((_BUCKETS,), small(), name="time_bias")

    def call(
        self,
        sequence: Tensor,
        candidates: Tensor | None = None,
        ages: Tensor | None = None,
        mask: Tensor | None = None,
        sequence_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        """Encode the sequence, or else the candidates.

        Args:
            sequence: `(B, T, D)`, oldest first.
            candidates: `(B, C, D)`. Each attends to the sequence and to itself.
            ages: `(B, T)`: seconds from each event to the request. Give them in every call or none.
            mask: `(B, T)`, false at padding.
            sequence_mask: Keras's name for `mask` in a call that has several tensors.
            attention_bias: Its exponential multiplies the weights of the sequence's events:
                `(B, T)`, or `(B, T, T)` or `(B, C, T)` for each query.
            return_attention_scores: Whether to return the mean of the heads' `A` too.
            training: Whether dropout is on.

        Returns:
            `(B, T, D)`, with zeros at padding, or `(B, C, D)`. On request also the weights on the
                sequence, `(B, T, T)` or `(B, C, T)`, which may be negative.
        """
        if self.timed != (ages is not None):
            raise ValueError(
                f"This block was built {'with' if self.timed else 'without'} `ages`, and every "
                f"call must match. Received: {'no ages' if self.timed else 'ages'}"
            )
        real = resolve_mask(sequence, sequence_mask if mask is None else mask)
        ages = None if ages is None else ops.cast(ages, "float32")
        x = zero_padding(ops.cast(sequence, self.compute_dtype), real)
        gates, values, queries, keys = self._projected(x)
        if candidates is None:
            visible, bias = self._among_events(real, ages)
        else:
            x = ops.cast(candidates, self.compute_dtype)
            gates, own_values, queries, own_keys = self._projected(x)
            visible = real[:, None]
            bias = self._bias(later_events(real) + 1, ages)[:, None]

        # What the heads share is combined first, so that each takes one sum and one product.
        scale = ops.cast(visible, self.compute_dtype) / self.max_history
        if attention_bias is not None:
            given = ops.cast(attention_bias, self.compute_dtype)
            given = ops.expand_dims(given, 1) if len(given.shape) == 2 else given
            scale = scale * ops.exp(or_zero(visible, given))
        scores = ops.matmul(queries, ops.swapaxes(keys, 2, 3)) + ops.expand_dims(bias, 1)
        weights = ops.silu(scores) * ops.expand_dims(scale, 1)
        attended = ops.matmul(weights, values)
        if candidates is not None:
            here = ops.zeros((1,), "int32")
            own_bias = self._bias(here, ops.cast(here, "float32") if self.timed else None)
            own_scores = ops.sum(queries * own_keys, -1, keepdims=True) + own_bias
            attended = attended + ops.silu(own_scores) / self.max_history * own_values

        x = x + self.merge(self.drop(gates * _normalized(joined(attended)), training=training))
        if candidates is None:
            x = zero_padding(x, real)
        return (x, ops.mean(weights, axis=1)) if return_attention_scores else x

    def _projected(self, x: Tensor) -> list[Tensor]:
        """Return `U` `(B, N, h·d)`, and then `V`, `Q` and `K`, each `(B, h, N, d)`."""
        gates, *others = ops.split(self.project(_normalized(x)), 4, axis=-1)
        return [gates, *(by_head(part, self.heads) for part in others)]

    def _among_events(self, real: Tensor, ages: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return whether event `i` sees event `j`, and `b_ij`, both `(B, T, T)`."""
        later = later_events(real)
        distances = later[:, None] - later[:, :, None]
        both = ops.logical_and(real[:, None], real[:, :, None])
        gaps = None if ages is None else ages[:, None] - _next_ages(ages, real)[:, :, None]
        return ops.logical_and(both, distances >= 0), self._bias(distances, gaps)

    def _bias(self, distances: Tensor, gaps: Tensor | None) -> Tensor:
        """Return `b` for distances in events and gaps in seconds."""
        table, cells = self.position_bias, ops.clip(distances, 0, self.max_history)
        if gaps is not None:
            # A table of all sums is far smaller than the pairs, which then need one look-up each.
            table = ops.expand_dims(table, 1) + self.time_bias
            cells = cells * _BUCKETS + _time_buckets(gaps)
        return ops.cast(ops.take(ops.reshape(table, (-1,)), cells, axis=0), self.compute_dtype)

    def compute_output_spec(
        self,
        sequence: Tensor,
        candidates: Tensor | None = None,
        ages: Tensor | None = None,
        mask: Tensor | None = None,
        sequence_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        shape = (sequence if candidates is None else candidates).shape
        x = keras.KerasTensor(shape, self.compute_dtype)
        weights = keras.KerasTensor((*shape[:2], sequence.shape[1]), self.compute_dtype)
        return (x, weights) if return_attention_scores else x


def _normalized(x: Tensor) -> Tensor:
    """Apply a layer norm without weights, in float32, since `A·V` can have a tiny variance."""
    wide = ops.cast(x, "float32")
    centred = wide - ops.mean(wide, axis=-1, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + 1e-6), x.dtype)


def _next_ages(ages: Tensor, real: Tensor) -> Tensor:
    """Return the age `(B, T)` of the real event after each one, and 0 after the last."""
    places = previous_places(ops.flip(real, axis=1))
    return ops.flip(take(ops.flip(ages, axis=1), places), axis=1)


def _time_buckets(gaps: Tensor) -> Tensor:
    """Return the row of `w_time` for each gap in seconds. Padding's NaN gets the first row."""
    gaps = ops.abs(gaps)
    gaps = ops.where(gaps > 1, gaps, ops.ones((), "float32"))
    # Backends round a logarithm differently, so it only finds the nearest edge to compare with.
    nearest = ops.cast(ops.minimum(ops.log(gaps) / _LOG_STEP + 0.5, _BUCKETS - 1), "int32")
    edges = ops.take(ops.convert_to_tensor(_EDGES, "float32"), nearest, axis=0)
    return nearest - ops.cast(gaps < edges, "int32")
