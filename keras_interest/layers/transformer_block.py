import functools
import math
from typing import Any, Literal

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    check_choice,
    check_positive,
    check_rank,
    masked_softmax,
    or_zero,
    pad,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._fast.few_queries import UnprojectedEvents
from keras_interest.layers._heads import by_head, joined

Weighting = Literal["softmax", "relu"]


@serializable
class TransformerBlock(MaskConsumingLayer):
    """A Transformer block over a sequence, or over candidates that follow it.

        S = LayerNorm(X + Dropout(MultiHead(X)))
        Y = LayerNorm(S + Dropout(activation(S·W₁ + b₁)·W₂ + b₂))

    Each head is `softmax(QKᵀ/√d)V`, with `d = D // heads`, or 1 where there are more heads than
    channels. Given candidates, the block returns for each what it would return at the last
    position of `[sequence, candidate]`. The sequence's keys and values are then computed once for
    all of them.

    Args:
        heads: Number of attention heads.
        hidden_dim: Dimension of the feed-forward layer. By default `4·D`.
        dropout: Dropout rate before each residual sum.
        activation: Activation of the feed-forward layer.
        normalize_first: Whether each `LayerNorm` goes before its branch, and not after the sum.
        weighting: With `"relu"`, a head is `relu(QKᵀ/√d)V / n` over its `n` visible positions,
            which can give one of them no weight at all.
        reduced_init: Whether the queries' and keys' initial variance is divided by `√d`, so that
            attention starts flatter.

    Examples:
        >>> history, candidates = np.ones((2, 7, 16)), np.ones((2, 5, 16))
        >>> block = TransformerBlock()
        >>> tuple(block(history).shape), tuple(block(history, candidates).shape)
        ((2, 7, 16), (2, 5, 16))

    References:
        - Vaswani et al., 2017: https://arxiv.org/abs/1706.03762
        - Chen et al., 2019: https://arxiv.org/abs/1905.06874
    """

    def __init__(
        self,
        heads: int = 8,
        hidden_dim: int | None = None,
        dropout: float = 0.0,
        activation: str = "leaky_relu",
        normalize_first: bool = False,
        weighting: Weighting = "softmax",
        reduced_init: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(heads=heads, hidden_dim=1 if hidden_dim is None else hidden_dim)
        check_choice("weighting", weighting, Weighting)
        self.heads = heads
        self.hidden_dim = hidden_dim
        self.dropout = dropout
        self.activation = activation
        self.normalize_first = normalize_first
        self.weighting = weighting
        self.reduced_init = reduced_init
        self.drop = keras.layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, sequence_shape: Shape) -> None:
        check_rank("sequence", sequence_shape, "(B, T, D)")
        width = sequence_shape[-1]
        self.head_dim, key_width = self._widths(width)
        inner, hidden = self.heads * self.head_dim, self.hidden_dim or 4 * width

        def built(layer: keras.layers.Layer, input_width: int) -> keras.layers.Layer:
            layer.build((None, None, input_width))
            return layer

        def dense(input_width: int, units: int, **options: Any) -> keras.layers.Layer:
            return built(keras.layers.Dense(units, dtype=self.dtype_policy, **options), input_width)

        def norm() -> keras.layers.Layer:
            return built(keras.layers.LayerNormalization(dtype=self.dtype_policy), width)

        def start() -> keras.initializers.Initializer:
            scale = self.head_dim**-0.5 if self.reduced_init else 1.0  # At 1 this is Glorot's.
            return keras.initializers.VarianceScaling(scale, "fan_avg", "uniform")

        self.query = dense(width, inner, kernel_initializer=start())
        # The softmax cancels a bias on the keys, which would then never train.
        self.key = dense(width, key_width, use_bias=False, kernel_initializer=start())
        self.value = dense(width, key_width)
        self.merge = dense(inner, width)
        self.first_norm = norm()
        self.expand = dense(width, hidden, activation=self.activation)
        self.contract = dense(hidden, width)
        self.second_norm = norm()

    def _widths(self, width: int) -> tuple[int, int]:
        """Return the number of channels of one head, and of all keys (or all values) together."""
        head_dim = max(1, width // self.heads)
        return head_dim, self.heads * head_dim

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
            sequence_mask: Keras's name for `mask` in a call that has several tensors.
            attention_bias: Added to the scores of the sequence's events: `(B, T)`, or
                `(B, T, T)` or `(B, C, T)` for each query, or `(B, h, T, T)` for each head too.
                With ReLU, its exponential multiplies.
            return_attention_scores: Whether to return the mean of the heads' weights too.
            training: Whether dropout is on.
            use_causal_mask: Whether an event sees only itself and the events before it.

        Returns:
            `(B, T, D)`, with zeros at padding, or `(B, C, D)`. On request also the weights on the
                sequence, `(B, T, T)` or `(B, C, T)`; a candidate keeps the rest of 1 for itself.
        """
        self._check_call(candidates, attention_bias, return_attention_scores)
        real = resolve_mask(sequence, sequence_mask if mask is None else mask)
        sequence = zero_padding(sequence, real)
        x = given = sequence if candidates is None else candidates
        x = self.first_norm(x) if self.normalize_first else x
        bias = None if attention_bias is None else ops.cast(attention_bias, sequence.dtype)
        if candidates is None:
            attended, weights = self._attend(x, real, bias, use_causal_mask)
        else:
            attended, weights = self._attend_after(sequence, x, real, bias, bool(training))
        x = given + self.drop(self.merge(attended), training=training)
        if self.normalize_first:
            x = x + self._feed_forward(self.second_norm(x), training)
        else:
            x = self.first_norm(x)
            x = self.second_norm(x + self._feed_forward(x, training))
        if candidates is None:
            x = zero_padding(x, real)
        return (x, ops.mean(weights, axis=1)) if return_attention_scores else x

    def _check_call(self, candidates: Tensor | None, bias: Tensor | None, scores: bool) -> None:
        """Raise if a subclass can't take these arguments. This class takes them all."""

    def _attend(
        self, x: Tensor, real: Tensor, bias: Tensor | None, causal: bool
    ) -> tuple[Tensor, Tensor]:
        """Attend within the sequence. Return the heads' results side by side, and their weights."""
        queries, keys, values = self._queries_keys_values(x)
        visible = real[:, None, None]
        if causal:
            indices = ops.arange(ops.shape(real)[1])
            visible = ops.logical_and(visible, indices[:, None] >= indices)
        weights = self._weights(queries, keys, visible, _for_all_heads(bias))
        return joined(ops.matmul(weights, values)), weights

    def _attend_after(
        self, sequence: Tensor, x: Tensor, real: Tensor, bias: Tensor | None, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Attend from each candidate of `x` to itself and the sequence, and return as `_attend`."""
        queries, key, value = self._queries_keys_values(x)
        queries, norm = self._scaled(queries), self.first_norm if self.normalize_first else None
        if training and self._are_few(x):
            events = UnprojectedEvents(sequence, self.key, self.value, norm)
            scores, mixed = events.scores(queries), events.mixed
        else:
            sequence = sequence if norm is None else norm(sequence)
            keys, values = (self._by_head(p(sequence)) for p in (self.key, self.value))
            scores = ops.matmul(queries, ops.swapaxes(keys, 2, 3))
            mixed = functools.partial(ops.matmul, x2=values)
        scores = ops.concatenate([ops.sum(queries * key, -1, keepdims=True), scores], -1)
        visible = pad(ops.cast(real, "int32"), [(0, 0), (1, 0)], 1)[:, None, None] > 0
        if bias is not None:
            bias = pad(_for_all_heads(bias), [(0, 0)] * 3 + [(1, 0)])
        weights = self._weighted(scores, visible, bias)
        own_weight, weights = weights[..., :1], weights[..., 1:]
        return joined(mixed(weights) + own_weight * value), weights

    def _queries_keys_values(self, x: Tensor) -> list[Tensor]:
        return [self._by_head(project(x)) for project in (self.query, self.key, self.value)]

    def _are_few(self, candidates: Tensor) -> bool:
        """Return whether `UnprojectedEvents` is faster for so few candidates, and as exact."""
        _, count, width = candidates.shape
        exact = self.compute_dtype == "float32" and not self.key.quantization_mode
        return exact and bool(count) and 2 * count * self.heads <= width

    def _scaled(self, queries: Tensor) -> Tensor:
        return queries / math.sqrt(self.head_dim)

    def _weights(
        self, queries: Tensor, keys: Tensor, visible: Tensor, bias: Tensor | None
    ) -> Tensor:
        scores = ops.matmul(self._scaled(queries), ops.swapaxes(keys, 2, 3))
        return self._weighted(scores, visible, bias)

    def _weighted(self, scores: Tensor, visible: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else or_zero(visible, bias)
        if self.weighting == "softmax":
            return masked_softmax(scores if bias is None else scores + bias, visible)
        count = ops.maximum(ops.sum(ops.cast(visible, "int32"), axis=-1, keepdims=True), 1)
        weights = or_zero(visible, ops.relu(scores)) / ops.cast(count, scores.dtype)
        return weights if bias is None else weights * ops.exp(bias)

    def _feed_forward(self, x: Tensor, training: bool | None) -> Tensor:
        # As one matrix, TensorFlow adds the bias and activates within the product.
        rows = self.contract(self.expand(ops.reshape(x, (-1, x.shape[-1]))))
        return self.drop(ops.reshape(rows, ops.shape(x)), training=training)

    def _by_head(self, x: Tensor) -> Tensor:
        return by_head(x, x.shape[2] // self.head_dim)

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
        self._check_call(candidates, attention_bias, return_attention_scores)
        shape = (sequence if candidates is None else candidates).shape
        x = keras.KerasTensor(shape, self.compute_dtype)
        weights = keras.KerasTensor((*shape[:2], sequence.shape[1]), self.compute_dtype)
        return (x, weights) if return_attention_scores else x


def _for_all_heads(bias: Tensor | None) -> Tensor:
    if bias is None or len(bias.shape) == 4:
        return bias
    return bias[:, None, None] if len(bias.shape) == 2 else bias[:, None]
