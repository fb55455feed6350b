"""Turns the texts of an item or a user into one vector."""

from collections.abc import Sequence
from typing import Any, Literal

import keras

from keras_interest import layers
from keras_interest.layers._common import Layer, Shape, Tensor, check_choice, serializable
from keras_interest.layers.sentence_encoder import TOKEN_SCALE
from keras_interest.layers.transformer_block import Weighting
from keras_interest.schema.features import Text
from keras_interest.settings.types import NonNegativeFloat, NonNegativeInt, PositiveInt

Size = Literal["small", "full"]
Attention = Literal["full", "window", "low-rank"]
Pooling = Literal["mean", "attention"]

# Dimension, blocks, heads, and the tokens that are read of each text.
_SIZES = {"small": (64, 1, 2, 32), "full": (512, 4, 8, None)}
_BLOCKS = {
    "full": layers.TransformerBlock,
    "window": layers.WindowTransformerBlock,
    "low-rank": layers.LowRankTransformerBlock,
}


@serializable
class TextEncoder(Layer):
    """Adds up a `SentenceEncoder`'s vectors for several texts, and aligns the sum with targets.

    Args:
        sentences: The one encoder of all the texts.
        max_tokens: How many of each text's first tokens it reads. By default all.
        alignment_weight: The weight of the `VectorAlignment` with each target.
    """

    def __init__(
        self,
        sentences: layers.SentenceEncoder,
        max_tokens: int | None = None,
        alignment_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.sentences = sentences
        self.max_tokens = max_tokens
        self.alignment_weight = alignment_weight

    def build(self, texts_shape: Sequence[Shape], targets_shape: Sequence[Shape] = ()) -> None:
        if not self.sentences.built:  # One that was loaded is built already.
            self.sentences.build((None, None))
        self.alignments = [
            layers.VectorAlignment(self.alignment_weight, dtype=self.dtype_policy)
            for _ in targets_shape
        ]
        for alignment, shape in zip(self.alignments, targets_shape, strict=True):
            alignment.build((None, self.sentences.output_dim), shape)

    def call(
        self, texts: list[Tensor], targets: Sequence[Tensor] = (), training: bool | None = None
    ) -> Tensor:
        """Map `texts`, each `(N, tokens)`, to `(N, D)`. Each of `targets` is `(N, width)`."""
        total = sum(self.sentences(text[:, : self.max_tokens], training=training) for text in texts)
        for alignment, target in zip(self.alignments, targets, strict=True):
            total = alignment(total, target, training=training)
        return total / TOKEN_SCALE  # The size of the id's embedding, to which it is added.

    def get_config(self) -> dict[str, Any]:
        sentences = keras.saving.serialize_keras_object(self.sentences)
        return super().get_config() | {"sentences": sentences}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TextEncoder":
        sentences = keras.saving.deserialize_keras_object(config["sentences"])
        return cls(**config | {"sentences": sentences})


def text_encoder(
    features: Sequence[object],
    output_dim: int,
    *,
    text_size: Size = "small",
    text_dim: PositiveInt | None = None,
    text_blocks: NonNegativeInt | None = None,
    text_heads: PositiveInt | None = None,
    text_tokens: PositiveInt | None = None,
    text_attention: Attention = "full",
    text_weighting: Weighting = "softmax",
    text_reduced_init: bool = False,
    text_pooling: Pooling = "mean",
    alignment_weight: NonNegativeFloat = 1.0,
) -> TextEncoder | None:
    """Return an encoder for those of the features that are `Text`, or None if there are none.

    Args:
        features: An item's or a user's features.
        output_dim: Dimension of the result.
        text_size: Gives the next four their defaults. `"small"` suits a CPU: dimension 64, one
            block of 2 heads, 32 tokens. `"full"` is 512, 4 blocks of 8 heads, and all tokens.
        text_dim: Dimension of a token.
        text_blocks: Transformer blocks. With 0, a text is a bag of tokens.
        text_heads: Attention heads of each.
        text_tokens: How many of each text's first tokens are read.
        text_attention: `"full"`; a `"window"` of 64 tokens each side; or `"low-rank"` keys and
            values of 16 channels.
        text_weighting: `"softmax"` or `"relu"`; see `TransformerBlock`.
        text_reduced_init: Whether queries and keys start with less variance.
        text_pooling: The tokens' `"mean"`, or a `StructuredPooling`'s `"attention"`.
        alignment_weight: Weight of the loss that pulls an item's text towards its target vectors.
    """
    check_choice("text_size", text_size, Size)
    check_choice("text_attention", text_attention, Attention)
    check_choice("text_pooling", text_pooling, Pooling)
    text = next((feature for feature in features if isinstance(feature, Text)), None)
    if text is None:
        return None
    width, count, heads, tokens = _SIZES[text_size]
    width, count = text_dim or width, count if text_blocks is None else text_blocks
    options: dict[str, Any] = {
        "normalize_first": True,
        "weighting": text_weighting,
        "reduced_init": text_reduced_init,
    }
    blocks = [
        _BLOCKS[text_attention](text_heads or heads, 2 * width, **options) for _ in range(count)
    ]
    pooling = layers.StructuredPooling() if text_pooling == "attention" else None
    sentences = layers.SentenceEncoder(text.vocabulary.size, output_dim, width, blocks, pooling)
    return TextEncoder(sentences, text_tokens or tokens, alignment_weight)
