from typing import Any

import keras

from keras_interest.models.parts.input_encoder import Position
from keras_interest.models.self_attention import attend_to_past
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import PositiveInt, Rate


@searches(blocks=[1, 2, 3], heads=[1, 2, 4], block_dropout=Range(0.0, 0.5), **DOT_SPACE)
def SASRec(
    schema: Schema,
    *,
    position: Position | None = None,
    blocks: PositiveInt = 2,
    heads: PositiveInt = 2,
    block_dim: PositiveInt | None = None,
    block_dropout: Rate = 0.1,
    category_bias: bool = False,
    **shared: Any,
) -> keras.Model:
    """SASRec: causal self-attention over the history; its last state times the item.

    Args:
        schema: The features.
        position: `"time"`, `"recency"` or `"none"`. By default a bias by distance.
        blocks: Number of Transformer blocks.
        heads: Attention heads of each.
        block_dim: Dimension of each one's feed-forward layer. By default its input's.
        block_dropout: Their dropout rate.
        category_bias: Whether events attend more to those of a like category.
        **shared: The options of `Wiring`.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Kang and McAuley, 2018: https://arxiv.org/abs/1808.09781
    """
    x = Wiring(schema, position=position or "none", **shared)
    states, weights = attend_to_past(
        x, blocks, heads, block_dim, block_dropout, category_bias, position is None
    )
    return x.causal_model(
        keras.layers.LayerNormalization()(states), attention=weights, name="sasrec"
    )
