from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import PADDING, Layer, Shape, Tensor, check_rank, serializable
from keras_interest.layers.id_embedding import IdEmbedding
from keras_interest.layers.masked_pooling import MaskedPooling
from keras_interest.layers.structured_pooling import StructuredPooling
from keras_interest.layers.transformer_block import TransformerBlock

# Brings a new embedding's values to about 1. Left small, they drown in the blocks' biases.
TOKEN_SCALE = 32.0


@serializable
class SentenceEncoder(Layer):
    """Sums a text's tokens up in one vector.

        H = Blocks(32·E[tokens] + P),        y = pool(H)·W

    `P` holds sinusoids of the number of real tokens before each, so any length will do and padding
    can't move it. Token 0 is padding, and a text without tokens gives zeros.

    Args:
        input_dim: One more than the largest token.
        output_dim: Dimension of the result.
        token_dim: Dimension of a token's embedding, and so of `H`.
        blocks: Any of the Transformer blocks. By default one `TransformerBlock`; with none, the
            text is a bag of tokens.
        pooling: A `StructuredPooling`. By default the mean.

    Examples:
        >>> tokens = np.array([[5, 9, 2, 0], [7, 0, 0, 0]])
        >>> vectors, weights = SentenceEncoder(10, 8)(tokens, return_token_weights=True)
        >>> tuple(vectors.shape), tuple(weights.shape)
        ((2, 8), (2, 4))
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int = 64,
        token_dim: int = 64,
        blocks: Sequence[TransformerBlock] | None = None,
        pooling: StructuredPooling | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        dtype = self.dtype_policy
        self.input_dim = input_dim
        self.output_dim = output_dim
        self.token_dim = token_dim
        self.tokens = IdEmbedding(
            input_dim, token_dim, unknown_rate=0.0, mask_zero=False, dtype=dtype
        )
        self.blocks = list([TransformerBlock(dtype=dtype)] if blocks is None else blocks)
        self.pooling = pooling
        self.mean = MaskedPooling("mean", dtype=dtype)
        self.projection = keras.layers.Dense(output_dim, use_bias=False, dtype=dtype)

    def build(self, tokens_shape: Shape) -> None:
        check_rank("tokens", tokens_shape, "(B, L)")
        self.tokens.build(tokens_shape)
        for layer in (*self.blocks, self.pooling):
            if layer is not None and not layer.built:
                layer.build((None, None, self.token_dim))
        self.projection.build((None, self.token_dim * (self.pooling.hops if self.pooling else 1)))

    def call(
        self, tokens: Tensor, return_token_weights: bool = False, training: bool | None = None
    ) -> Tensor:
        """Map `tokens` `(B, L)` to `(B, output_dim)`.

        Args:
            tokens: The tokens' indices, with 0 for padding.
            return_token_weights: Whether to return each token's share `(B, L)` in the pooling too:
                the mean of a `StructuredPooling`'s rows, or equal shares for the mean.
            training: Whether dropout and the pooling's penalty are on.
        """
        real = ops.not_equal(tokens, PADDING)
        states = TOKEN_SCALE * self.tokens(tokens)
        if self.blocks:
            states = states + self._positions(real)
        for block in self.blocks:
            states = block(states, mask=real, training=training)
        if self.pooling is None:
            shares = ops.cast(real, self.compute_dtype)
            pooled = self.mean(states, mask=real)
            shares = shares / ops.maximum(ops.sum(shares, axis=1, keepdims=True), 1)
        else:
            pooled, rows = self.pooling(
                states, mask=real, return_attention_scores=True, training=training
            )
            shares = ops.mean(rows, axis=1)
        vectors = self.projection(pooled)
        return (vectors, shares) if return_token_weights else vectors

    def _positions(self, real: Tensor) -> Tensor:
        channels = np.arange(self.token_dim)
        rates = (1e-4 ** (channels // 2 * 2 / self.token_dim)).astype("float32")
        phases = (channels % 2 * np.pi / 2).astype("float32")
        waves = ops.sin(ops.arange(ops.shape(real)[1], dtype="float32")[:, None] * rates + phases)
        indices = ops.maximum(ops.cumsum(ops.cast(real, "int32"), axis=1) - 1, 0)
        return ops.take(ops.cast(waves, self.compute_dtype), indices, axis=0)

    def compute_output_spec(
        self, tokens: Tensor, return_token_weights: bool = False, training: bool | None = None
    ) -> Tensor:
        vectors = keras.KerasTensor((tokens.shape[0], self.output_dim), self.compute_dtype)
        shares = keras.KerasTensor(tokens.shape, self.compute_dtype)
        return (vectors, shares) if return_token_weights else vectors

    def get_config(self) -> dict[str, Any]:
        parts = {"blocks": list(self.blocks), "pooling": self.pooling}
        return super().get_config() | keras.saving.serialize_keras_object(parts)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SentenceEncoder":
        parts = {name: config[name] for name in ("blocks", "pooling")}
        return cls(**config | keras.saving.deserialize_keras_object(parts))
