from typing import Any

import keras

from keras_interest.models.parts.head import TEMPERATURE
from keras_interest.models.parts.input_encoder import Position
from keras_interest.models.self_attention import attend_to_past
from keras_interest.models.wiring import DOT_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import PositiveFloat, PositiveInt, Rate


@searches(
    temperature=Range(0.04, 0.25, log=True),
    blocks=[1, 2],
    block_dropout=Range(0.0, 0.5),
    **DOT_SPACE,
)
def TwoTower(
    schema: Schema,
    *,
    text: bool | None = True,
    embedding_dropout: Rate | None = None,
    temperature: PositiveFloat = TEMPERATURE,
    position: Position | None = None,
    blocks: PositiveInt = 1,
    heads: PositiveInt = 2,
    block_dim: PositiveInt | None = None,
    block_dropout: Rate = 0.1,
    category_bias: bool = False,
    **shared: Any,
) -> keras.Model:
    """Two towers for retrieval: the cosine of a user's vector and an item's.

    The item tower is the shared encoder, over an item's id, features and text. The user tower is
    self-attention over the history's items, plus the profile and the context. `user_tower` and
    `item_tower` give each alone.

    Args:
        schema: The features. `read_events` includes free text only with `text=True`.
        text: Whether to read the schema's text.
        embedding_dropout: Dropout rate on the encoded history and candidates.
        temperature: Divides the cosine.
        position: `"time"`, `"recency"` or `"none"`. By default a bias by distance.
        blocks: The user tower's Transformer blocks. The full size has two.
        heads: Attention heads of each.
        block_dim: Dimension of each one's feed-forward layer. By default its input's.
        block_dropout: Their dropout rate.
        category_bias: Whether events attend more to those of a like category.
        **shared: The options of `Wiring`, among them the size of the text encoder.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Yi et al., 2019: https://doi.org/10.1145/3298689.3346996
    """
    x = Wiring(
        schema,
        text=text,
        position=position or "none",
        embedding_dropout=embedding_dropout,
        **shared,
    )
    states, weights = attend_to_past(
        x, blocks, heads, block_dim, block_dropout, category_bias, position is None
    )
    return x.causal_model(states, attention=weights, name="two-tower", temperature=temperature)
