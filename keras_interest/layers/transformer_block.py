import math
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    Shape,
    Tensor,
    check_positive,
    check_rank,
    masked_softmax,
    resolve_mask,
    serializable,
    zero_padding,
)


@serializable
class TransformerBlock(keras.layers.Layer):
    """A Transformer block over a sequence, or over candidates that follow it.

        S = LayerNorm(X + Dropout(MultiHead(X)))
        Y = LayerNorm(S + Dropout(activation(S·W₁ + b₁)·W₂ + b₂))

    Each head is `softmax(QKᵀ/√d)V`, with `d = D // heads`, or 1 where there are more heads than
    channels. Given candidates, the block returns for each what it would return at the last
    position of `[sequence, candidate]`. The sequence's keys and values are then computed once for
    all of them.

    Args:
        heads: Number of attention heads.
        hidden_dim: Width of the feed-forward layer. By default `4·D`.
        dropout: Dropout rate before each residual sum.
        activation: Of the feed-forward layer.
        normalize_first: Whether each `LayerNorm` goes before its branch, and not after the sum.

    Example:

    >>> history, candidates = np.ones((2, 7, 16)), np.ones((2, 5, 16))
    >>> block = TransformerBlock()
    >>> tuple(block(history).shape), tuple(block(history, candidates).shape)
    ((2, 7, 16), (2, 5, 16))

    References:
        Vaswani et al., 2017: https://arxiv.org/abs/1706.03762
        Chen et al., 2019: https://arxiv.org/abs/1905.06874
    """

    def __init__(
        self,
        heads: int = 8,
        hidden_dim: int | None = None,
        dropout: float = 0.0,
        activation: str = "leaky_relu",
        normalize_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(heads=heads, hidden_dim=1 if hidden_dim is None else hidden_dim)
        self.heads = heads
        self.hidden_dim = hidden_dim
        self.dropout = dropout
        self.activation = activation
        self.normalize_first = normalize_first
        self.drop = keras.layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, sequence_shape: Shape) -> None:
        check_rank("sequence", sequence_shape, "(B, T, D)")
        width = sequence_shape[-1]
        self.head_dim = max(1, width // self.heads)
        inner, hidden = self.heads * self.head_dim, self.hidden_dim or 4 * width

        def built(layer: keras.layers.Layer, input_width: int) -> keras.layers.Layer:
            layer.build((None, None, input_width))
            return layer

        def dense(input_width: int, units: int, **options: Any) -> keras.layers.Layer:
            return built(keras.layers.Dense(units, dtype=self.dtype_policy, **options), input_width)

        def norm() -> keras.layers.Layer:
            return built(keras.layers.LayerNormalization(dtype=self.dtype_policy), width)

        self.query = dense(width, inner)
        # The softmax cancels a bias on the keys, which would then never train.
        self.key = dense(width, inner, use_bias=False)
        self.value = dense(width, inner)
        self.merge = dense(inner, width)
        self.first_norm = norm()
        self.expand = dense(width, hidden, activation=self.activation)
        self.contract = dense(hidden, width)
        self.second_norm = norm()

    def call(
        self,
        sequence: Tensor,
        candidates: Tensor | None = None,
        mask: Tensor | None = None,
        sequence_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor:
        """Encode the sequence, or else the candidates.

        Args:
            sequence: `(B, T, D)`.
            candidates: `(B, C, D)`. Each attends to the sequence and to itself.
            mask: `(B, T)`, false at padding.
            sequence_mask: The same. Keras uses this name where a call has several tensors.
            attention_bias: Added to the scores of the sequence's events: `(B, T)`, or
                `(B, T, T)` or `(B, C, T)` for each query.
            return_attention_scores: Whether to return the mean of the heads' weights too.
            training: Whether dropout is on.
            use_causal_mask: Whether an event sees only itself and the events before it.

        Returns:
            `(B, T, D)`, with zeros at padding, or `(B, C, D)`. On request also the weights on the
            sequence, `(B, T, T)` or `(B, C, T)`; a candidate keeps the rest of 1 for itself.
        """
        real = resolve_mask(sequence, sequence_mask if mask is None else mask)
        sequence = zero_padding(sequence, real)
        x = given = sequence if candidates is None else candidates
        if self.normalize_first:
            sequence = self.first_norm(sequence)
            x = sequence if candidates is None else self.first_norm(candidates)
        queries = self._by_head(self.query(x)) / math.sqrt(self.head_dim)
        keys, values = self._by_head(self.key(sequence)), self._by_head(self.value(sequence))

        scores = ops.matmul(queries, ops.swapaxes(keys, 2, 3))
        if attention_bias is not None:
            bias = ops.cast(attention_bias, scores.dtype)
            scores = scores + (bias[:, None, None] if len(bias.shape) == 2 else bias[:, None])
        if candidates is None:
            visible = real[:, None, None]
            if use_causal_mask:
                places = ops.arange(ops.shape(real)[1])
                visible = ops.logical_and(visible, places[:, None] >= places)
            weights = masked_softmax(scores, visible)
            attended = ops.matmul(weights, values)
        else:
            own_score = ops.sum(queries * self._by_head(self.key(x)), axis=-1, keepdims=True)
            visible = ops.pad(real, [(0, 0), (1, 0)], constant_values=True)[:, None, None]
            weights = masked_softmax(ops.concatenate([own_score, scores], axis=-1), visible)
            own_weight, weights = weights[..., :1], weights[..., 1:]
            attended = ops.matmul(weights, values) + own_weight * self._by_head(self.value(x))

        joined = (*ops.shape(x)[:2], self.heads * self.head_dim)
        attended = self.merge(ops.reshape(ops.swapaxes(attended, 1, 2), joined))
        x = given + self.drop(attended, training=training)
        if self.normalize_first:
            x = x + self._feed_forward(self.second_norm(x), training)
        else:
            x = self.first_norm(x)
            x = self.second_norm(x + self._feed_forward(x, training))
        if candidates is None:
            x = zero_padding(x, real)
        return (x, ops.mean(weights, axis=1)) if return_attention_scores else x

    def _feed_forward(self, x: Tensor, training: bool | None) -> Tensor:
        return self.drop(self.contract(self.expand(x)), training=training)

    def _by_head(self, x: Tensor) -> Tensor:
        """Map `(B, N, heads·d)` to `(B, heads, N, d)`."""
        return ops.swapaxes(ops.reshape(x, (*ops.shape(x)[:2], self.heads, self.head_dim)), 1, 2)

    def compute_mask(self, sequence: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_spec(
        self,
        sequence: Tensor,
        candidates: Tensor | None = None,
        mask: Tensor | None = None,
        sequence_mask: Tensor | None = None,
        attention_bias: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor:
        shape = (sequence if candidates is None else candidates).shape
        x = keras.KerasTensor(shape, self.compute_dtype)
        weights = keras.KerasTensor((*shape[:2], sequence.shape[1]), self.compute_dtype)
        return (x, weights) if return_attention_scores else x

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "heads": self.heads,
            "hidden_dim": self.hidden_dim,
            "dropout": self.dropout,
            "activation": self.activation,
            "normalize_first": self.normalize_first,
        }
